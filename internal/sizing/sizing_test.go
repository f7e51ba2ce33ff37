package sizing

import (
	"testing"
	"time"
)

func TestAPlanHoldsItsWindow(t *testing.T) {
	for _, rate := range []int{1, 1000, 100_000, MaxRate} {
		plan, err := For(Load{Rate: rate, MaxAge: 5 * time.Minute, MaxFuture: 30 * time.Second, Grace: time.Minute})
		if err != nil {
			t.Fatal(err)
		}
		if plan.LiveNonces != 361*int64(rate) || plan.PeakNonces != 391*int64(rate) || plan.Bloom.Keys < plan.Local.Entries {
			t.Errorf("rate %d: %+v", rate, plan)
		}
		if holds := int64(plan.Memory.Capacity) >= plan.PeakNonces; holds != plan.Memory.Fits || holds == (rate == MaxRate) {
			t.Errorf("rate %d: %+v", rate, plan.Memory)
		}
		if got := plan.Bloom.FalsePositivesPerSecond; got <= 0 || got > BloomRate*float64(rate) {
			t.Errorf("rate %d: %v false positives a second", rate, got)
		}
	}
}

func TestImpossibleLoadsAreRefused(t *testing.T) {
	for _, load := range []Load{{MaxAge: 1}, {Rate: MaxRate + 1, MaxAge: 1}, {Rate: 1}, {Rate: 1, MaxAge: 1, Grace: -1}, {Rate: 1, MaxAge: 1 << 62}} {
		if _, err := For(load); err == nil {
			t.Errorf("%+v was planned", load)
		}
	}
}
