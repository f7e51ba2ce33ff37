package keyindex

import (
	"encoding/binary"
	"math/rand/v2"

	"github.com/cespare/xxhash/v2"
)

// Seed keeps a sender from choosing keys that crowd one shard or one slot.
type Seed uint64

// NewSeed returns a seed that cannot be predicted from outside the process.
func NewSeed() Seed { return Seed(rand.Uint64()) }

// Hash places a key. It never identifies one: hashes collide.
func (s Seed) Hash(key [16]byte) uint64 {
	// A prefix seeds the hash at a fraction of the cost of an xxhash.Digest.
	var input [24]byte
	binary.LittleEndian.PutUint64(input[:], uint64(s))
	copy(input[8:], key[:])
	return xxhash.Sum64(input[:])
}
