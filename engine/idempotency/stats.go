package idempotency

import "sync/atomic"

// Stats holds a keeper's counts since it was made.
type Stats struct {
	// Runs counts operations started, and Replays calls given an earlier result.
	Runs, Replays uint64

	// These count calls refused with the error of the same name.
	InProgress, Mismatches, OutcomeUnknown, NotKept uint64

	// LeasesLost counts runs cancelled with ErrLeaseLost.
	LeasesLost uint64

	// SaveErrors counts outcomes that could not be stored at once.
	SaveErrors uint64

	// RepairsPending is the number of writes waiting for the store to return. At
	// most 10,000 or 64 MiB wait, each for an hour. Half of the places are kept
	// for runs that have ended.
	RepairsPending int

	// RepairsDropped counts writes given up. Their keys may end as unknown.
	RepairsDropped uint64
}

type counts struct {
	runs, replays, inProgress, mismatches, unknown, notKept, leasesLost, saveErrors atomic.Uint64
}

// Stats returns the keeper's counts.
func (k *Keeper) Stats() Stats {
	pending, dropped := k.repairs.count()
	return Stats{
		Runs:           k.counts.runs.Load(),
		Replays:        k.counts.replays.Load(),
		InProgress:     k.counts.inProgress.Load(),
		Mismatches:     k.counts.mismatches.Load(),
		OutcomeUnknown: k.counts.unknown.Load(),
		NotKept:        k.counts.notKept.Load(),
		LeasesLost:     k.counts.leasesLost.Load(),
		SaveErrors:     k.counts.saveErrors.Load(),
		RepairsPending: pending,
		RepairsDropped: dropped,
	}
}
