package httpguard

import (
	"fmt"

	"github.com/onceward/onceward/engine"
)

// WithOperation gives [Signed] or [NonceHeaders] a fixed name, such as "transfer", that
// scopes its nonces. By default a nonce is single-use across all routes. Routes
// that the same request could reach must have the same name.
func WithOperation(name string) Option {
	return newOption("WithOperation", []*constructor{forSigned, forNonceHeaders}, func(c *config) error {
		if name == "" || len(name) > engine.MaxFieldLength {
			return fmt.Errorf("the name is %d bytes; give 1 to %d", len(name), engine.MaxFieldLength)
		}
		c.operation = name
		return nil
	})
}

// WithReportOnly makes [Signed] or [NonceHeaders] pass every request, unsigned ones
// too, and report what it would have refused. Nonces are still spent. It is for
// roll-out: the route has no protection. The default is to refuse.
func WithReportOnly() Option {
	return newOption("WithReportOnly", []*constructor{forSigned, forNonceHeaders}, func(c *config) error {
		c.reportOnly = true
		return nil
	})
}

// WithFailOpen makes [Signed] or [NonceHeaders] pass an authenticated, timely request
// when the store is down or full, and count it as [ActionFailedOpen]. Replays pass
// too for as long as that lasts. A fence, or a key that cannot be looked up, is
// still 503, which is the default for all of these.
func WithFailOpen() Option {
	return newOption("WithFailOpen", []*constructor{forSigned, forNonceHeaders}, func(c *config) error {
		c.failOpen = true
		return nil
	})
}

// WithTimestampHeader names the header from which [NonceHeaders] takes the timestamp.
// The default is X-Timestamp.
func WithTimestampHeader(name string) Option {
	return newOption("WithTimestampHeader", []*constructor{forNonceHeaders}, func(c *config) (err error) {
		c.timestampHeader, err = headerName(name)
		return err
	})
}
