package clock

import (
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// Option configures [Open].
type Option func(*config)

type config struct {
	interval, timeout, maxOffset time.Duration

	system func() time.Time
	logger *slog.Logger
}

func newConfig(options []Option) (config, error) {
	c := config{interval: 64 * time.Second, timeout: 2 * time.Second, maxOffset: 30 * time.Second, system: time.Now, logger: slog.Default()}
	for _, option := range options {
		if option == nil {
			return c, errors.New("an option is nil; leave it out")
		}
		option(&c)
	}
	switch {
	case c.interval < time.Second:
		return c, fmt.Errorf("WithInterval: the interval is %v; it must be at least a second", c.interval)
	case c.timeout <= 0 || c.timeout > time.Minute:
		return c, fmt.Errorf("WithTimeout: the timeout is %v; it must be positive and at most a minute", c.timeout)
	case c.maxOffset <= 0:
		return c, fmt.Errorf("WithMaxOffset: the limit is %v; it must be positive", c.maxOffset)
	case c.system == nil:
		return c, errors.New("WithClock: the clock is nil; pass a function such as time.Now")
	case c.logger == nil:
		return c, errors.New("WithLogger: the logger is nil; for silence pass slog.New(slog.DiscardHandler)")
	}
	return c, nil
}

// WithInterval sets how often the servers are asked, at most once a second. The
// default is 64 seconds, and public servers may refuse anything shorter.
func WithInterval(interval time.Duration) Option {
	return func(c *config) { c.interval = interval }
}

// WithTimeout sets how long a round waits for answers, up to a minute. The
// default is 2 seconds.
func WithTimeout(timeout time.Duration) Option {
	return func(c *config) { c.timeout = timeout }
}

// WithMaxOffset bounds the correction in either direction, and so the harm of
// forged answers. A larger error is corrected this far, and logged. The default
// is 30 seconds, the skew that an engine's default grace allows.
func WithMaxOffset(limit time.Duration) Option {
	return func(c *config) { c.maxOffset = limit }
}

// WithClock sets the clock to correct, which must be safe for concurrent use.
// The default is time.Now.
func WithClock(now func() time.Time) Option {
	return func(c *config) { c.system = now }
}

// WithLogger receives the rounds that fail and the corrections that are cut
// short. The default is slog.Default.
func WithLogger(logger *slog.Logger) Option {
	return func(c *config) { c.logger = logger }
}
