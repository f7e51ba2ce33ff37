package local

import (
	"fmt"
	"sync"
	"time"

	"github.com/dgraph-io/ristretto/v2"

	"github.com/onceward/onceward/tiers"
)

const (
	// Ristretto's own advice for its frequency sketch and its read buffers.
	countersPerKey = 10
	readBuffer     = 64

	// Its maps and its sketch grow in doublings, so this is the middle of a range.
	tinyLFUEntryBytes = 255

	gates = 32
)

// tinyLFU is the [Ristretto] policy.
type tinyLFU struct {
	// Ristretto may panic if it is closed during a call. Calls hold one gate and
	// close holds them all, so that callers do not contend for a single lock.
	gates [gates]gate

	// cache is nil once closed, and Ristretto treats a nil cache as empty.
	cache *ristretto.Cache[uint64, item]
}

type gate struct {
	sync.RWMutex
	_ [40]byte // fills the cache line
}

// An item carries its whole key, because Ristretto compares only hashes, and
// its expiry, because Ristretto's TTLs follow the system's clock.
type item struct {
	key     tiers.Key
	expires time.Duration
}

func newTinyLFU(capacity int) (*tinyLFU, error) {
	cache, err := ristretto.NewCache(&ristretto.Config[uint64, item]{
		NumCounters:        int64(capacity) * countersPerKey,
		MaxCost:            int64(capacity),
		BufferItems:        readBuffer,
		IgnoreInternalCost: true,
		KeyToHash:          func(hash uint64) (uint64, uint64) { return hash, 0 },
	})
	if err != nil {
		return nil, fmt.Errorf("local: starting Ristretto: %w", err)
	}
	return &tinyLFU{cache: cache}, nil
}

func (c *tinyLFU) add(hash uint64, key tiers.Key, expires time.Duration) {
	gate := &c.gates[hash%gates]
	gate.RLock()
	defer gate.RUnlock()
	c.cache.Set(hash, item{key: key, expires: expires}, 1)
}

func (c *tinyLFU) contains(hash uint64, key tiers.Key, now time.Duration) bool {
	gate := &c.gates[hash%gates]
	gate.RLock()
	defer gate.RUnlock()
	cached, found := c.cache.Get(hash)
	return found && cached.key == key && now < cached.expires
}

func (c *tinyLFU) len() int {
	c.gates[0].RLock()
	defer c.gates[0].RUnlock()
	return int(c.cache.MaxCost() - c.cache.RemainingCost())
}

func (c *tinyLFU) close() {
	for i := range c.gates {
		c.gates[i].Lock()
		defer c.gates[i].Unlock()
	}
	c.cache.Close()
	c.cache = nil
}
