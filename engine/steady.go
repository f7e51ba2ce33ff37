package engine

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// stepTolerance is how far the clock may stray from elapsed time unremarked.
	stepTolerance = 250 * time.Millisecond

	// maxSpans bounds the history of steps. Past it the closest spans are joined,
	// which can only refuse more.
	maxSpans = 64
)

// steadyClock reads the engine's clock and notices when it jumps.
//
// A store forgets by elapsed time or by a clock of its own, so after the engine's
// clock falls back, a nonce can be gone while its timestamp looks recent. A single
// high-water mark would refuse everything after a clock that was wrong far into
// the future. Instead it keeps, for each stretch between jumps, the span of stamps
// that were claimed, and treats only those as older than they look.
type steadyClock struct {
	source  func() time.Time
	started time.Time
	onStep  func(back time.Duration)

	current atomic.Pointer[stretch]
	mu      sync.Mutex
	steps   atomic.Uint64
}

// stretch is a period in which the clock kept pace with elapsed time.
type stretch struct {
	lag     int64 // Elapsed time less the clock's reading, in microseconds.
	claimed *span
	earlier []*span
}

// span holds the range of stamps claimed in a stretch, in Unix milliseconds.
type span struct {
	first, last atomic.Int64

	// setBack sums the clock's steps back before the stretch, in microseconds.
	setBack int64
}

// reading is the time, and the stretch that it fell in.
type reading struct {
	wall time.Time
	*stretch
}

func newSteadyClock(source func() time.Time, onStep func(time.Duration)) *steadyClock {
	c := &steadyClock{source: source, started: time.Now(), onStep: onStep}
	_, lag := c.sample()
	c.current.Store(&stretch{lag: lag, claimed: newSpan(0)})
	return c
}

func newSpan(setBack int64) *span {
	s := &span{setBack: setBack}
	s.first.Store(math.MaxInt64)
	s.last.Store(math.MinInt64)
	return s
}

func (c *steadyClock) sample() (wall time.Time, lag int64) {
	if c.source == nil {
		wall = time.Now()
		return wall, wall.Sub(c.started).Microseconds() - wall.UnixMicro()
	}
	wall = c.source()
	return wall, time.Since(c.started).Microseconds() - wall.UnixMicro()
}

func (c *steadyClock) now() time.Time { return c.read().wall }

func (c *steadyClock) read() reading {
	current := c.current.Load()
	if wall, lag := c.sample(); current.keepsPace(lag) {
		return reading{wall, current}
	}
	at, back := c.beginStretch()
	if back > 0 {
		c.steps.Add(1)
		c.onStep(back)
	}
	return at
}

func (s *stretch) keepsPace(lag int64) bool {
	return max(lag-s.lag, s.lag-lag) <= stepTolerance.Microseconds()
}

func (c *steadyClock) beginStretch() (at reading, back time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Sampled again: the first may have been split by a pause of this goroutine.
	wall, lag := c.sample()
	ended := c.current.Load()
	if ended.keepsPace(lag) {
		return reading{wall, ended}, 0
	}
	step := max(lag-ended.lag, 0)
	next := &stretch{
		lag:     lag,
		claimed: newSpan(ended.claimed.setBack + step),
		// The span that just ended is left whole, as requests may still be adding to it.
		earlier: append(compact(ended.earlier), ended.claimed),
	}
	c.current.Store(next)
	return reading{wall, next}, microseconds(step)
}

// compact returns a copy without empty spans and with room for one more.
func compact(spans []*span) []*span {
	spans = slices.DeleteFunc(slices.Clone(spans), func(s *span) bool { return s.first.Load() > s.last.Load() })
	if len(spans) < maxSpans {
		return spans
	}
	slices.SortFunc(spans, func(a, b *span) int { return cmp.Compare(a.first.Load(), b.first.Load()) })
	gapAfter := func(i int) int64 { return spans[i+1].first.Load() - spans[i].last.Load() }
	closest := 0
	for i := range len(spans) - 1 {
		if gapAfter(i) < gapAfter(closest) {
			closest = i
		}
	}
	a, b := spans[closest], spans[closest+1]
	joined := newSpan(min(a.setBack, b.setBack))
	joined.first.Store(a.first.Load())
	joined.last.Store(max(a.last.Load(), b.last.Load()))
	return slices.Replace(spans, closest, closest+2, joined)
}

// steady is a time that follows the clock forward and elapsed time always.
func (r reading) steady() time.Time {
	return time.UnixMicro(r.wall.UnixMicro() + r.claimed.setBack)
}

// note records that a request with this stamp is about to be claimed.
func (r reading) note(stamp time.Time) {
	at, s := stamp.UnixMilli(), r.claimed
	for first := s.first.Load(); at < first && !s.first.CompareAndSwap(first, at); {
		first = s.first.Load()
	}
	for last := s.last.Load(); at > last && !s.last.CompareAndSwap(last, at); {
		last = s.last.Load()
	}
}

// hiddenAge is how far the clock has fallen back since stamp may have been claimed.
func (r reading) hiddenAge(stamp time.Time) time.Duration {
	if r.claimed.setBack == 0 {
		return 0
	}
	at, hidden := stamp.UnixMilli(), int64(0)
	for _, s := range r.earlier {
		if s.first.Load() <= at && at <= s.last.Load() {
			hidden = max(hidden, r.claimed.setBack-s.setBack)
		}
	}
	return microseconds(hidden)
}

// microseconds saturates at a length that outlasts any window and is safe to add.
func microseconds(n int64) time.Duration {
	return time.Duration(min(n, (100*longestLimit).Microseconds())) * time.Microsecond
}
