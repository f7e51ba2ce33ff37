package bloom

import (
	"math"
	"runtime"
	"strings"
	"testing"
)

func TestBadArgumentsAreNamed(t *testing.T) {
	for _, c := range []struct {
		capacity int
		rate     float64
		options  []Option
		want     string
	}{
		{0, 0.01, nil, "capacity"},
		{-1, 0.01, nil, "capacity"},
		{math.MaxInt, 0.01, nil, "capacity"},
		{1, 0, nil, "rate"},
		{1, 1, nil, "rate"},
		{1, math.NaN(), nil, "rate"},
		{1, math.Inf(1), nil, "rate"},
		{MaxCapacity, MinRate, nil, "bytes"},
		{1, 0.01, []Option{nil}, "nil"},
		{1, 0.01, []Option{WithLayout(9)}, "WithLayout"},
	} {
		_, newErr := New(c.capacity, c.rate, c.options...)
		_, sizeErr := SizeFor(c.capacity, c.rate, c.options...)
		for _, err := range []error{newErr, sizeErr} {
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("capacity %d, rate %v: error = %v; want one about %s", c.capacity, c.rate, err, c.want)
			}
		}
	}
	if _, err := CapacityFor(-1, 0.01); err == nil {
		t.Error("CapacityFor accepts negative memory")
	}
}

func TestEveryShapeKeepsItsRateWithoutWaste(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout Layout) {
		for _, capacity := range []int{1, 1000, 8192, 1_000_000, 36_000_000} {
			for _, rate := range []float64{MinRate, 1e-5, 1e-4, 0.001, 0.01, 0.1, MaxRate} {
				size, err := SizeFor(capacity, rate, WithLayout(layout))
				if err != nil || size.PeakRate > rate || size.MeanRate >= size.PeakRate || size.MeanRate <= 0 {
					t.Fatalf("capacity %d, rate %v: %+v, %v", capacity, rate, size, err)
				}
				ideal := 2 * float64(capacity) * -math.Log(rate/2) / (math.Ln2 * math.Ln2) / 8
				if ratio := float64(size.Bytes) / ideal; ratio < 1 || capacity >= 1000 && ratio > 1.7 {
					t.Errorf("capacity %d, rate %v: %d bytes is %.2f times the ideal", capacity, rate, size.Bytes, ratio)
				}
			}
		}
	})
}

func TestBytesMatchTheHeap(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout Layout) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		newFilter(t, 3_000_000, 0.001, layout)
		runtime.ReadMemStats(&after)
		size, _ := SizeFor(3_000_000, 0.001, WithLayout(layout))
		if ratio := float64(after.TotalAlloc-before.TotalAlloc) / float64(size.Bytes); ratio < 1 || ratio > 1.15 {
			t.Errorf("the filter takes %.2f times the predicted %d bytes", ratio, size.Bytes)
		}
	})
}

func TestCapacityForInvertsSizeFor(t *testing.T) {
	eachLayout(t, func(t *testing.T, layout Layout) {
		for _, bytes := range []int64{10_000, 1 << 20, 1 << 30, math.MaxInt64} {
			capacity, err := CapacityFor(bytes, 1e-4, WithLayout(layout))
			if err != nil {
				t.Fatal(err)
			}
			size, err := SizeFor(capacity, 1e-4, WithLayout(layout))
			if limit := min(bytes, MaxBytes); err != nil || size.Bytes > limit || size.Bytes < limit/100*95 {
				t.Errorf("%d bytes: capacity %d takes %d, %v", bytes, capacity, size.Bytes, err)
			}
		}
	})
}
