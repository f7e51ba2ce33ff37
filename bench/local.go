package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/onceward/onceward/tiers/local"
)

func init() {
	register("local", "hit rate and speed of the local cache's two policies", localPolicies)
}

const (
	localHits  = "hit %"
	localBytes = "bytes per entry"
)

func localPolicies(ctx context.Context, b *bench) error {
	capacity, requests := b.size(100_000), b.size(2_000_000)
	random := rand.New(rand.NewPCG(1, 1))
	skewed := rand.NewZipf(random, 1.01, 1, uint64(100*capacity))
	for _, flood := range []struct {
		name string
		key  func(n int) int
	}{
		{"a flood of half as many keys", func(int) int { return random.IntN(capacity / 2) }},
		{"a flood that cycles through twice as many keys", func(n int) int { return n % (2 * capacity) }},
		{"a skewed flood of 100 times as many keys", func(int) int { return int(skewed.Uint64()) }},
		{"a flood of half as many keys, among nine times as many fresh requests", func(n int) int {
			if n%10 == 0 {
				return -1 - random.IntN(capacity/2)
			}
			return n
		}},
		{"fresh requests, each retried once soon after", func(n int) int { return n/2 - n%2*capacity/20 }},
	} {
		// The first half warms the cache.
		trace := make([]int, 2*requests)
		for n := range trace {
			trace[n] = flood.key(n)
		}
		var contenders []contender
		for _, policy := range []local.Policy{local.LRU, local.Ristretto} {
			contenders = append(contenders, contender{policy.String(), func(ctx context.Context) (figures, error) {
				return localTurn(ctx, capacity, policy, trace[:requests], trace[requests:])
			}})
		}
		t, err := b.compare(ctx, fmt.Sprintf("A cache of %d keys, %s", capacity, flood.name), contenders...)
		if err != nil {
			return err
		}
		t.ratio(perSecond, local.LRU.String(), local.Ristretto.String(), goal{})
	}
	return nil
}

// localTurn adds each key that misses, as the engine does once the store has
// answered. It runs flat out, so Ristretto drops the inserts that it cannot keep up with.
func localTurn(ctx context.Context, capacity int, policy local.Policy, warmUp, trace []int) (figures, error) {
	before := reachableHeap()
	cache, err := local.New(capacity, local.WithPolicy(policy))
	if err != nil {
		return nil, err
	}
	defer cache.Close()

	now, hits := time.Now(), 0
	expires := now.Add(peerTTL)
	play := func(trace []int) (figures, error) {
		hits = 0
		return spin(ctx, 1, len(trace), func(_, n int) error {
			if key := numberedKey(trace[n]); cache.Contains(key, now) {
				hits++
			} else {
				cache.Add(key, expires)
			}
			return nil
		})
	}
	if _, err := play(warmUp); err != nil {
		return nil, err
	}
	turn, err := play(trace)
	turn[localHits] = 100 * float64(hits) / float64(len(trace))
	turn[localBytes] = (reachableHeap() - before) / float64(capacity)
	return turn, err
}
