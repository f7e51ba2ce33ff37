package redisstore

import (
	"context"

	"github.com/onceward/onceward/internal/batch"
	"github.com/onceward/onceward/internal/contract"
	"github.com/onceward/onceward/tiers"
)

// Claim implements [tiers.Claimer]. A claim with PerTimestamp set is stored in
// the packed layout, and any other under a key of its own. The TTL may be
// lengthened by a sixteenth, to match its neighbours in the batch.
func (s *Store) Claim(ctx context.Context, claim tiers.Claim) (tiers.Result, error) {
	if err := contract.CheckTTL(claim.TTL); err != nil {
		return tiers.Result{}, err
	}
	p := s.partitionOf(&claim.Key)
	if err := p.available(); err != nil {
		return tiers.Result{}, err
	}
	return p.claims.Do(ctx, claim)
}

// ClaimBatch implements [tiers.BatchClaimer].
func (s *Store) ClaimBatch(ctx context.Context, claims []tiers.Claim) ([]tiers.Result, []error) {
	results, errs := make([]tiers.Result, len(claims)), make([]error, len(claims))
	type share struct {
		claims  []tiers.Claim
		places  []int
		tickets []batch.Ticket[tiers.Claim, tiers.Result]
	}
	shares := make([]share, len(s.partitions))
	for i := range claims {
		p := s.partitionOf(&claims[i].Key)
		if errs[i] = contract.CheckTTL(claims[i].TTL); errs[i] == nil {
			errs[i] = p.available()
		}
		if errs[i] == nil {
			share := &shares[p.index]
			share.claims, share.places = append(share.claims, claims[i]), append(share.places, i)
		}
	}
	// Every partition starts before any is waited for.
	for i, p := range s.partitions {
		shares[i].tickets = p.claims.Start(ctx, shares[i].claims)
	}
	for _, share := range shares {
		for n, place := range share.places {
			results[place], errs[place] = share.tickets[n].Wait(ctx)
		}
	}
	return results, errs
}
