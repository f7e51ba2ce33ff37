package httpguard

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
)

const (
	defaultMaxRequestBytes = 1 << 20
	largestRequestBytes    = 1 << 30
)

// Option adjusts a middleware, a handler or the client transport. Each option says
// which of them take it; giving it to another is a mistake in configuration.
type Option func(*config) error

type config struct {
	// constructor is the exported function that is being configured.
	constructor string

	logger          *slog.Logger
	maxRequestBytes int64

	replayConfig
	onceConfig
}

// newOption makes the option called name. Only the listed constructors take it,
// or all if there are none. The error from apply reads "fault; cure".
func newOption(name string, constructors []string, apply func(*config) error) Option {
	return func(c *config) error {
		if len(constructors) > 0 && !slices.Contains(constructors, c.constructor) {
			return fmt.Errorf("httpguard: %s: %s does not use this option; give it to %s",
				name, c.constructor, strings.Join(constructors, " or "))
		}
		if err := apply(c); err != nil {
			return fmt.Errorf("httpguard: %s: %w", name, err)
		}
		return nil
	}
}

// newConfig applies options over the defaults. The config is usable for
// reporting even when there is an error.
func newConfig(constructor string, options []Option) (*config, error) {
	c := &config{
		constructor:     constructor,
		logger:          slog.Default(),
		maxRequestBytes: defaultMaxRequestBytes,
		replayConfig:    defaultReplayConfig(),
		onceConfig:      defaultOnceConfig(),
	}
	var faults []error
	for i, option := range options {
		if option == nil {
			faults = append(faults, fmt.Errorf("httpguard: %s: option %d is nil; leave it out", constructor, i+1))
			continue
		}
		faults = append(faults, option(c))
	}
	return c, errors.Join(faults...)
}

// require returns an error that names the fault unless ok holds.
func (c *config) require(ok bool, fault string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("httpguard: %s: %s", c.constructor, fault)
}

// WithLogger sets where refusals and faults are logged. The default is
// [slog.Default]. Every constructor takes it.
func WithLogger(logger *slog.Logger) Option {
	return newOption("WithLogger", nil, func(c *config) error {
		if logger == nil {
			return errors.New("the logger is nil; use slog.New(slog.DiscardHandler) for silence")
		}
		c.logger = logger
		return nil
	})
}

// WithMaxRequestBytes limits the request body that is held in memory to be checked.
// A larger one gets 413. The default is 1 MiB and the most is 1 GiB. Every
// constructor that reads bodies takes it.
func WithMaxRequestBytes(n int64) Option {
	return newOption("WithMaxRequestBytes", nil, func(c *config) error {
		if c.constructor == nonceHeadersName {
			return errors.New("NonceHeaders reads no body; use http.MaxBytesHandler")
		}
		if n <= 0 || n > largestRequestBytes {
			return fmt.Errorf("the limit is %d; give between 1 byte and 1 GiB", n)
		}
		c.maxRequestBytes = n
		return nil
	})
}

// Check returns the mistake in configuration, if any, that makes a handler from
// this package answer every request with 500. It sees through this package's own
// middleware, but not through anyone else's.
func Check(handler http.Handler) error {
	if broken, ok := handler.(misconfigured); ok {
		return broken.fault
	}
	return nil
}

// misconfigured stands in for a handler that could not be built.
type misconfigured struct {
	fault  error
	logger *slog.Logger
}

func (m misconfigured) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.logger.ErrorContext(r.Context(), "httpguard: refused a request because of a mistake in configuration", "error", m.fault)
	problemMisconfigured.write(w)
}

// brokenHandler logs fault and returns a handler that refuses everything.
func (c *config) brokenHandler(fault error) http.Handler {
	c.logger.Error("httpguard: mistake in configuration; every request will get 500", "error", fault)
	return misconfigured{fault: fault, logger: c.logger}
}

// middleware returns wrap, unless one of the faults is not nil or the handler to
// be wrapped is itself unusable.
func (c *config) middleware(wrap func(next http.Handler) http.Handler, faults ...error) func(http.Handler) http.Handler {
	if fault := errors.Join(faults...); fault != nil {
		broken := c.brokenHandler(fault)
		return func(http.Handler) http.Handler { return broken }
	}
	return func(next http.Handler) http.Handler {
		if fault := c.require(next != nil, "the handler to wrap is nil"); fault != nil {
			return c.brokenHandler(fault)
		}
		if Check(next) != nil {
			// Nothing may be spent or stored on behalf of a handler that cannot run.
			return next
		}
		return wrap(next)
	}
}
