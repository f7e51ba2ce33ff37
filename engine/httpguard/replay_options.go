package httpguard

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/internal/httpfield"
)

const (
	signedName       = "Signed"
	nonceHeadersName = "NonceHeaders"
	webhookName      = "Webhook"
	transportName    = "NewTransport"

	maxRetries            = 100
	longestEventRetention = 366 * 24 * time.Hour
)

// replayConfig holds the settings of the anti-replay and webhook middleware, and
// of the client transport.
type replayConfig struct {
	observers []func(Event)

	operation            string
	reportOnly, failOpen bool

	nonceHeader, timestampHeader string

	eventRetention time.Duration

	retries                          int
	firstRetryWait, longestRetryWait time.Duration
}

func defaultReplayConfig() replayConfig {
	return replayConfig{
		nonceHeader:      "X-Nonce",
		timestampHeader:  "X-Timestamp",
		eventRetention:   7 * 24 * time.Hour,
		retries:          5,
		firstRetryWait:   100 * time.Millisecond,
		longestRetryWait: 10 * time.Second,
	}
}

// WithObserver has Signed, NonceHeaders or Webhook call observe once for every
// request, on the request's goroutine, so it must be quick and safe for concurrent
// use. It may be given more than once. The default is no observer.
func WithObserver(observe func(Event)) Option {
	return newOption("WithObserver", []string{signedName, nonceHeadersName, webhookName}, func(c *config) error {
		if observe == nil {
			return errors.New("the observer is nil; leave the option out")
		}
		c.observers = append(c.observers, observe)
		return nil
	})
}

// WithOperation gives Signed or NonceHeaders a fixed name, such as "transfer", that
// scopes its nonces. By default a nonce is single-use across all routes. Routes
// that the same request could reach must have the same name.
func WithOperation(name string) Option {
	return newOption("WithOperation", []string{signedName, nonceHeadersName}, func(c *config) error {
		if name == "" || len(name) > engine.MaxFieldLength {
			return fmt.Errorf("the name is %d bytes; give 1 to %d", len(name), engine.MaxFieldLength)
		}
		c.operation = name
		return nil
	})
}

// WithReportOnly makes Signed or NonceHeaders pass every request, unsigned ones
// too, and report what it would have refused. Nonces are still spent. It is for
// roll-out: the route has no protection. The default is to refuse.
func WithReportOnly() Option {
	return newOption("WithReportOnly", []string{signedName, nonceHeadersName}, func(c *config) error {
		c.reportOnly = true
		return nil
	})
}

// WithFailOpen makes Signed or NonceHeaders pass an authenticated, timely request
// when the store is down or full, and count it as [ActionFailedOpen]. Replays pass
// too for as long as that lasts. A fence, or a key that cannot be looked up, is
// still 503, which is the default for all of these.
func WithFailOpen() Option {
	return newOption("WithFailOpen", []string{signedName, nonceHeadersName}, func(c *config) error {
		c.failOpen = true
		return nil
	})
}

// WithHeaderNames sets the headers that NonceHeaders reads. The defaults are
// X-Nonce and X-Timestamp.
func WithHeaderNames(nonce, timestamp string) Option {
	return newOption("WithHeaderNames", []string{nonceHeadersName}, func(c *config) error {
		c.nonceHeader = http.CanonicalHeaderKey(strings.TrimSpace(nonce))
		c.timestampHeader = http.CanonicalHeaderKey(strings.TrimSpace(timestamp))
		if !httpfield.ValidName(c.nonceHeader) || !httpfield.ValidName(c.timestampHeader) || c.nonceHeader == c.timestampHeader {
			return fmt.Errorf("the names are %q and %q; give two different header names", nonce, timestamp)
		}
		return nil
	})
}

// WithEventRetention sets how long Webhook remembers a handled event. It must
// outlast the sender's redeliveries. The default is seven days and the most a year.
func WithEventRetention(retention time.Duration) Option {
	return newOption("WithEventRetention", []string{webhookName}, func(c *config) error {
		if retention < time.Minute || retention > longestEventRetention {
			return fmt.Errorf("the retention is %v; give between a minute and a year", retention)
		}
		c.eventRetention = retention
		return nil
	})
}

// WithRetries sets how many times a [Transport] retries a request that has an
// Idempotency-Key, from 0 to 100. The default is 5.
func WithRetries(n int) Option {
	return newOption("WithRetries", []string{transportName}, func(c *config) error {
		if n < 0 || n > maxRetries {
			return fmt.Errorf("the number is %d; give 0 to %d", n, maxRetries)
		}
		c.retries = n
		return nil
	})
}

// WithRetryWait sets a [Transport]'s first pause, which doubles with each retry,
// and its longest. A response whose Retry-After is longer still goes to the caller.
// The defaults are 100 ms and 10 s, and the most is an hour.
func WithRetryWait(first, longest time.Duration) Option {
	return newOption("WithRetryWait", []string{transportName}, func(c *config) error {
		if first <= 0 || longest < first || longest > time.Hour {
			return fmt.Errorf("the waits are %v and %v; give 0 < first <= longest <= 1h", first, longest)
		}
		c.firstRetryWait, c.longestRetryWait = first, longest
		return nil
	})
}
