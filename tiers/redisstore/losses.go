package redisstore

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onceward/onceward/tiers"
)

// WatchLosses implements [tiers.LossWatcher]. An engine calls it for itself.
func (s *Store) WatchLosses(clock func() time.Time, onLoss func(tiers.Loss)) (stop func()) {
	l, w := &s.losses, &lossWatcher{clock, onLoss}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watchers = append(l.watchers, w)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.watchers = slices.DeleteFunc(l.watchers, func(other *lossWatcher) bool { return other == w })
	}
}

// losses tells the engines on a store about each fence.
type losses struct {
	logger *slog.Logger
	count  atomic.Uint64

	mu       sync.Mutex
	watchers []*lossWatcher
}

type lossWatcher struct {
	clock  func() time.Time
	onLoss func(tiers.Loss)
}

// now is the latest of this process's clocks.
func (l *losses) now() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	latest := time.Now()
	for _, w := range l.watchers {
		if w.clock == nil {
			continue
		}
		if now := w.clock(); now.After(latest) {
			latest = now
		}
	}
	return latest
}

func (l *losses) report(loss tiers.Loss) {
	l.count.Add(1)
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.watchers) == 0 {
		l.logger.Warn("redisstore: data was lost and the fence is raised", "partition", loss.Partition, "at", loss.At, "cause", loss.Cause)
	}
	for _, w := range l.watchers {
		if w.onLoss != nil {
			w.onLoss(loss)
		}
	}
}
