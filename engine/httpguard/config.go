package httpguard

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/onceward/onceward/engine/httpguard/internal/fields"
)

// constructor is an exported function that takes options.
type constructor struct {
	name string

	// guard is its [Event.Guard].
	guard string

	// header is the default for WithHeader.
	header string

	// challenge is the WWW-Authenticate header of its 401, where the scheme is its own.
	challenge string
}

var (
	forSigned          = &constructor{name: "Signed", guard: "signed", challenge: "Signature"}
	forNonceHeaders    = &constructor{name: "NonceHeaders", guard: "nonce_headers", header: "X-Nonce", challenge: "Nonce"}
	forWebhook         = &constructor{name: "Webhook", guard: "webhook", challenge: "Webhook"}
	forIdempotency     = &constructor{name: "Idempotency", guard: "idempotency", header: keyHeader}
	forDuplicateSubmit = &constructor{name: "DuplicateSubmit", guard: "duplicate_submit"}
	forOneTimeToken    = &constructor{name: "OneTimeToken", guard: "one_time_token", header: "One-Time-Token"}
	forIssueToken      = &constructor{name: "IssueToken", guard: "issue_token"}
	forIssueNonces     = &constructor{name: "IssueNonces", guard: "issue_nonces"}
	forTransport       = &constructor{name: "NewTransport"}

	bodyReaders = []*constructor{forSigned, forWebhook, forIdempotency, forDuplicateSubmit, forOneTimeToken}
	handlers    = slices.Concat(bodyReaders, []*constructor{forNonceHeaders, forIssueToken, forIssueNonces})
)

// config is everything that options set. Each constructor reads its own part.
type config struct {
	constructor *constructor
	reporter

	refusalHandler  func(http.ResponseWriter, *http.Request, Refusal)
	header          string
	maxRequestBytes int64
	bodyTimeout     time.Duration

	// methods is nil for every method that is not safe.
	methods                   []string
	freeingStatuses           []int
	exactBodies, ignoreBodies bool

	operation, timestampHeader string
	reportOnly, failOpen       bool

	eventRetention time.Duration

	maxResponseBytes                  int
	keyRequired, storeCookies, detach bool

	submitter func(*http.Request) (string, error)
	submitted func(*http.Request) ([]string, error)
	proxies   fields.Proxies

	tokenField               string
	usualBatch, largestBatch int

	retries                          int
	firstRetryWait, longestRetryWait time.Duration
}

// newConfig applies options over the defaults. The config is usable for
// reporting even when there is an error.
func newConfig(made *constructor, options []Option) (*config, error) {
	c := &config{
		constructor:      made,
		reporter:         reporter{guard: made.guard, logger: slog.Default()},
		header:           made.header,
		maxRequestBytes:  1 << 20,
		bodyTimeout:      15 * time.Second,
		freeingStatuses:  []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusTooManyRequests},
		timestampHeader:  "X-Timestamp",
		eventRetention:   7 * 24 * time.Hour,
		maxResponseBytes: 1 << 20,
		proxies:          fields.Proxies{Header: "X-Forwarded-For"},
		tokenField:       "one_time_token",
		usualBatch:       10,
		largestBatch:     100,
		retries:          5,
		firstRetryWait:   100 * time.Millisecond,
		longestRetryWait: 10 * time.Second,
	}
	var faults []error
	for i, option := range options {
		if option == nil {
			faults = append(faults, fmt.Errorf("httpguard: %s: option %d is nil; leave it out", made.name, i+1))
			continue
		}
		faults = append(faults, option(c))
	}
	return c, errors.Join(faults...)
}

// newOption makes the option called name, which only the listed constructors take.
// The error from apply reads "fault; cure".
func newOption(name string, takers []*constructor, apply func(*config) error) Option {
	return func(c *config) error {
		if !slices.Contains(takers, c.constructor) {
			var names []string
			for _, taker := range takers {
				names = append(names, taker.name)
			}
			return fmt.Errorf("httpguard: %s: %s does not use this option; give it to %s",
				name, c.constructor.name, strings.Join(names, " or "))
		}
		if err := apply(c); err != nil {
			return fmt.Errorf("httpguard: %s: %w", name, err)
		}
		return nil
	}
}

// require returns an error that names the fault unless ok holds.
func (c *config) require(ok bool, fault string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("httpguard: %s: %s", c.constructor.name, fault)
}
