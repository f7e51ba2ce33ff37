package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"

	plainbloom "github.com/bits-and-blooms/bloom/v3"

	"github.com/onceward/onceward/bloom"
)

func init() {
	register("bloom", "both Bloom layouts: measured against predicted false positives, and speed against bits-and-blooms", bloomLayouts)
}

const (
	bloomBytes         = "bytes per key"
	bloomPeak          = "peak %"
	bloomPeakPredicted = "peak %, predicted"
	bloomMean          = "mean %"
	bloomMeanPredicted = "mean %, predicted"

	lockedBloom = "bits-and-blooms, one lock"
)

func bloomLayouts(ctx context.Context, b *bench) error {
	for _, c := range []struct {
		keys int
		rate float64
	}{{1_000_000, 0.01}, {1_000_000, 0.0001}, {10_000_000, 0.001}} {
		keys, samples := b.size(c.keys), b.size(min(int(5000/c.rate), 20_000_000))
		layouts := []bloom.Layout{bloom.Standard, bloom.CacheLine}
		contenders := []contender{{lockedBloom, func(ctx context.Context) (figures, error) {
			return lockedBloomTurn(ctx, keys, c.rate, samples)
		}}}
		for _, layout := range layouts {
			contenders = append(contenders, contender{layout.String(), func(ctx context.Context) (figures, error) {
				return rotatingBloomTurn(ctx, keys, c.rate, samples, layout)
			}})
		}
		t, err := b.compare(ctx, fmt.Sprintf("%d keys at %g%%; the locked filter has one generation and never rotates", keys, 100*c.rate), contenders...)
		if err != nil {
			return err
		}
		for _, layout := range layouts {
			t.check(bloomPeak, layout.String(), atMost(100*c.rate))
			t.ratio(perSecond, layout.String(), lockedBloom, goal{})
		}
	}
	return nil
}

// falsePositives returns the percentage of keys, never added, that test reports.
func falsePositives(samples int, test func(key [16]byte) bool) float64 {
	wrong := 0
	for n := range samples {
		if test(numberedKey(-1 - n)) {
			wrong++
		}
	}
	return 100 * float64(wrong) / float64(samples)
}

func rotatingBloomTurn(ctx context.Context, keys int, rate float64, samples int, layout bloom.Layout) (figures, error) {
	size, sizeErr := bloom.SizeFor(keys, rate, bloom.WithLayout(layout))
	filter, err := bloom.New(keys, rate, bloom.WithLayout(layout))
	if err := errors.Join(sizeErr, err); err != nil {
		return nil, err
	}

	// The rate peaks when both generations are full, as the first shard rotates again.
	added, step := 0, max(keys/1000, 1)
	add := func(count int) (seen int) {
		for range count {
			if added++; filter.TestAndAdd(numberedKey(added)) {
				seen++
			}
		}
		return seen
	}
	for filter.Stats().Rotations <= uint64(size.Shards) {
		add(step)
	}
	peak, predicted := falsePositives(samples, filter.Test), 100*filter.Stats().PredictedRate
	for n := added - keys + 1; n <= added; n++ {
		if n > 0 && !filter.Test(numberedKey(n)) {
			return nil, errors.New("a recent key was forgotten")
		}
	}

	// New keys, over about one whole rotation, sample the mean.
	rotation := added / 2
	mean := 100 * float64(add(rotation)) / float64(rotation)

	turn, err := spin(ctx, runtime.GOMAXPROCS(0), keys, func(_, n int) error {
		filter.TestAndAdd(numberedKey(added + 1 + n))
		return nil
	})
	turn[bloomBytes] = float64(size.Bytes) / float64(keys)
	turn[bloomPeak], turn[bloomPeakPredicted] = peak, predicted
	turn[bloomMean], turn[bloomMeanPredicted] = mean, 100*size.MeanRate
	return turn, err
}

func lockedBloomTurn(ctx context.Context, keys int, rate float64, samples int) (figures, error) {
	var mu sync.Mutex
	filter := plainbloom.NewWithEstimates(uint(keys), rate)
	turn, err := spin(ctx, runtime.GOMAXPROCS(0), keys, func(_, n int) error {
		key := numberedKey(n)
		mu.Lock()
		defer mu.Unlock()
		filter.TestAndAdd(key[:])
		return nil
	})
	turn[bloomBytes] = float64(filter.Cap()) / 8 / float64(keys)
	turn[bloomPeak] = falsePositives(samples, func(key [16]byte) bool { return filter.Test(key[:]) })
	turn[bloomPeakPredicted] = 100 * rate
	return turn, err
}
