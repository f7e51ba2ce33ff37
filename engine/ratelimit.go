package engine

import (
	"hash/maphash"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Buckets are kept for the 65,536 rate-limited tenants seen most recently. One
// that is dropped starts again with a full burst.
const (
	limiterShards   = 64
	bucketsPerShard = 1024
)

// rateLimiter holds a token bucket for each tenant that has a Rate.
type rateLimiter struct {
	seed   maphash.Seed
	shards [limiterShards]limiterShard
}

type limiterShard struct {
	mu      sync.Mutex
	buckets *simplelru.LRU[string, *bucket]
}

type bucket struct {
	tokens   float64
	filledAt time.Time
}

func newRateLimiter() *rateLimiter {
	l := &rateLimiter{seed: maphash.MakeSeed()}
	for i := range l.shards {
		l.shards[i].buckets, _ = simplelru.NewLRU[string, *bucket](bucketsPerShard, nil) // Fails only on a size below one.
	}
	return l
}

// allow takes the limits with each call, so a changed policy applies at once.
func (l *rateLimiter) allow(tenant string, policy *Policy, now time.Time) bool {
	burst := float64(policy.Burst)
	if burst == 0 {
		burst = math.Ceil(policy.Rate)
	}
	shard := &l.shards[maphash.String(l.seed, tenant)%limiterShards]
	shard.mu.Lock()
	defer shard.mu.Unlock()
	b, found := shard.buckets.Get(tenant)
	if !found {
		b = &bucket{tokens: burst, filledAt: now}
		// Cloned, or the name could pin the whole request that it was cut from.
		shard.buckets.Add(strings.Clone(tenant), b)
	}
	// Callers reach the lock out of order, and no interval may be counted twice.
	if elapsed := now.Sub(b.filledAt); elapsed > 0 {
		b.tokens += elapsed.Seconds() * policy.Rate
		b.filledAt = now
	}
	b.tokens = min(b.tokens, burst)
	if b.tokens < 1 {
		return false
	}
	b.tokens--
	return true
}
