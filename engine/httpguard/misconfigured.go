package httpguard

import (
	"errors"
	"log/slog"
	"net/http"
)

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
