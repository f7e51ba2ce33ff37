package bloom

import (
	"fmt"
	"math"
	"math/bits"
	"sort"
)

// The limits of a filter.
const (
	MaxCapacity       = 1_000_000_000
	MaxBytes    int64 = 4 << 30
	MinRate           = 1e-6
	MaxRate           = 0.5
)

const (
	maxShards       = 256
	minKeysPerShard = 4096

	// Smaller generations stray too far from the predicted rate.
	minKeysPerGeneration = 256

	// A shard has room for this many standard deviations over its share of the
	// keys. It gets more about once in a billion generations.
	spareDeviations = 6

	// headroom aims under the configured rate, so that chance does not carry a filter over it.
	headroom = 0.9
)

// Size is what a filter costs and how often it errs.
type Size struct {
	// Bytes is the memory of the filter's bits, which never changes.
	Bytes int64

	// Shards is the number of separately locked parts.
	Shards int

	// Probes is the number of bits that a key sets.
	Probes int

	// PeakRate is the predicted false-positive rate just before a rotation, and
	// MeanRate its average under endless traffic.
	PeakRate, MeanRate float64
}

// SizeFor describes the filter that [New] would make, without making it.
func SizeFor(capacity int, rate float64, options ...Option) (Size, error) {
	p, err := checkedPlan(capacity, rate, options)
	if err != nil {
		return Size{}, err
	}
	const samples = 32
	mean := 0.0
	for i := range samples {
		filled := (float64(i) + 0.5) / samples
		mean += either(p.rate(filled*float64(p.keys)), p.fullRate) / samples
	}
	return Size{Bytes: p.bytes(), Shards: p.shards, Probes: p.probes, PeakRate: either(p.fullRate, p.fullRate), MeanRate: mean}, nil
}

// CapacityFor returns about the largest capacity whose filter fits in the given memory.
func CapacityFor(bytes int64, rate float64, options ...Option) (int, error) {
	smallest, err := checkedPlan(1, rate, options)
	if err != nil {
		return 0, err
	}
	if bytes < smallest.bytes() {
		return 0, fmt.Errorf("bloom: no filter fits in %d bytes; allow at least %d", bytes, smallest.bytes())
	}
	return sort.Search(MaxCapacity, func(fits int) bool {
		return newPlan(fits+1, rate, smallest.layout).bytes() > min(bytes, MaxBytes)
	}), nil
}

// A plan is the shape of a filter. Keys, bits and fullRate are of one generation of one shard.
type plan struct {
	layout                     Layout
	shards, keys, bits, probes int
	fullRate                   float64
}

func checkedPlan(capacity int, rate float64, options []Option) (plan, error) {
	c, err := newConfig(options)
	if err != nil {
		return plan{}, err
	}
	if capacity < 1 || capacity > MaxCapacity {
		return plan{}, fmt.Errorf("bloom: capacity is %d; use 1 to %d", capacity, MaxCapacity)
	}
	if math.IsNaN(rate) || rate < MinRate || rate > MaxRate {
		return plan{}, fmt.Errorf("bloom: the false-positive rate is %v; use a fraction from %v to %v, such as 0.001 for 0.1%%", rate, MinRate, MaxRate)
	}
	p := newPlan(capacity, rate, c.layout)
	if p.bytes() > MaxBytes {
		return plan{}, fmt.Errorf("bloom: the filter would take %d bytes, over the limit of %d; lower the capacity or raise the rate", p.bytes(), MaxBytes)
	}
	return p, nil
}

func newPlan(capacity int, rate float64, layout Layout) plan {
	p := plan{layout: layout, shards: min(1<<bits.Len(uint(capacity/minKeysPerShard/2)), maxShards)}
	share := float64(capacity) / float64(p.shards)
	deviation := math.Sqrt(share * (1 - 1/float64(p.shards)))
	p.keys = max(int(math.Ceil(share+spareDeviations*deviation)), minKeysPerGeneration)

	// A key is tested against two generations, so each gets half of the rate.
	if perGeneration := headroom * rate / 2; layout == CacheLine {
		p.bits, p.probes = blockedShape(p.keys, perGeneration)
	} else {
		p.bits, p.probes = standardShape(p.keys, perGeneration)
	}
	p.fullRate = p.rate(float64(p.keys))
	return p
}

func (p plan) bytes() int64 { return 2 * int64(p.shards) * int64((p.bits+63)/64*8) }

// rate is the false-positive rate of one generation that holds so many keys.
func (p plan) rate(keys float64) float64 {
	if p.layout == CacheLine {
		return blockedRate(keys*lineBits/float64(p.bits), p.probes)
	}
	return standardRate(keys, p.bits, p.probes)
}

// either is the chance of at least one of two independent events.
func either(a, b float64) float64 { return a + b - a*b }
