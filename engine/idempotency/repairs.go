package idempotency

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onceward/onceward/tiers"
)

const (
	// When these are reached the oldest repairs stay, because the writes in flight
	// as an outage begins are the ones likely to have been applied.
	maxRepairs     = 10_000
	maxRepairBytes = 64 << 20

	// Every call during an outage may leave an undo, and those must not crowd out results.
	maxUndos = maxRepairs / 2

	repairFor     = time.Hour
	repairWave    = 64
	fastestRepair = 10 * time.Millisecond
	slowestRepair = time.Second
)

// repairs holds settlements until the store takes them, so that an outage does
// not turn a known outcome into an unknown one. It is idle when it holds none.
type repairs struct {
	store tiers.Records

	mu      sync.Mutex
	pending map[owner]repair
	bytes   int
	dropped uint64
	timer   *time.Timer // set while a pass is due or under way
	abort   context.CancelFunc
	closed  bool
	passes  sync.WaitGroup
}

type repair struct {
	settlement
	giveUp time.Time
}

func (s settlement) size() int { return len(s.value) + len(s.replaces) }

// add drops s if limit repairs are already waiting.
func (r *repairs) add(s settlement, limit int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || len(r.pending) >= limit || r.bytes+s.size() > maxRepairBytes {
		r.dropped++
		return
	}
	if r.pending == nil {
		r.pending = make(map[owner]repair)
	}
	r.pending[s.owner] = repair{settlement: s, giveUp: time.Now().Add(repairFor)}
	r.bytes += s.size()
	if r.timer == nil {
		r.schedule(fastestRepair)
	}
}

func (r *repairs) schedule(delay time.Duration) {
	r.timer = time.AfterFunc(delay, func() { r.pass(delay) })
}

func (r *repairs) pass(lastDelay time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), settleTimeout)
	defer cancel()
	r.mu.Lock()
	if r.closed {
		r.mu.Unlock()
		return
	}
	r.abort = cancel
	r.passes.Add(1)
	defer r.passes.Done()
	r.mu.Unlock()

	r.drain(ctx)

	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	for o, p := range r.pending {
		if now.After(p.giveUp) {
			r.remove(o)
			r.dropped++
		}
	}
	if len(r.pending) == 0 {
		r.pending, r.timer = nil, nil
	} else if !r.closed {
		r.schedule(min(2*lastDelay, slowestRepair))
	}
}

// drain works in waves, and stops at the first in which nothing succeeds.
func (r *repairs) drain(ctx context.Context) {
	for {
		var wave sync.WaitGroup
		var progressed atomic.Bool
		for _, s := range r.sample() {
			wave.Go(func() {
				if r.try(ctx, s) {
					progressed.Store(true)
				}
			})
		}
		if wave.Wait(); !progressed.Load() {
			return
		}
	}
}

// sample relies on the random order of maps, so that repairs which keep failing
// cannot hold up the others.
func (r *repairs) sample() (wave []settlement) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.pending {
		if wave = append(wave, p.settlement); len(wave) == repairWave {
			break
		}
	}
	return wave
}

func (r *repairs) try(ctx context.Context, s settlement) (settled bool) {
	if err := s.apply(ctx, r.store, nil); err != nil && !errors.Is(err, ErrLeaseLost) {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.remove(s.owner)
	return true
}

func (r *repairs) remove(o owner) {
	r.bytes -= r.pending[o].size()
	delete(r.pending, o)
}

// hurry makes at once the repair that a stored value is waiting for, if any.
func (r *repairs) hurry(ctx context.Context, value []byte) (settled bool) {
	if value == nil {
		return false
	}
	stored, err := decode(value)
	if err != nil || stored.state != Running {
		return false
	}
	r.mu.Lock()
	p, found := r.pending[stored.owner]
	r.mu.Unlock()
	return found && r.try(ctx, p.settlement)
}

func (r *repairs) count() (pending int, dropped uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.pending), r.dropped
}

func (r *repairs) close() error {
	r.mu.Lock()
	r.closed = true
	if r.timer != nil {
		r.timer.Stop()
	}
	if r.abort != nil {
		r.abort()
	}
	r.mu.Unlock()
	r.passes.Wait()

	ctx, cancel := context.WithTimeout(context.Background(), settleTimeout)
	defer cancel()
	r.drain(ctx)

	r.mu.Lock()
	defer r.mu.Unlock()
	left := len(r.pending)
	r.dropped += uint64(left)
	r.pending, r.bytes = nil, 0
	if left > 0 {
		return fmt.Errorf("%w: %d idempotency keys were left unsettled; close the keeper before its store", ErrUnavailable, left)
	}
	return nil
}
