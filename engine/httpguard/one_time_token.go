package httpguard

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/onceward/onceward/engine/token"
)

const maxPurposeLength = 256

var (
	problemTokenMissing = problem{
		status: http.StatusBadRequest, name: "token-missing",
		title: "This request needs a one-time token",
	}
	problemTokenInvalid = problem{
		status: http.StatusForbidden, name: "token-invalid",
		title: "The token is not valid for this request",
	}
	problemTokenExpired = problem{
		status: http.StatusForbidden, name: "token-expired",
		title: "The token has expired",
	}
	problemTokenSpent = problem{
		status: http.StatusConflict, name: "token-spent",
		title: "The token has already been used",
	}
	problemTokenFenced = problem{
		status: http.StatusConflict, name: "token-fenced",
		title:  "The token can no longer be checked",
		detail: "It may have been used. Find out before you send the request with a new token.",
	}
)

// OneTimeToken spends a token before the handler runs, and refuses the request if it
// cannot. The token comes from the One-Time-Token header, or else from the
// one_time_token field of a URL-encoded or multipart form, which the handler still gets
// whole. GET, HEAD, OPTIONS and TRACE pass through, so link previews spend nothing.
//
// The token must have been issued for this purpose, and for the name that subject
// returns, such as the session's user. An error or an empty name gets 401. A spent token
// stays spent, whatever the handler answers.
//
// Put it inside [Idempotency], so that a retry gets its response and not a refusal.
func OneTimeToken(tokens *token.Issuer, purpose string, subject func(*http.Request) (string, error), options ...Option) func(http.Handler) http.Handler {
	c, err := newConfig(forOneTimeToken, options)
	wrap := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !c.guards(r.Method) || c.spendToken(w, r, tokens, purpose, subject) {
				next.ServeHTTP(w, r)
			}
		})
	}
	return c.middleware(wrap, err, c.requireTokenArguments(tokens, purpose, subject))
}

func (c *config) requireTokenArguments(tokens *token.Issuer, purpose string, subject func(*http.Request) (string, error)) error {
	return errors.Join(
		c.require(tokens != nil, "the token issuer is nil; make one with token.New"),
		c.require(purpose != "" && len(purpose) <= maxPurposeLength, `the purpose is empty or over 256 bytes; give a fixed name such as "checkout"`),
		c.require(subject != nil, "the subject function is nil; give one that names the user or session"),
	)
}

// spendToken refuses the request unless it returns true.
func (c *config) spendToken(w http.ResponseWriter, r *http.Request, tokens *token.Issuer, purpose string, subject func(*http.Request) (string, error)) bool {
	holder, ok := c.identifyCaller(w, r, subject)
	if !ok {
		return false
	}
	value := r.Header.Get(c.header)
	if value == "" {
		var err error
		if value, err = c.formValue(w, r, c.tokenField); err != nil {
			c.refuse(w, r, c.bodyProblem(err), err)
			return false
		}
	}
	// No token has spaces or quotes, but templates and header libraries add them.
	if value = strings.Trim(value, " \t\r\n\""); value == "" {
		detail := fmt.Sprintf("Send it in the %s header or the %s field of a form.", c.header, c.tokenField)
		c.refuse(w, r, problemTokenMissing.withDetail(detail), nil)
		return false
	}
	err := tokens.Spend(r.Context(), holder, purpose, value)
	if err != nil {
		c.refuse(w, r, tokenProblem(err), err)
		return false
	}
	c.passed(r, Identity{})
	return true
}

func tokenProblem(err error) problem {
	switch {
	case errors.Is(err, token.ErrReplay):
		return problemTokenSpent
	case errors.Is(err, token.ErrFenced):
		return problemTokenFenced
	case errors.Is(err, token.ErrExpired):
		return problemTokenExpired
	case errors.Is(err, token.ErrInvalid), errors.Is(err, token.ErrRevoked):
		return problemTokenInvalid
	case errors.Is(err, token.ErrMalformed):
		// The subject is over the limit, and the server chose it.
		return problemMisconfigured
	default:
		return problemUnavailable
	}
}

// WithTokenField names the form field from which [OneTimeToken] takes the token. The
// default is one_time_token.
func WithTokenField(name string) Option {
	return newOption("WithTokenField", []*constructor{forOneTimeToken}, func(c *config) error {
		if name == "" {
			return errors.New("the name is empty; give the name of the form's hidden input")
		}
		c.tokenField = name
		return nil
	})
}
