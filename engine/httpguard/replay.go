package httpguard

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/tiers"
)

// problemRefused is the one answer to every fault in a request's credentials,
// nonce or time, so that it tells a prober nothing.
var problemRefused = problem{status: http.StatusUnauthorized, name: "refused", title: "The request was refused"}

// replayGuard is what Signed and NonceHeaders share: spending nonces, and acting
// on the verdict.
type replayGuard struct {
	*config
	engine   *engine.Engine
	reporter *eventReporter

	// challenge is the WWW-Authenticate header, which a 401 must have.
	challenge string
}

// verdict is the result of checking a request.
type verdict struct {
	// identity is zero unless the request was authenticated.
	identity Identity
	err      error

	// unchecked means that err is only the store's outage, which WithFailOpen forgives.
	unchecked bool
}

// spend adds the result of spending a nonce to a verdict that has an identity.
func (g *replayGuard) spend(r *http.Request, v *verdict, nonce string, timestamp time.Time) {
	err := g.engine.Validate(r.Context(), engine.Request{
		Tenant: v.identity.Tenant, Client: v.identity.Client, Operation: g.operation,
		Nonce: nonce, Timestamp: timestamp,
	})
	if err == nil || (v.err != nil && !v.unchecked) {
		return
	}
	v.err, v.unchecked = err, errors.Is(err, engine.ErrUnavailable)
	if v.unchecked && r.Context().Err() != nil {
		// A client can end the context at will, so this must not pass for an outage.
		v.err, v.unchecked = fmt.Errorf("%w: %w", errCallerGone, err), false
	}
}

func (g *replayGuard) conclude(w http.ResponseWriter, r *http.Request, next http.Handler, v verdict) {
	action := ActionRefused
	switch {
	case v.err == nil:
		action = ActionPassed
	case v.unchecked && g.failOpen:
		action = ActionFailedOpen
	case g.reportOnly:
		action = ActionReported
	}
	g.reporter.report(r, action, v.identity, v.err)
	if action == ActionRefused {
		g.writeRefusal(w, r, g.challenge, v.err)
		return
	}
	if v.identity != (Identity{}) {
		ctx := r.Context()
		if v.identity.Tenant != "" && !errors.Is(v.err, engine.ErrTenantMismatch) {
			ctx = engine.ContextWithTenant(ctx, v.identity.Tenant)
		}
		r = r.WithContext(&identityContext{ctx, v.identity})
	}
	next.ServeHTTP(w, r)
}

func (c *config) writeRefusal(w http.ResponseWriter, r *http.Request, challenge string, err error) {
	// A guard further out must not keep this as the answer to a retry.
	NotApplied(r)
	switch {
	case errors.Is(err, errBodyTooLarge), errors.Is(err, errBodyUnreadable):
		bodyProblem(err, c.maxRequestBytes).write(w)
	case errors.Is(err, engine.ErrUnavailable):
		problemUnavailable.write(w)
	case errors.Is(err, engine.ErrFenced):
		problemUnavailable.withRetryAfter(tiers.DefaultFenceLead).write(w)
	case errors.Is(err, engine.ErrRateLimited):
		problemRateLimited.write(w)
	default:
		w.Header().Set("WWW-Authenticate", challenge)
		problemRefused.write(w)
	}
}

// readSignedBody is readBody with errors that reasonFor and writeRefusal know.
func (c *config) readSignedBody(r *http.Request) ([]byte, error) {
	body, err := readBody(r, c.maxRequestBytes)
	if err == nil || errors.Is(err, errBodyTooLarge) {
		return body, err
	}
	if _, overOuterLimit := errors.AsType[*http.MaxBytesError](err); overOuterLimit {
		return nil, fmt.Errorf("%w: %w", errBodyTooLarge, err)
	}
	return nil, fmt.Errorf("%w: %w", errBodyUnreadable, err)
}
