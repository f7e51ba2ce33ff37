package engine

import (
	"math/bits"
	"math/rand/v2"
	"sync/atomic"
)

// floodGauge tells when the local cache answers most requests. Asking it before
// the Bloom filter is then the shorter way, and no answer depends on the order.
type floodGauge struct {
	// recent has a bit for each of the latest samples, set if the cache answered.
	recent atomic.Uint32
}

func (g *floodGauge) flooded() bool { return bits.OnesCount32(g.recent.Load()) > 24 }

// note writes seldom, and under uniform traffic never, so that cores can share the gauge.
func (g *floodGauge) note(cached bool) {
	if rand.Uint32()%64 != 0 {
		return
	}
	before := g.recent.Load()
	after := before << 1
	if cached {
		after |= 1
	}
	if after != before {
		g.recent.Store(after)
	}
}
