package processes_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/onceward/onceward/tiers"
)

func claimOf(name string) tiers.Claim {
	return tiers.Claim{Key: tiers.NewKey("durable", name), Timestamp: time.Now(), TTL: time.Hour}
}

// claimUntilKilled prints each key that it has won.
func claimUntilKilled(ctx context.Context, store tiers.Store) error {
	callers, ctx := errgroup.WithContext(ctx)
	for range 32 {
		callers.Go(func() error {
			for {
				name := rand.Text()
				if result, err := store.Claim(ctx, claimOf(name)); result.Outcome != tiers.Won {
					return fmt.Errorf("a fresh claim is %v: %w", result.Outcome, err)
				}
				fmt.Println(name)
			}
		})
	}
	return callers.Wait()
}

func acknowledgedClaimsSurviveAKill(t *testing.T, at site) {
	c, err := start(childContext(t), job{Site: at, ClaimUntilKilled: true})
	check(t, err)
	var won []tiers.Claim
	for c.lines.Scan() {
		if won = append(won, claimOf(c.lines.Text())); len(won) == 500 {
			c.kill()
		}
	}
	check(t, c.wait())

	results, errs := at.store(t).(tiers.BatchClaimer).ClaimBatch(t.Context(), won)
	for i, result := range results {
		if result.Outcome != tiers.Taken {
			t.Fatalf("claim %d of %d is now %v, %v", i, len(won), result.Outcome, errs[i])
		}
	}
}
