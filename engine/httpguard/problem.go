package httpguard

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// problemTypePrefix begins the "type" of every problem. The rest is the problem's name.
const problemTypePrefix = "urn:onceward:problem:"

// problem is a refusal in the format of RFC 9457.
type problem struct {
	status int
	name   string
	title  string
	detail string

	// retryAfter is sent, rounded up to whole seconds, if it is positive.
	retryAfter time.Duration

	// hidden is the reason, where the answer must not give it away.
	hidden string
}

var (
	problemMisconfigured = problem{
		status: http.StatusInternalServerError, name: "misconfigured",
		title: "The server is misconfigured", detail: "The server's log names the fault.",
	}
	problemUnavailable = problem{
		status: http.StatusServiceUnavailable, name: "unavailable",
		title: "The request cannot be checked at the moment", retryAfter: time.Second,
	}
	problemRateLimited = problem{
		status: http.StatusTooManyRequests, name: "rate-limited",
		title: "Too many requests", retryAfter: time.Second,
	}
)

func (p problem) withDetail(detail string) problem {
	p.detail = detail
	return p
}

func (p problem) withRetryAfter(wait time.Duration) problem {
	p.retryAfter = wait
	return p
}

func (p problem) hiding(reason string) problem {
	p.hidden = reason
	return p
}

// reason is the problem's [Event.Reason].
func (p problem) reason() string {
	if p.hidden != "" {
		return p.hidden
	}
	return strings.ReplaceAll(p.name, "-", "_")
}

func (p problem) setRetryAfter(header http.Header) {
	if p.retryAfter > 0 {
		header.Set("Retry-After", strconv.FormatInt(int64((p.retryAfter-1)/time.Second)+1, 10))
	}
}

func (p problem) write(w http.ResponseWriter) {
	p.setRetryAfter(w.Header())
	// A failed write means that the client has gone, and there is nobody left to tell.
	_ = beginJSON(w, p.status, "application/problem+json").Encode(struct {
		Type   string `json:"type"`
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail,omitempty"`
	}{problemTypePrefix + p.name, p.title, p.status, p.detail})
}

// beginJSON begins a response that no cache may hand to a second client.
func beginJSON(w http.ResponseWriter, status int, contentType string) *json.Encoder {
	header := w.Header()
	header.Del("Content-Length")
	header.Set("Content-Type", contentType)
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	return json.NewEncoder(w)
}
