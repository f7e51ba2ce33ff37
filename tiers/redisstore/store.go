// Package redisstore keeps claims and records in Redis or Valkey: one server,
// Sentinel or Cluster. Use it when several processes must agree.
//
// Operations that arrive together leave as one batch, and every batch of claims
// first checks that the server has lost nothing. After a restart, a failover or
// a flush, claims that the server may have forgotten are answered
// [tiers.Fenced]. Records have no timestamp, so no fence protects them.
package redisstore

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/onceward/onceward/internal/batch"
	"github.com/onceward/onceward/tiers"
)

// ErrUnavailable is [tiers.ErrUnavailable].
var ErrUnavailable = tiers.ErrUnavailable

// Store is a [tiers.Store] on Redis. It is safe for concurrent use.
type Store struct {
	shared
	partitions []*partition

	queuedBytes   atomic.Int64
	cacheMisses   atomic.Int32
	expired       atomic.Uint64
	expiryRefused sync.Once

	stop       context.CancelFunc
	background sync.WaitGroup
	closing    sync.Once
}

// shared is what a store's partitions have in common.
type shared struct {
	config    config
	link      *link
	losses    losses
	evictions *evictions

	cachesRecords atomic.Bool // CachedRecord has been called
}

var _ interface {
	tiers.Store
	tiers.BatchClaimer
	tiers.ClaimCache
	tiers.RecordCache
	tiers.LossWatcher
	tiers.StatsReporter
} = (*Store)(nil)

// Open connects to the server that url names:
//
//	redis://user:password@host:6379/2                       one server, database 2
//	rediss://host:6380                                      with TLS
//	redis://node1:6379?addr=node2:6379                      Cluster, which is detected
//	redis://sentinel1:26379?addr=sentinel2:26379&master_set=name
//
// It refuses a server that can evict keys. On a new namespace it takes about
// 0.4 s, in which running processes can recognise a loss. The partitions on a
// cluster's dead shard are unavailable until it returns. ctx bounds only Open.
// A failure that may pass matches [ErrUnavailable].
func Open(ctx context.Context, url string, options ...Option) (*Store, error) {
	config, err := newConfig(options)
	if err != nil {
		return nil, err
	}
	option, err := clientOption(url, config)
	if err != nil {
		return nil, err
	}
	s := &Store{shared: shared{config: config, losses: losses{logger: config.logger}, evictions: newEvictions(config.logger)}}
	if s.link, err = connect(ctx, option, config); err != nil {
		return nil, err
	}
	if err := s.openPartitions(ctx); err != nil {
		s.link.close()
		return nil, err
	}
	s.link.caches = s.link.caches && !s.cachingDenied(ctx)

	var running context.Context
	running, s.stop = context.WithCancel(context.Background())
	for _, p := range s.partitions {
		s.background.Go(func() { p.watch(running) })
	}
	if config.expiryCounts {
		s.background.Go(func() { s.countExpiries(running) })
	}
	return s, nil
}

func (s *Store) partitionOf(key *tiers.Key) *partition {
	return s.partitions[partitionOf(key, len(s.partitions))]
}

// Stats implements [tiers.StatsReporter]. Evicted counts every key that the
// servers evicted, in any namespace, and Expired needs [WithExpiryCounts].
func (s *Store) Stats() tiers.Stats {
	stats := tiers.Stats{Expired: s.expired.Load(), Evicted: s.evictions.count.Load(), Losses: s.losses.count.Load()}
	for _, p := range s.partitions {
		stats.Batches = stats.Batches.Add(p.claims.Stats()).Add(p.records.Stats())
		if current := p.view.Load(); current != nil && current.lost.After(stats.LastLoss) {
			stats.LastLoss = current.lost
		}
	}
	return stats
}

// Close fails the operations that are waiting, lets those in flight end, and
// disconnects. It is safe during traffic, and more than once. After a fault in
// a cluster, a sleeping goroutine of rueidis may outlast it by six seconds.
func (s *Store) Close() error {
	s.closing.Do(func() {
		s.stop()
		var draining sync.WaitGroup
		for _, p := range s.partitions {
			draining.Go(p.claims.Close)
			draining.Go(p.records.Close)
		}
		draining.Wait()
		s.background.Wait()
		for _, p := range s.partitions {
			p.outage.Store(&batch.ErrClosed)
		}
		s.link.close()
	})
	return nil
}
