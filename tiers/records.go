package tiers

import (
	"context"
	"time"
)

// MaxValueSize is the largest value that a record can hold: 4 MiB.
const MaxValueSize = 4 << 20

// Record is what a store holds under a key. The caller owns Value.
type Record struct {
	Value []byte

	// Count is 1 after Create or CompareAndSwap, and grows with each Increment.
	Count int64

	// TTL is the time left, by the store's clock.
	TTL time.Duration
}

// Records is the records contract: small values that expire. Each call is one
// atomic step, an expired record is absent, and records never collide with
// claims. Implementations are safe for concurrent use, and keep no reference to
// a caller's slice after the call returns.
//
// A TTL that is not positive or exceeds MaxTTL, or a value over MaxValueSize, is
// an error of its own. Every other error matches ErrUnavailable, and the write
// may have happened or may yet happen.
type Records interface {
	// Create stores value unless the key has a record, which it then returns.
	Create(ctx context.Context, key Key, value []byte, ttl time.Duration) (existing Record, created bool, err error)

	// Get returns the key's record as it is now, never from a cache.
	Get(ctx context.Context, key Key) (record Record, found bool, err error)

	// CompareAndSwap replaces the record and its TTL if its value equals old.
	CompareAndSwap(ctx context.Context, key Key, old, value []byte, ttl time.Duration) (swapped bool, err error)

	// CompareAndDelete removes the record if its value equals old.
	CompareAndDelete(ctx context.Context, key Key, old []byte) (deleted bool, err error)

	// Increment adds one to the record's count and leaves its value and expiry
	// alone, or creates it from value and ttl. It returns the resulting record.
	Increment(ctx context.Context, key Key, value []byte, ttl time.Duration) (Record, error)
}
