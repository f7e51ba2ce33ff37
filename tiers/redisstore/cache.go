package redisstore

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/onceward/onceward/internal/contract"
	"github.com/onceward/onceward/tiers"
)

// Each miss holds a place in rueidis's ring of 1,024, and a full ring ignores
// deadlines. Past this many, reads go by the batches instead.
const maxCacheMisses = 512

// CachedClaim implements [tiers.ClaimCache] with Redis's client-side caching.
// Where the server has none, it returns zero without asking.
func (s *Store) CachedClaim(ctx context.Context, key tiers.Key) (time.Duration, error) {
	p := s.partitionOf(&key)
	if err := p.available(); err != nil || !s.canCache() {
		return 0, err
	}
	answer, err := s.readCached(ctx, p.keys.claim+string(key[:]))
	// rueidis counts the time left from when the reply arrived, which may be this late.
	return max(answer.left-s.config.timeout, 0), err
}

// CachedRecord implements [tiers.RecordCache] with Redis's client-side caching.
// Where the server has none, it is Get.
func (s *Store) CachedRecord(ctx context.Context, key tiers.Key) (record tiers.Record, found bool, err error) {
	p := s.partitionOf(&key)
	if p.available() != nil || !s.canCache() {
		return s.Get(ctx, key)
	}
	if !s.cachesRecords.Load() {
		s.cachesRecords.Store(true)
	}
	answer, err := s.readCached(ctx, p.keys.record+string(key[:]))
	if err != nil || !answer.shown {
		return tiers.Record{}, false, err
	}
	record, err = answer.record()
	return record, err == nil, err
}

// cachingDenied finds an ACL under which rueidis would cache replies that nothing invalidates.
func (s *Store) cachingDenied(ctx context.Context) bool {
	alive := slices.IndexFunc(s.partitions, func(p *partition) bool { return p.available() == nil })
	ctx, cancel := context.WithTimeout(ctx, s.config.timeout)
	defer cancel()
	optIn := s.link.client.B().ClientCaching().Yes().Build().SetSlot(s.partitions[max(alive, 0)].keys.record)
	refusal, refused := rueidis.IsRedisErr(s.link.client.Do(ctx, optIn).Error())
	return refused && strings.HasPrefix(refusal.Error(), "NOPERM")
}

func (s *Store) canCache() bool { return s.link.caches && s.cacheMisses.Load() < maxCacheMisses }

func (s *Store) readCached(ctx context.Context, name string) (recordAnswer, error) {
	if err := ctx.Err(); err != nil {
		return recordAnswer{}, contract.Unavailable(err)
	}
	miss := &missContext{Context: ctx, store: s}
	// Without ToPipe, rueidis follows an ASK redirection on a pooled connection, and panics there.
	get := rueidis.Completed(s.link.client.B().Get().Key(name).Cache()).ToPipe()
	// With the longest lifetime, an entry lasts exactly as long as its key.
	reply := s.link.client.DoCache(miss, rueidis.Cacheable(get), tiers.MaxTTL)
	miss.release()

	stored, err := reply.ToString()
	if rueidis.IsRedisNil(err) {
		return recordAnswer{}, nil
	}
	if err != nil {
		return recordAnswer{}, contract.Unavailable(err)
	}
	return recordAnswer{shown: true, stored: stored, left: time.Duration(reply.CachePTTL()) * time.Millisecond}, nil
}

// missContext adds the store's timeout to a context on first use. Only a miss
// uses it, and a timer would cost more than all the rest of a hit.
type missContext struct {
	context.Context
	store *Store

	once   sync.Once
	timed  context.Context
	cancel context.CancelFunc
}

func (m *missContext) arm() context.Context {
	m.once.Do(func() {
		m.store.cacheMisses.Add(1)
		m.timed, m.cancel = context.WithTimeout(m.Context, m.store.config.timeout)
	})
	return m.timed
}

func (m *missContext) Deadline() (time.Time, bool) { return m.arm().Deadline() }
func (m *missContext) Done() <-chan struct{}       { return m.arm().Done() }
func (m *missContext) Err() error                  { return m.arm().Err() }

func (m *missContext) release() {
	m.once.Do(func() { m.timed = m.Context })
	if m.cancel != nil {
		m.cancel()
		m.store.cacheMisses.Add(-1)
	}
}
