package httpguard

import (
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/onceward/onceward/tiers"
)

// Refusal says why a request was not let through. See [WithRefusalHandler].
type Refusal struct {
	Status int

	// Type is the problem's type, such as "urn:onceward:problem:token-spent".
	Type string

	Title, Detail string

	// RetryAfter is how long to wait before trying again, or zero if that is no use.
	RetryAfter time.Duration
}

var problemCallerUnknown = problem{
	status: http.StatusUnauthorized, name: "caller-unknown",
	title: "The caller could not be identified",
}

var errCallerEmpty = errors.New("the function that identifies the caller returned an empty name")

// turnAway answers with p in place of the handler. The cause, which may be nil, is only logged.
func (c *config) turnAway(w http.ResponseWriter, r *http.Request, p problem, cause error) {
	level := slog.LevelDebug
	if p.status >= http.StatusInternalServerError && r.Context().Err() == nil {
		level = slog.LevelError
	}
	c.logger.Log(r.Context(), level, "httpguard: refused a request",
		"middleware", c.constructor, "problem", p.name, "method", r.Method, "route", r.Pattern, "error", cause)

	// A verdict on the request stands, and a guard further out may keep it. A failure to reach one must not.
	if p.status != http.StatusConflict {
		NotApplied(r)
	}
	if c.refusalHandler == nil {
		p.write(w)
		return
	}
	c.refusalHandler(w, r, Refusal{p.status, problemTypePrefix + p.name, p.title, p.detail, p.retryAfter})
}

// identifyCaller returns the caller's name, or refuses the request.
func (c *config) identifyCaller(w http.ResponseWriter, r *http.Request, name func(*http.Request) (string, error)) (string, bool) {
	caller, err := name(r)
	if err == nil && caller == "" {
		err = errCallerEmpty
	}
	if err != nil {
		c.turnAway(w, r, callerProblem(err), err)
	}
	return caller, err == nil
}

func callerProblem(err error) problem {
	if errors.Is(err, tiers.ErrUnavailable) {
		return problemUnavailable
	}
	return problemCallerUnknown
}
