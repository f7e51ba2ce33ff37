package httpguard

import (
	"fmt"

	"github.com/onceward/onceward/engine/idempotency"
)

const (
	// largestResponseBytes leaves a record room for the format's own bytes and the route.
	largestResponseBytes = 3 << 20
	_                    = uint(idempotency.MaxResultSize - largestResponseBytes - maxStoredPattern - 64)
)

// WithRequiredKey makes [Idempotency] answer 400 to a request with no key. By default
// such a request passes through unguarded.
func WithRequiredKey() Option {
	return newOption("WithRequiredKey", []*constructor{forIdempotency}, func(c *config) error {
		c.keyRequired = true
		return nil
	})
}

// WithMaxResponseBytes limits the headers, body and trailers that [Idempotency] keeps.
// A larger response still reaches the first client; a retry gets 410, and the handler
// never runs again. The default is 1 MiB and the most is 3 MiB.
func WithMaxResponseBytes(n int) Option {
	return newOption("WithMaxResponseBytes", []*constructor{forIdempotency}, func(c *config) error {
		if n <= 0 || n > largestResponseBytes {
			return fmt.Errorf("the limit is %d; give between 1 byte and 3 MiB", n)
		}
		c.maxResponseBytes = n
		return nil
	})
}

// WithStoredCookies makes [Idempotency] store and replay Set-Cookie. By default only
// the first client gets it, so that no session is written to the store.
func WithStoredCookies() Option {
	return newOption("WithStoredCookies", []*constructor{forIdempotency}, func(c *config) error {
		c.storeCookies = true
		return nil
	})
}

// WithoutCancel makes [Idempotency] run a keyed request to its end, so that a client
// that timed out finds the real result when it retries. The handler's context then
// has no deadline, and ends only if the lease is lost. By default it ends when the
// client goes, as usual, and whatever the handler answers to that is stored.
func WithoutCancel() Option {
	return newOption("WithoutCancel", []*constructor{forIdempotency}, func(c *config) error {
		c.detach = true
		return nil
	})
}
