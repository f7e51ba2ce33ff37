package httpguard

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/engine/signature"
	"github.com/onceward/onceward/tiers"
)

var (
	// problemRefused is the one answer to every fault in a request's credentials,
	// nonce or time, so that it tells a prober nothing.
	problemRefused = problem{status: http.StatusUnauthorized, name: "refused", title: "The request was refused"}

	errCallerGone = errors.New("httpguard: the request's context ended before it was checked")
)

// replayGuard is what Signed and NonceHeaders share: spending nonces, and acting
// on the verdict.
type replayGuard struct {
	*config
	engine *engine.Engine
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
	switch {
	case v.err == nil:
		g.passed(r, v.identity)
	case v.unchecked && g.failOpen:
		g.report(r, slog.LevelError, g.event(ActionFailedOpen, v))
	case g.reportOnly:
		g.report(r, slog.LevelWarn, g.event(ActionReported, v))
	default:
		g.refuseCaller(w, r, v.identity, g.replayProblem(v.err), v.err)
		return
	}
	if v.identity != (Identity{}) {
		ctx := r.Context()
		if v.identity.Tenant != "" && !errors.Is(v.err, engine.ErrTenantMismatch) {
			ctx = engine.ContextWithTenant(ctx, v.identity.Tenant)
		}
		inner := r.WithContext(&identityContext{ctx, v.identity})
		defer handBack(r, inner)
		r = inner
	}
	next.ServeHTTP(w, r)
}

func (g *replayGuard) event(action Action, v verdict) Event {
	return Event{Action: action, Reason: g.replayProblem(v.err).reason(), Err: v.err, Identity: v.identity}
}

// replayProblem is the answer to a fault in authenticating a request or spending its nonce.
func (c *config) replayProblem(err error) problem {
	p := problemRefused
	switch {
	case errors.Is(err, errBodyNotHeld):
		return c.bodyProblem(err)
	case errors.Is(err, engine.ErrUnavailable):
		p = problemUnavailable
	case errors.Is(err, engine.ErrFenced):
		p = problemUnavailable.withRetryAfter(tiers.DefaultFenceLead)
	case errors.Is(err, engine.ErrRateLimited):
		p = problemRateLimited
	}
	return p.hiding(replayReason(err))
}

func replayReason(err error) string {
	// The order matters, since the first two can wrap any error.
	switch {
	case errors.Is(err, errCallerGone):
		return "cancelled"
	case errors.Is(err, errNoIdentity):
		return problemCallerUnknown.reason()
	case errors.Is(err, errNoNonce), errors.Is(err, signature.ErrUnsigned):
		return "missing"
	case errors.Is(err, signature.ErrUnknownKey):
		return "unknown_key"
	case errors.Is(err, signature.ErrInvalid):
		return "bad_signature"
	default:
		return engine.OutcomeOf(err).String()
	}
}
