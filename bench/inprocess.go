package main

import (
	"context"
	"encoding/binary"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/tiers"
)

const nsPerCall = "ns per call"

// spin makes count calls, split evenly over the callers. Unlike drive it times
// no single call, which would cost as much as the work measured here.
func spin(ctx context.Context, callers, count int, do func(caller, n int) error) (figures, error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	var group errgroup.Group
	began := time.Now()
	for caller := range callers {
		group.Go(func() error {
			for n, end := count*caller/callers, count*(caller+1)/callers; n < end; n++ {
				if n%65536 == 0 && ctx.Err() != nil {
					return ctx.Err()
				}
				if err := do(caller, n); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	elapsed := time.Since(began)
	runtime.ReadMemStats(&after)
	return figures{
		perSecond: float64(count) / elapsed.Seconds(),
		nsPerCall: float64(elapsed) * float64(callers) / float64(count),
		allocs:    float64(after.Mallocs-before.Mallocs) / float64(count),
	}, err
}

func reachableHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func numberedKey(n int) (key tiers.Key) {
	binary.LittleEndian.PutUint64(key[:], uint64(n))
	return key
}
