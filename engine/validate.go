package engine

import (
	"context"
	"time"

	"github.com/onceward/onceward/engine/internal/steady"
	"github.com/onceward/onceward/internal/contract"
	"github.com/onceward/onceward/tiers"
)

// A cached read is only a short cut. After one fails or hangs they are left out
// for a while, so that an outage costs later requests the claim's timeout alone.
const (
	cachedReadHang  = 250 * time.Millisecond
	cachedReadPause = time.Second
)

// validation is the state of one request on its way through the tiers.
type validation struct {
	Request
	key     tiers.Key
	policy  Policy
	arrived steady.Reading
	age     time.Duration // on arrival

	// The request is claimed in each of others, which it has only while its
	// tenant is moving between stores, and then in own.
	others []leg
	own    leg

	decided bool
	outcome Outcome
	err     error
	tier    Tier
	hint    hint

	began, inStore time.Duration
}

func (v *validation) decide(outcome Outcome) {
	v.decided, v.outcome, v.err = true, outcome, outcomes[outcome].err
}

func (v *validation) refuse(err error) {
	v.decided, v.outcome, v.err = true, OutcomeOf(err), err
}

// Validate accepts the request, by returning nil, if its timestamp is in the
// window and its nonce is unused. Of all the engines that share a store, at most
// one accepts it. Any error is a refusal, and matches one of ErrReplay, ErrStale,
// ErrFuture, ErrMalformed, ErrFenced, ErrRateLimited, ErrTenantMismatch and
// ErrUnavailable.
//
// Call it after authenticating the request, or anyone can spend a client's nonces.
func (e *Engine) Validate(ctx context.Context, request Request) error {
	if err := e.ready(ctx); err != nil {
		return err
	}
	v := validation{Request: request}
	e.screen(ctx, &v)
	if !v.decided && v.own.reads != nil && v.hint != neverSeen {
		e.readCached(ctx, &v)
	}
	if !v.decided {
		e.route(ctx, &v)
	}
	for !v.decided {
		e.claim(ctx, &v)
	}
	return e.report(ctx, &v)
}

// screen makes every check that needs no store.
func (e *Engine) screen(ctx context.Context, v *validation) {
	v.began, v.arrived = e.stopwatch(), e.time.Read()
	if err := e.admit(ctx, v); err != nil {
		v.refuse(err)
		return
	}
	v.age = ageAt(v.arrived.Wall, v.Timestamp)
	if outcome := v.policy.Window.judge(v.age); outcome != OutcomeAccepted {
		v.decide(outcome)
		return
	}
	// Before the caches, or they would change which requests are limited.
	if v.policy.Rate > 0 && !e.limiter.allow(v.Tenant, &v.policy, v.arrived.Steady()) {
		v.decide(OutcomeRateLimited)
		return
	}
	b := e.home
	if v.policy.Store != nil {
		var err error
		if b, err = e.backendFor(v.policy.Store, v.arrived); err != nil {
			v.refuse(contract.Unavailable(err))
			return
		}
	}
	v.own.backend = b
	if v.knownLocally() {
		v.tier = TierLocal
		v.decide(OutcomeReplay)
	}
}

func (v *validation) knownLocally() (known bool) {
	b := v.own.backend
	switch {
	case b.cache == nil:
		v.askFilter()
		return false
	case b.flood.flooded():
		if known = b.cache.Contains(v.key, v.arrived.Steady()); !known {
			v.askFilter()
		}
	default:
		v.askFilter()
		known = v.hint != neverSeen && b.cache.Contains(v.key, v.arrived.Steady())
	}
	b.flood.note(known)
	return known
}

func (v *validation) askFilter() {
	switch filter := v.own.filter; {
	case filter == nil:
	case filter.TestAndAdd(v.key):
		v.hint = maybeSeen
	default:
		// This proves nothing about other processes. It only skips the caches.
		v.hint = neverSeen
	}
}

// admit checks the request's form and tenant, and finds its key and policy.
func (e *Engine) admit(ctx context.Context, v *validation) error {
	if err := v.validate(e.minNonce, e.maxNonce); err != nil {
		return err
	}
	v.key = v.digest(e.perTimestamp)
	if e.closed.Load() {
		return errClosed
	}
	if tenant, ok := TenantFromContext(ctx); ok && tenant != v.Tenant {
		return ErrTenantMismatch
	}
	if err := ctx.Err(); err != nil {
		return contract.Unavailable(err)
	}
	return e.loadPolicy(ctx, v.Tenant, &v.policy)
}

func (e *Engine) readCached(ctx context.Context, v *validation) {
	b, began := v.own.backend, e.time.Elapsed()
	if int64(began) < b.readsPausedUntil.Load() {
		return
	}
	// The store bounds a miss itself. A timer here would cost more than a hit.
	ttl, err := b.reads.CachedClaim(ctx, v.key)
	ended := e.time.Elapsed()
	v.inStore += ended - began
	switch {
	case err != nil && (ctx.Err() == nil || ended-began >= cachedReadHang):
		e.counters.storeErrors.Add(1)
		b.readsPausedUntil.Store(int64(ended + cachedReadPause))
	case err == nil && ttl > 0:
		v.remember(ttl)
		v.tier = TierCachedRead
		v.decide(OutcomeReplay)
	}
}

// remember caches a key that a store is sure to hold for ttl from its arrival.
func (v *validation) remember(ttl time.Duration) {
	// Steady time can trail the store's by the steps that are too small to notice.
	if ttl -= 2 * steady.Tolerance; v.own.cache != nil && ttl > 0 {
		v.own.cache.Add(v.key, v.arrived.Steady().Add(ttl))
	}
}
