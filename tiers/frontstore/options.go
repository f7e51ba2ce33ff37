package frontstore

import (
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// Option configures [Open].
type Option func(*config)

type config struct {
	timeout time.Duration
	logger  *slog.Logger
}

func newConfig(options []Option) (config, error) {
	c := config{timeout: 100 * time.Millisecond, logger: slog.Default()}
	for _, option := range options {
		if option == nil {
			return c, errors.New("frontstore: an option is nil; leave it out")
		}
		option(&c)
	}
	switch {
	case c.timeout <= 0:
		return c, fmt.Errorf("frontstore: WithTimeout: %v is not positive; allow a round trip to Redis", c.timeout)
	case c.logger == nil:
		return c, errors.New("frontstore: WithLogger: the logger is nil; for silence use slog.New(slog.DiscardHandler)")
	}
	return c, nil
}

// WithTimeout limits how long a claim waits for Redis before it goes to SQL. After a
// timeout or any other failure, Redis is left out for a second. The default is 100 ms.
func WithTimeout(timeout time.Duration) Option {
	return func(c *config) { c.timeout = timeout }
}

// WithLogger receives a warning when Redis starts to fail. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) { c.logger = logger }
}
