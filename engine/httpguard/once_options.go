package httpguard

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/onceward/onceward/engine/httpguard/internal/fields"
	"github.com/onceward/onceward/engine/idempotency"
)

const (
	idempotencyName     = "Idempotency"
	duplicateSubmitName = "DuplicateSubmit"
	oneTimeTokenName    = "OneTimeToken"
	issueTokenName      = "IssueToken"
	issueNoncesName     = "IssueNonces"

	defaultMaxResponseBytes = 1 << 20

	// largestResponseBytes leaves a record room for the format's own bytes and the route.
	largestResponseBytes = 3 << 20
	_                    = uint(idempotency.MaxResultSize - largestResponseBytes - maxStoredPattern - 64)
)

// onceConfig holds the settings of the idempotency, duplicate-submit and token middleware.
type onceConfig struct {
	// guardedMethods is nil for the middleware's own default.
	guardedMethods  []string
	freeingStatuses []int
	bodyTimeout     time.Duration
	exactBodies     bool
	ignoreBodies    bool
	refusalHandler  func(http.ResponseWriter, *http.Request, Refusal)

	keyHeader        string
	keyRequired      bool
	maxResponseBytes int
	storeCookies     bool
	detach           bool

	submitter func(*http.Request) (string, error)
	submitted func(*http.Request) ([]string, error)
	proxies   fields.Proxies

	tokenHeader string
	tokenField  string

	usualBatch, largestBatch int
}

func defaultOnceConfig() onceConfig {
	return onceConfig{
		freeingStatuses:  []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusTooManyRequests},
		bodyTimeout:      15 * time.Second,
		keyHeader:        "Idempotency-Key",
		maxResponseBytes: defaultMaxResponseBytes,
		proxies:          fields.Proxies{Header: "X-Forwarded-For"},
		tokenHeader:      "One-Time-Token",
		tokenField:       "one_time_token",
		usualBatch:       10,
		largestBatch:     100,
	}
}

// guards reports whether the middleware acts on a method.
func (c *onceConfig) guards(method string) bool {
	// Routers differ on case, so "post" must not slip past.
	method = strings.ToUpper(method)
	if c.guardedMethods != nil {
		return slices.Contains(c.guardedMethods, method)
	}
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return false
	}
	return true
}

// WithMethods sets the methods that are guarded; others pass through. The default is
// POST and PATCH for [Idempotency], and all but GET, HEAD, OPTIONS and TRACE for
// [DuplicateSubmit] and [OneTimeToken].
func WithMethods(methods ...string) Option {
	return newOption("WithMethods", []string{idempotencyName, duplicateSubmitName, oneTimeTokenName}, func(c *config) error {
		if len(methods) == 0 {
			return errors.New("there are no methods, so nothing would be guarded; name at least one")
		}
		c.guardedMethods = nil
		for _, method := range methods {
			method = strings.ToUpper(strings.TrimSpace(method))
			if !fields.IsToken(method) {
				return fmt.Errorf("%q is not a method; give each as its own argument, such as \"POST\", \"PUT\"", method)
			}
			c.guardedMethods = append(c.guardedMethods, method)
		}
		return nil
	})
}

// WithFreeingStatuses sets the statuses that mean that nothing happened, as
// [NotApplied] does. The default is 401, 403 and 429. [Idempotency] and
// [DuplicateSubmit] take it.
func WithFreeingStatuses(statuses ...int) Option {
	return newOption("WithFreeingStatuses", []string{idempotencyName, duplicateSubmitName}, func(c *config) error {
		for _, status := range statuses {
			if status < 300 || status > 599 {
				return fmt.Errorf("%d is not the status of a failure; give statuses from 300 to 599", status)
			}
		}
		c.freeingStatuses = slices.Clone(statuses)
		return nil
	})
}

// WithBodyTimeout sets how long a request body may stay silent while it is read ahead
// of the handler, before the request gets 408. The default is 15 seconds.
// [Idempotency], [DuplicateSubmit] and [OneTimeToken] take it.
func WithBodyTimeout(timeout time.Duration) Option {
	return newOption("WithBodyTimeout", []string{idempotencyName, duplicateSubmitName, oneTimeTokenName}, func(c *config) error {
		if timeout <= 0 {
			return fmt.Errorf("the timeout is %v; give a positive one", timeout)
		}
		c.bodyTimeout = timeout
		return nil
	})
}

// WithExactBodies compares JSON and URL-encoded bodies byte for byte. By default the
// order of their fields, spacing and escapes make no difference. [Idempotency] and
// [DuplicateSubmit] take it.
func WithExactBodies() Option {
	return newOption("WithExactBodies", []string{idempotencyName, duplicateSubmitName}, func(c *config) error {
		c.exactBodies = true
		return nil
	})
}

// WithoutBodyCheck leaves the body unread, for uploads of any size and for handlers
// that answer while the client is still sending. Requests that differ only in their
// bodies then count as the same. By default the whole body is read and compared
// first. [Idempotency] and [DuplicateSubmit] take it.
func WithoutBodyCheck() Option {
	return newOption("WithoutBodyCheck", []string{idempotencyName, duplicateSubmitName}, func(c *config) error {
		c.ignoreBodies = true
		return nil
	})
}

// WithRefusalHandler lets a site answer a refused request with a page of its own. The
// default is application/problem+json. [DuplicateSubmit] and [OneTimeToken] take it.
func WithRefusalHandler(handle func(http.ResponseWriter, *http.Request, Refusal)) Option {
	return newOption("WithRefusalHandler", []string{duplicateSubmitName, oneTimeTokenName}, func(c *config) error {
		if handle == nil {
			return errors.New("the handler is nil; leave the option out")
		}
		c.refusalHandler = handle
		return nil
	})
}

// headerName returns name as net/http spells it.
func headerName(name string) (string, error) {
	name = strings.TrimSpace(name)
	if !fields.IsToken(name) {
		return "", fmt.Errorf("%q is not the name of a header; use letters, digits and hyphens", name)
	}
	return http.CanonicalHeaderKey(name), nil
}
