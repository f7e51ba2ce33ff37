package idempotency

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onceward/onceward/internal/contract"
	"github.com/onceward/onceward/tiers"
)

const (
	firstPoll   = 2 * time.Millisecond
	slowestPoll = 250 * time.Millisecond

	// maxRaces bounds how often a call starts over because the record changed
	// between its read and its write.
	maxRaces = 16
)

// vacancy is a state of a key from which an operation may run.
type vacancy struct {
	value     []byte // the record to replace, or nil for none
	untouched State  // what the key returns to if the operation has no effect
}

// acquire answers a call from the key's record, unless take gets the key. When it
// does not, take returns the record in its way, or none if that has just expired.
func (k *Keeper) acquire(ctx context.Context, c *call, take func(vacancy) (tiers.Record, bool, error)) (_ Result, taken bool, _ error) {
	if err := ctx.Err(); err != nil {
		return Result{}, false, contract.Unavailable(err)
	}
	if r, found := k.cache.read(ctx, c.key); found {
		result, err := k.answer(c, r)
		return result, false, err
	}

	from := vacancy{untouched: Free}
	var giveUp time.Time
	for range maxRaces {
		stored, taken, err := take(from)
		if taken || err != nil {
			return Result{}, taken, err
		}
		if stored, err = k.awaitEnd(ctx, c, stored, &giveUp); err != nil {
			return Result{}, false, err
		}
		from = vacancy{value: stored.Value, untouched: Free}
		if stored.Value == nil {
			continue
		}
		r, err := observe(stored)
		switch {
		case err != nil:
			return Result{}, false, err
		case r.state == Free:
			continue
		case r.state != Unknown || r.fingerprint != c.fingerprint:
			if r.state == Done {
				k.cache.expect(c.key)
			}
			result, err := k.answer(c, r)
			return result, false, err
		case k.reconcile != nil && !c.Rerun:
			result, err := k.reconcileUnknown(ctx, c, stored.Value)
			if errors.Is(err, errRunAgain) {
				continue
			}
			if errors.Is(err, errChanged) {
				from.value = nil
				continue
			}
			return result, false, err
		case c.Rerun || k.rerun:
			from.untouched = Unknown
		default:
			result, err := k.answer(c, r)
			return result, false, err
		}
	}
	k.counts.inProgress.Add(1)
	return Result{}, false, ErrInProgress
}

// answer replies to a call that does not get the key.
func (k *Keeper) answer(c *call, r record) (Result, error) {
	switch {
	case r.fingerprint != c.fingerprint:
		k.counts.mismatches.Add(1)
		return Result{}, ErrMismatch
	case r.state == Done:
		k.counts.replays.Add(1)
		return Result{Value: r.result, Replayed: true}, nil
	case r.state == NotKept:
		k.counts.notKept.Add(1)
		return Result{}, ErrNotKept
	case r.state == Running:
		k.counts.inProgress.Add(1)
		return Result{}, ErrInProgress
	default:
		k.counts.unknown.Add(1)
		return Result{}, ErrOutcomeUnknown
	}
}

// awaitEnd returns the key's record once no run of this request holds it, or when
// the wait is over. It sets giveUp the first time that it has to wait.
func (k *Keeper) awaitEnd(ctx context.Context, c *call, stored tiers.Record, giveUp *time.Time) (_ tiers.Record, err error) {
	if k.repairs.hurry(ctx, stored.Value) {
		if stored, _, err = k.store.Get(ctx, c.key); err != nil {
			return stored, err
		}
	}
	for poll := firstPoll; k.wait > 0; poll = min(poll+poll/2, slowestPoll) {
		rival, running := c.runningIn(stored)
		if !running {
			break
		}
		// A result that expired between two polls would be run again.
		poll = max(min(poll, rival.retention/4), firstPoll)
		if giveUp.IsZero() {
			*giveUp = time.Now().Add(k.wait)
		}
		left := time.Until(*giveUp)
		if left <= 0 {
			break
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(poll, left)):
			stored, _, err = k.store.Get(ctx, c.key)
		}
		if ctx.Err() != nil {
			k.counts.inProgress.Add(1)
			return stored, fmt.Errorf("%w: %w", ErrInProgress, ctx.Err())
		}
		if err != nil {
			return stored, err
		}
	}
	return stored, nil
}

func (c *call) runningIn(stored tiers.Record) (_ record, running bool) {
	if stored.Value == nil {
		return record{}, false
	}
	r, err := observe(stored)
	return r, err == nil && r.state == Running && r.fingerprint == c.fingerprint
}

var (
	errRunAgain = errors.New("idempotency: the earlier run had no effect")
	errChanged  = fmt.Errorf("%w: the key changed during the call; inspect it again", ErrInProgress)
)

// reconcileUnknown takes no lease, so an owner that was only slow can still save
// its result. What the callback learns is applied only to the record that it was
// asked about.
func (k *Keeper) reconcileUnknown(ctx context.Context, c *call, unknown []byte) (Result, error) {
	value, err := k.reconcile(ctx, c.Request)
	if freesKey(err) {
		return Result{}, errRunAgain
	}
	if err != nil {
		k.counts.unknown.Add(1)
		return Result{}, fmt.Errorf("%w: reconcile: %w", ErrOutcomeUnknown, err)
	}
	end, saveErr := c.running().succeeded(value)
	if err := k.replace(ctx, c.key, unknown, end); errors.Is(err, errChanged) {
		return Result{}, err
	} else if err != nil {
		saveErr = err
	}
	if saveErr != nil {
		k.counts.saveErrors.Add(1)
	}
	k.counts.replays.Add(1)
	return Result{Value: value, Replayed: true, SaveErr: saveErr}, nil
}
