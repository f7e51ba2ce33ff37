package bloom

import (
	"encoding/binary"
	"math"

	"github.com/bits-and-blooms/bloom/v3"
)

// standard is the [Standard] layout. The library's own hash has no seed, so it
// is given the seeded hash and never the key.
type standard [2]*bloom.BloomFilter

func newStandard(bits, probes int) *standard {
	return &standard{bloom.New(uint(bits), uint(probes)), bloom.New(uint(bits), uint(probes))}
}

func (s *standard) test(hash uint64) bool {
	data := hashBytes(hash)
	return s[0].Test(data[:]) || s[1].Test(data[:])
}

func (s *standard) add(generation int, hash uint64) (inThis, inOther bool) {
	data := hashBytes(hash)
	return s[generation].TestAndAdd(data[:]), s[generation^1].Test(data[:])
}

func (s *standard) clear(generation int) { s[generation].ClearAll() }

func hashBytes(hash uint64) (data [8]byte) {
	binary.LittleEndian.PutUint64(data[:], hash)
	return data
}

// standardRate is the false-positive rate of one generation.
func standardRate(keys float64, bits, probes int) float64 {
	k := float64(probes)
	return math.Pow(-math.Expm1(-k*keys/float64(bits)), k)
}

// standardShape returns a shape for one generation whose rate is at most rate.
func standardShape(keys int, rate float64) (bits, probes int) {
	_, estimate := bloom.EstimateParameters(uint(keys), rate)
	// The library's size assumes a fractional number of probes, and overshoots
	// the rate with the whole number, so solve again for that.
	k := float64(estimate)
	exact := -k * float64(keys) / math.Log1p(-math.Pow(rate, 1/k))
	// An odd size has no factor of two in common with the stride between probes.
	return int(math.Ceil(exact)) | 1, int(estimate)
}
