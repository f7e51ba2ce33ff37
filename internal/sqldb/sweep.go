package sqldb

import (
	"context"
	"log/slog"
	"time"
)

// SweepEvery calls sweep at each interval until ctx ends. It logs the first of a run
// of failures, in the name of the owner's package.
func SweepEvery(ctx context.Context, interval time.Duration, sweep func(context.Context) (int, error), logger *slog.Logger, owner string) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	failing := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		_, err := sweep(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			logger.Warn(owner+": cannot remove expired rows; will keep trying", "error", err)
		}
		failing = err != nil
	}
}
