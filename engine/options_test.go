package engine_test

import (
	"math"
	"testing"
	"time"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/tiers/memstore"
)

func TestABadOptionIsNamed(t *testing.T) {
	for name, options := range map[string][]engine.Option{
		"WithStore":        {engine.WithStore(nil), engine.WithStore((*memstore.Store)(nil))},
		"WithWindow":       {engine.WithWindow(engine.Window{}), engine.WithWindow(engine.Window{MaxAge: 1, MaxFuture: -1}), engine.WithWindow(engine.Window{MaxAge: math.MaxInt64})},
		"WithClock":        {engine.WithClock(nil)},
		"WithGrace":        {engine.WithGrace(-time.Second), engine.WithGrace(math.MaxInt64)},
		"WithNonceLength":  {engine.WithNonceLength(0, 8), engine.WithNonceLength(9, 8), engine.WithNonceLength(1, 4097)},
		"WithFenceLead":    {engine.WithFenceLead(-time.Second)},
		"WithTenants":      {engine.WithTenants(nil)},
		"WithObserver":     {engine.WithObserver(nil)},
		"WithLogger":       {engine.WithLogger(nil)},
		"WithBloom":        {engine.WithBloom(0, 0.01), engine.WithBloom(10, 0), engine.WithBloom(10, 1), engine.WithBloom(10, math.NaN()), engine.WithBloom(math.MaxInt, 0.01)},
		"WithLocalCache":   {engine.WithLocalCache(0), engine.WithLocalCache(math.MaxInt), engine.WithLocalCache(10, nil)},
		"WithExpectedRate": {engine.WithExpectedRate(0), engine.WithExpectedRate(math.MaxInt), engine.WithExpectedRate(100_000_000)},
		"option 1 is nil":  {nil},
	} {
		for _, option := range options {
			_, err := engine.New(option)
			mentions(t, err, name)
		}
	}
}

func TestEnginesMustAgreeOnTheNonceRule(t *testing.T) {
	perNonce, perTimestamp := engine.WithLogger(quiet), engine.WithNoncePerTimestamp()
	for _, order := range [][2]engine.Option{{perNonce, perTimestamp}, {perTimestamp, perNonce}} {
		store := engine.WithStore(newMemory(t))
		expect(t, newEngine(t, store, order[0]), fresh(1), nil)
		_, err := engine.New(store, order[1])
		mentions(t, err, "WithNoncePerTimestamp")
	}
}
