package httpguard

import (
	"errors"
	"net/http"

	"github.com/onceward/onceward/engine/httpguard/internal/fields"
)

// WithCaller names the caller for [DuplicateSubmit], for example by its session. An
// error or an empty name gets 401. By default, users who share an address and have no
// Authorization header count as one caller.
func WithCaller(caller func(*http.Request) (string, error)) Option {
	return newOption("WithCaller", []*constructor{forDuplicateSubmit}, func(c *config) error {
		if caller == nil {
			return errors.New("the function is nil; leave the option out")
		}
		c.submitter = caller
		return nil
	})
}

// WithAction makes [DuplicateSubmit] compare the parts that action returns, such as
// "refund" and an order's number, in place of the default method, host, path, query
// and body. Callers are still kept apart. The function may read the body, which the
// handler then gets afresh. An error or no parts gets 400.
func WithAction(action func(*http.Request) (parts []string, err error)) Option {
	return newOption("WithAction", []*constructor{forDuplicateSubmit}, func(c *config) error {
		if action == nil {
			return errors.New("the function is nil; leave the option out")
		}
		c.submitted = action
		return nil
	})
}

// WithTrustedProxies lists the addresses and CIDR ranges of the proxies from which
// [DuplicateSubmit] takes a forwarded address. The default is none.
func WithTrustedProxies(networks ...string) Option {
	return newOption("WithTrustedProxies", []*constructor{forDuplicateSubmit}, func(c *config) error {
		for _, text := range networks {
			network, err := fields.ParseNetwork(text)
			if err != nil {
				return err
			}
			c.proxies.Networks = append(c.proxies.Networks, network)
		}
		return nil
	})
}

// WithForwardedHeader names the one header in which trusted proxies give
// [DuplicateSubmit] the client's address: Forwarded (RFC 7239), or any list of
// addresses, such as X-Real-IP. The default is X-Forwarded-For.
func WithForwardedHeader(name string) Option {
	return newOption("WithForwardedHeader", []*constructor{forDuplicateSubmit}, func(c *config) (err error) {
		c.proxies.Header, err = headerName(name)
		return err
	})
}
