package httpguard

import (
	"context"
	"net/http"
	"strconv"
)

// Identity is an authenticated caller. Tenant is optional.
type Identity struct {
	Tenant, Client string
}

type identityKey struct{}

// identityContext is context.WithValue with one allocation in place of two.
type identityContext struct {
	context.Context
	identity Identity
}

func (c *identityContext) Value(key any) any {
	if key == (identityKey{}) {
		return &c.identity
	}
	return c.Context.Value(key)
}

// IdentityFrom returns the caller that [Signed] or [NonceHeaders] authenticated.
// Under WithReportOnly a handler can be reached without one.
func IdentityFrom(ctx context.Context) (Identity, bool) {
	identity, ok := ctx.Value(identityKey{}).(*Identity)
	if !ok {
		return Identity{}, false
	}
	return *identity, true
}

// Caller names the caller that [Signed] or [NonceHeaders] authenticated, and fails
// if there is none. Give it to [Idempotency] and the like, placed inside them.
func Caller(r *http.Request) (string, error) {
	identity, ok := IdentityFrom(r.Context())
	if !ok {
		return "", errNoIdentity
	}
	// The length keeps tenant "a" with client "b:c" apart from "a:b" with "c".
	return strconv.Itoa(len(identity.Tenant)) + ":" + identity.Tenant + ":" + identity.Client, nil
}
