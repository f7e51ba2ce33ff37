package httpguard

import (
	"log/slog"
	"net/http"
	"time"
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

// refuse answers with p in place of the handler. The cause, which may be nil, goes only
// to observers and the log.
func (c *config) refuse(w http.ResponseWriter, r *http.Request, p problem, cause error) {
	c.refuseCaller(w, r, Identity{}, p, cause)
}

// refuseCaller is refuse for a caller that this middleware has itself authenticated.
func (c *config) refuseCaller(w http.ResponseWriter, r *http.Request, caller Identity, p problem, cause error) {
	c.report(r, logLevel(r, p), Event{Action: ActionRefused, Reason: p.reason(), Err: cause, Identity: caller})

	// A guard further out must keep a duplicate's refusal, or a retry would make it once the window ends.
	if p.name != problemDuplicate.name {
		NotApplied(r)
	}
	if p.status == http.StatusUnauthorized && c.constructor.challenge != "" {
		w.Header().Set("WWW-Authenticate", c.constructor.challenge)
	}
	if c.refusalHandler == nil {
		p.write(w)
		return
	}
	p.setRetryAfter(w.Header())
	c.refusalHandler(w, r, Refusal{p.status, problemTypePrefix + p.name, p.title, p.detail, p.retryAfter})
}

func logLevel(r *http.Request, p problem) slog.Level {
	switch {
	case p.status >= http.StatusInternalServerError && r.Context().Err() == nil:
		return slog.LevelError
	case p.status == http.StatusUnauthorized || p.status == http.StatusTooManyRequests:
		return slog.LevelWarn
	default:
		return slog.LevelInfo
	}
}
