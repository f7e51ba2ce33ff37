// Package bloom is a Bloom filter for endless traffic. [New] makes one that
// remembers the most recent keys and forgets older ones, so that its
// false-positive rate never climbs past the configured one. [SizeFor] and
// [CapacityFor] say what that costs.
//
// A filter is a hint. "Seen" may be wrong, and "not seen" says nothing about
// older keys or other processes, so neither may decide a request.
package bloom

import (
	"sync"

	"github.com/onceward/onceward/internal/keyindex"
)

// Filter is a sharded, rotating Bloom filter over 128-bit keys, such as a
// tiers.Key. It is safe for concurrent use, and allocates nothing after [New].
type Filter struct {
	seed   keyindex.Seed
	plan   plan
	shards []shard
}

// A shard adds to its current generation and tests the previous one too. When
// the current one is full, the previous one is emptied and takes its place.
type shard struct {
	mu          sync.Mutex
	generations generations
	current     int // 0 or 1
	keys        int // in the current generation
	rotations   uint64
	_           [16]byte // fills the cache line
}

// generations is the bits of a shard's two generations, in one [Layout].
type generations interface {
	// test reports whether either generation has the hash.
	test(hash uint64) bool
	// add puts the hash in one generation, and reports which had it before.
	add(generation int, hash uint64) (inThis, inOther bool)
	clear(generation int)
}

// New returns a filter that remembers at least the last capacity keys added,
// and reports other keys as seen with a probability of at most rate. Capacity
// is 1 to [MaxCapacity], rate is [MinRate] to [MaxRate], and the filter may
// take at most [MaxBytes].
func New(capacity int, rate float64, options ...Option) (*Filter, error) {
	p, err := checkedPlan(capacity, rate, options)
	if err != nil {
		return nil, err
	}
	f := &Filter{seed: keyindex.NewSeed(), plan: p, shards: make([]shard, p.shards)}
	for i := range f.shards {
		if p.layout == CacheLine {
			f.shards[i].generations = newBlocked(p.bits, p.probes)
		} else {
			f.shards[i].generations = newStandard(p.bits, p.probes)
		}
	}
	return f, nil
}

// Test reports whether the key may have been added.
func (f *Filter) Test(key [16]byte) bool {
	s, hash := f.locate(key)
	s.mu.Lock()
	seen := s.generations.test(hash)
	s.mu.Unlock()
	return seen
}

// Add adds the key. Adding it again makes it recent again.
func (f *Filter) Add(key [16]byte) { f.TestAndAdd(key) }

// TestAndAdd is Test and then Add in one atomic step, at the cost of one of them.
func (f *Filter) TestAndAdd(key [16]byte) bool {
	s, hash := f.locate(key)
	s.mu.Lock()
	inCurrent, inPrevious := s.generations.add(s.current, hash)
	// Repeats set no bit, so a flood of them pushes no other key out.
	if !inCurrent {
		if s.keys++; s.keys == f.plan.keys {
			s.rotate()
		}
	}
	s.mu.Unlock()
	return inCurrent || inPrevious
}

func (f *Filter) locate(key [16]byte) (*shard, uint64) {
	hash := f.seed.Hash(key)
	return &f.shards[hash&uint64(len(f.shards)-1)], hash
}

func (s *shard) rotate() {
	s.current ^= 1
	s.generations.clear(s.current)
	s.keys = 0
	s.rotations++
}

// Stats describes a filter's state.
type Stats struct {
	// Added counts the keys added, apart from those that seemed to be recent already.
	Added uint64

	// Rotations counts the times that a shard began a new generation.
	Rotations uint64

	// PredictedRate is the chance that a new key would be reported as seen now.
	PredictedRate float64
}

// Stats returns the filter's counts and its present false-positive rate.
func (f *Filter) Stats() Stats {
	var stats Stats
	for i := range f.shards {
		s := &f.shards[i]
		s.mu.Lock()
		current, rotations := s.keys, s.rotations
		s.mu.Unlock()

		stats.Added += rotations*uint64(f.plan.keys) + uint64(current)
		stats.Rotations += rotations
		previousRate := 0.0
		if rotations > 0 {
			previousRate = f.plan.fullRate
		}
		stats.PredictedRate += either(f.plan.rate(float64(current)), previousRate) / float64(len(f.shards))
	}
	return stats
}
