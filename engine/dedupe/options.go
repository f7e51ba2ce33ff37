package dedupe

import (
	"errors"
	"fmt"
	"time"

	"github.com/onceward/onceward/tiers"
)

// Option configures a [Guard].
type Option func(*config) error

type config struct {
	window time.Duration
	limit  int64
}

func newConfig(options []Option) (config, error) {
	c := config{window: 10 * time.Second, limit: 1}
	for _, option := range options {
		if option == nil {
			return c, errors.New("dedupe: an option is nil; leave it out")
		}
		if err := option(&c); err != nil {
			return c, fmt.Errorf("dedupe: %w", err)
		}
	}
	return c, nil
}

// WithWindow sets how long a window lasts from its first attempt. The default is
// 10 seconds.
func WithWindow(window time.Duration) Option {
	return func(c *config) error {
		if window < time.Millisecond || window > tiers.MaxTTL {
			return fmt.Errorf("WithWindow: %v is out of range; give a millisecond to ten years", window)
		}
		c.window = window
		return nil
	}
}

// WithLimit sets how many attempts each window admits. The default is one.
func WithLimit(attempts int) Option {
	return func(c *config) error {
		if attempts < 1 {
			return fmt.Errorf("WithLimit: %d would admit nothing; give one or more", attempts)
		}
		c.limit = int64(attempts)
		return nil
	}
}
