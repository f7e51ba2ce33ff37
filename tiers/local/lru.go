package local

import (
	"math/bits"
	"sync"
	"time"

	"github.com/onceward/onceward/internal/keyindex"
	"github.com/onceward/onceward/tiers"
)

const (
	maxShards = 256

	// Keys fall unevenly, so smaller shards would evict while the cache has room.
	minKeysPerShard = 1024

	// A half-empty index keeps probes and deletions within a cache line or two.
	slotsPerKey = 2

	nodeBytes     = 32
	lruEntryBytes = nodeBytes + slotsPerKey*keyindex.SlotBytes
)

type lru struct {
	seed   keyindex.Seed
	shards []lruShard
}

// An lruShard links its nodes in a ring, from newest through ever older ones
// and back. The oldest is thus next to the newest, and reusing it relinks nothing.
type lruShard struct {
	mu     sync.Mutex
	index  keyindex.Index
	nodes  []node
	newest uint32
}

type node struct {
	key          tiers.Key
	expires      time.Duration
	newer, older uint32
}

func newLRU(capacity int, seed keyindex.Seed) *lru {
	shards := min(1<<bits.Len(uint(capacity/minKeysPerShard/2)), maxShards)
	c := &lru{seed: seed, shards: make([]lruShard, shards)}
	// One array for all shards wastes nothing on rounding.
	nodes := make([]node, capacity)
	for i := range c.shards {
		size := (capacity + i) / shards
		c.shards[i].nodes, nodes = nodes[:0:size], nodes[size:]
		c.shards[i].index.Resize(size * slotsPerKey)
	}
	return c
}

func (c *lru) shard(hash uint64) *lruShard { return &c.shards[hash&uint64(len(c.shards)-1)] }

func (c *lru) contains(hash uint64, key tiers.Key, now time.Duration) bool {
	s := c.shard(hash)
	s.mu.Lock()
	i, found := s.find(hash, key)
	if found = found && now < s.nodes[i].expires; found {
		s.touch(i)
	}
	s.mu.Unlock()
	return found
}

func (c *lru) add(hash uint64, key tiers.Key, expires time.Duration) {
	s := c.shard(hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	i, found := s.find(hash, key)
	switch {
	case found:
		s.touch(i)
	case len(s.nodes) < cap(s.nodes):
		i = uint32(len(s.nodes))
		s.nodes = s.nodes[:i+1]
		s.link(i)
		s.index.Insert(hash, i)
	case len(s.nodes) > 0:
		i = s.nodes[s.newest].newer
		s.newest = i
		s.index.Delete(c.seed.Hash(s.nodes[i].key), i)
		s.index.Insert(hash, i)
	default: // closed
		return
	}
	s.nodes[i].key, s.nodes[i].expires = key, expires
}

func (s *lruShard) find(hash uint64, key tiers.Key) (i uint32, found bool) {
	for i := range s.index.Candidates(hash) {
		if s.nodes[i].key == key {
			return i, true
		}
	}
	return 0, false
}

// touch makes a linked node the newest.
func (s *lruShard) touch(i uint32) {
	if i == s.newest {
		return
	}
	n := &s.nodes[i]
	s.nodes[n.newer].older = n.older
	s.nodes[n.older].newer = n.newer
	s.link(i)
}

// link puts a node into the ring as the newest. The first, being zero, links to itself.
func (s *lruShard) link(i uint32) {
	oldest := s.nodes[s.newest].newer
	s.nodes[i].older, s.nodes[i].newer = s.newest, oldest
	s.nodes[s.newest].newer = i
	s.nodes[oldest].older = i
	s.newest = i
}

func (c *lru) len() int {
	total := 0
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		total += len(s.nodes)
		s.mu.Unlock()
	}
	return total
}

func (c *lru) close() {
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		s.index, s.nodes = keyindex.Index{}, nil
		s.mu.Unlock()
	}
}
