package memstore

import (
	"math"
	"time"
)

// An instant is nanoseconds since the store began. Unlike a time.Time, it holds no pointer.
type instant int64

const (
	never instant = math.MaxInt64

	// horizon, about 146 years, keeps sums of instants and TTLs from
	// overflowing, whatever a broken clock says.
	horizon = time.Duration(math.MaxInt64 / 2)
)

func (i instant) add(d time.Duration) instant { return i + instant(d) }

func (i instant) until(later instant) time.Duration {
	if d := time.Duration(later - i); d >= 0 || later < i {
		return d
	}
	return math.MaxInt64
}

type clock struct {
	start  time.Time
	custom func() time.Time
}

func newClock(custom func() time.Time) clock {
	if custom == nil {
		return clock{start: time.Now()}
	}
	return clock{start: custom(), custom: custom}
}

func (c *clock) now() instant {
	if c.custom == nil {
		// Since reads only the monotonic clock, at half the cost of Now.
		return instant(time.Since(c.start))
	}
	return instant(min(max(c.custom().Sub(c.start), -horizon), horizon))
}
