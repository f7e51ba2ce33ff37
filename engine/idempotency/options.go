package idempotency

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

const (
	defaultRetention = 24 * time.Hour
	maxRetention     = 5 * 366 * 24 * time.Hour

	defaultLease = 30 * time.Second
	minLease     = 10 * time.Millisecond
	maxLease     = 24 * time.Hour
)

// Option configures a [Keeper].
type Option func(*config) error

type config struct {
	retention time.Duration
	lease     time.Duration
	wait      time.Duration
	rerun     bool
	reconcile func(context.Context, Request) ([]byte, error)
	logger    *slog.Logger
}

func newConfig(options []Option) (config, error) {
	c := config{retention: defaultRetention, lease: defaultLease, logger: slog.Default()}
	for _, option := range options {
		if option == nil {
			return c, errors.New("idempotency: an option is nil; leave it out")
		}
		if err := option(&c); err != nil {
			return c, fmt.Errorf("idempotency: %w", err)
		}
	}
	return c, nil
}

// WithRetention sets how long a key is remembered after its run ends, up to five
// years. The default is 24 hours.
func WithRetention(retention time.Duration) Option {
	return func(c *config) error {
		if retention <= 0 || retention > maxRetention {
			return fmt.Errorf("WithRetention: %v is out of range; give a positive time of at most five years", retention)
		}
		c.retention = retention
		return nil
	}
}

// WithLease sets how long a silent run counts as in progress, from 10 ms to 24
// hours. A live run renews its lease, so this does not limit the work. The
// default is 30 seconds.
func WithLease(lease time.Duration) Option {
	return func(c *config) error {
		if lease < minLease || lease > maxLease {
			return fmt.Errorf("WithLease: %v is out of range; give %v to %v", lease, minLease, maxLease)
		}
		c.lease = lease
		return nil
	}
}

// WithWait lets a duplicate wait this long for the run in progress before it gets
// ErrInProgress. The default is not to wait.
func WithWait(limit time.Duration) Option {
	return func(c *config) error {
		if limit < 0 {
			return fmt.Errorf("WithWait: %v is negative; give zero or more", limit)
		}
		c.wait = limit
		return nil
	}
}

// WithRerun runs an operation again when the outcome of its last run is unknown,
// which makes it at-least-once. The default is to return ErrOutcomeUnknown.
func WithRerun() Option {
	return func(c *config) error {
		c.rerun = true
		return nil
	}
}

// WithReconcile sets a callback that finds out what an unknown run did, for
// example by asking the payment provider. It answers as the operation would:
//
//   - a result: the run took effect, and this is stored and replayed;
//   - [NotApplied]: it did not and no longer can, so the operation runs again;
//   - any other error: the outcome stays unknown, even under [WithRerun].
//
// Concurrent retries may each call it, so it should only read. The default is none.
func WithReconcile(reconcile func(ctx context.Context, request Request) ([]byte, error)) Option {
	return func(c *config) error {
		if reconcile == nil {
			return errors.New("WithReconcile: the callback is nil; give one or leave the option out")
		}
		c.reconcile = reconcile
		return nil
	}
}

// WithLogger reports lost leases and failed saves, naming a key only by its
// digest. The default is slog.Default.
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) error {
		if logger == nil {
			return errors.New("WithLogger: the logger is nil; for silence pass slog.New(slog.DiscardHandler)")
		}
		c.logger = logger
		return nil
	}
}
