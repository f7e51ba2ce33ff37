package httpguard

import "fmt"

// WithRequiredKey makes [Idempotency] answer 400 to a request with no key. By default
// such a request passes through unguarded.
func WithRequiredKey() Option {
	return newOption("WithRequiredKey", []string{idempotencyName}, func(c *config) error {
		c.keyRequired = true
		return nil
	})
}

// WithKeyHeader names the header from which [Idempotency] takes the key. The default
// is Idempotency-Key, which is the only one that [Signed] and [NewTransport] know.
func WithKeyHeader(name string) Option {
	return newOption("WithKeyHeader", []string{idempotencyName}, func(c *config) (err error) {
		c.keyHeader, err = headerName(name)
		return err
	})
}

// WithMaxResponseBytes limits the headers, body and trailers that [Idempotency] keeps.
// A larger response still reaches the first client; a retry gets 410, and the handler
// never runs again. The default is 1 MiB and the most is 3 MiB.
func WithMaxResponseBytes(n int) Option {
	return newOption("WithMaxResponseBytes", []string{idempotencyName}, func(c *config) error {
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
	return newOption("WithStoredCookies", []string{idempotencyName}, func(c *config) error {
		c.storeCookies = true
		return nil
	})
}

// WithoutCancel makes [Idempotency] run a keyed request to its end, so that a client
// that timed out finds the real result when it retries. The handler's context then
// has no deadline, and ends only if the lease is lost. By default it ends when the
// client goes, as usual, and whatever the handler answers to that is stored.
func WithoutCancel() Option {
	return newOption("WithoutCancel", []string{idempotencyName}, func(c *config) error {
		c.detach = true
		return nil
	})
}
