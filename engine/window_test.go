package engine_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/onceward/onceward/engine"
)

func TestEveryEdgeOfEveryPreset(t *testing.T) {
	for name, c := range map[string]struct {
		window            engine.Window
		maxFuture, maxAge time.Duration
	}{
		"default":  {engine.DefaultWindow(), 30 * time.Second, 5 * time.Minute},
		"payments": {engine.PaymentsWindow(), 30 * time.Second, time.Minute},
		"API":      {engine.APIWindow(), 5 * time.Minute, 5 * time.Minute},
		"mobile":   {engine.MobileWindow(), 5 * time.Minute, 10 * time.Minute},
		"IoT":      {engine.IoTWindow(), 10 * time.Minute, 30 * time.Minute},
		"no lead":  {engine.Window{MaxAge: time.Second}, 0, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e, now := newEngine(t, engine.WithWindow(c.window)), time.Now()
				expect(t, e, stamped(1, now.Add(c.maxFuture+1)), engine.ErrFuture)
				expect(t, e, stamped(1, now.Add(-c.maxAge-1)), engine.ErrStale)
				expect(t, e, stamped(1, now.Add(c.maxFuture)), nil)
				expect(t, e, stamped(2, now.Add(-c.maxAge)), nil)
			})
		})
	}
}

func TestTimestampsAtTheEndsOfTime(t *testing.T) {
	e := newEngine(t)
	for _, at := range []time.Time{time.Unix(0, 0), time.Unix(-1<<55, 0), time.Time{}.Add(1)} {
		expect(t, e, stamped(1, at), engine.ErrStale)
	}
	for _, at := range []time.Time{time.Unix(1<<55, 0), time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)} {
		expect(t, e, stamped(1, at), engine.ErrFuture)
	}
}

func TestANonceIsKeptForAsLongAsItsRequestCanPass(t *testing.T) {
	window := engine.WithWindow(engine.Window{MaxAge: time.Minute, MaxFuture: time.Minute})
	for name, rule := range map[string][]engine.Option{
		"per nonce":     {window},
		"no grace":      {window, engine.WithGrace(0)},
		"per timestamp": {window, engine.WithGrace(0), engine.WithNoncePerTimestamp()},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := newEngine(t, rule...)
				ahead := stamped(1, time.Now().Add(50*time.Second))
				expect(t, e, ahead, nil)
				for range 110 {
					time.Sleep(time.Second)
					expect(t, e, ahead, engine.ErrReplay)
				}
				time.Sleep(time.Nanosecond)
				expect(t, e, ahead, engine.ErrStale)
			})
		})
	}
}

func TestTheTwoNonceRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		second := time.Now().Truncate(time.Second)
		for want, e := range map[error]*engine.Engine{
			engine.ErrReplay: newEngine(t),
			nil:              newEngine(t, engine.WithNoncePerTimestamp()),
		} {
			expect(t, e, stamped(1, second), nil)
			expect(t, e, stamped(1, second.Add(time.Second-1).In(time.FixedZone("east", 9*3600))), engine.ErrReplay)
			expect(t, e, stamped(1, second.Add(time.Second)), want)
		}
	})
}

func TestANonceIsForgottenAfterItsWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEngine(t, engine.WithLocalCache(1000))
		for n := range 10_000 {
			expect(t, e, fresh(n), nil)
		}
		time.Sleep(10 * time.Minute)
		if expired := e.Stats().Store.Expired; expired != 10_000 {
			t.Errorf("%d nonces expired, want 10000", expired)
		}
		expect(t, e, fresh(9_999), nil)
	})
}
