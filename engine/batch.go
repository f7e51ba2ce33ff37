package engine

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/onceward/onceward/tiers"
)

// batchChunk bounds the working memory of ValidateBatch and its share of a store's queue.
const batchChunk = 1024

var errShortBatch = errors.New("the store did not answer every claim of a batch")

// ValidateBatch judges each request as Validate would, in few round trips, and
// returns one result for each, in order: nil is the only acceptance. Of duplicates
// within the batch at most one is accepted. A batch may be of any length, and
// goes to the store 1,024 requests at a time.
func (e *Engine) ValidateBatch(ctx context.Context, requests []Request) []error {
	if err := e.ready(ctx); err != nil {
		return slices.Repeat([]error{err}, len(requests))
	}
	results := make([]error, 0, len(requests))
	states := make([]validation, min(len(requests), batchChunk))
	for chunk := range slices.Chunk(requests, batchChunk) {
		states = states[:len(chunk)]
		for i, request := range chunk {
			v := &states[i]
			*v = validation{Request: request}
			// No cached reads: each would be a round trip, and the claims share one.
			if e.screen(ctx, v); !v.decided {
				e.route(ctx, v)
			}
		}
		for groups := groupByStore(states); len(groups) > 0; groups = groupByStore(states) {
			e.claimGroups(ctx, groups)
		}
		for i := range states {
			results = append(results, e.report(ctx, &states[i]))
		}
	}
	return results
}

func groupByStore(states []validation) map[*backend][]*validation {
	groups := map[*backend][]*validation{}
	for i := range states {
		if v := &states[i]; !v.decided {
			b := v.nextLeg().backend
			groups[b] = append(groups[b], v)
		}
	}
	return groups
}

// claimGroups asks the stores at once, so that slow ones do not add up.
func (e *Engine) claimGroups(ctx context.Context, groups map[*backend][]*validation) {
	var claiming sync.WaitGroup
	for b, group := range groups {
		if len(groups) == 1 {
			e.claimGroup(ctx, b.store, group)
		} else {
			claiming.Go(func() { e.claimGroup(ctx, b.store, group) })
		}
	}
	claiming.Wait()
}

func (e *Engine) claimGroup(ctx context.Context, store tiers.Claimer, group []*validation) {
	batcher, ok := store.(tiers.BatchClaimer)
	if !ok {
		for _, v := range group {
			e.claim(ctx, v)
		}
		return
	}
	claims := make([]tiers.Claim, len(group))
	for i, v := range group {
		claims[i] = e.claimFor(v)
	}
	began := e.stopwatch()
	results, errs := batcher.ClaimBatch(ctx, claims)
	took := e.stopwatch() - began
	if len(results) != len(group) || len(errs) != len(group) {
		results, errs = make([]tiers.Result, len(group)), slices.Repeat([]error{errShortBatch}, len(group))
	}
	for i, v := range group {
		v.inStore += took
		e.settle(v, claims[i].TTL, results[i], errs[i])
	}
}
