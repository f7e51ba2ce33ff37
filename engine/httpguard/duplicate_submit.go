package httpguard

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/onceward/onceward/engine/dedupe"
	"github.com/onceward/onceward/engine/httpguard/internal/fingerprint"
	"github.com/onceward/onceward/engine/httpguard/internal/recording"
)

var (
	problemDuplicate = problem{
		status: http.StatusConflict, name: "duplicate-submit",
		title: "The same request was made a moment ago",
	}
	problemActionUnknown = problem{
		status: http.StatusBadRequest, name: "action-unknown",
		title: "The request does not say which action it is",
	}
)

// DuplicateSubmit answers 409 to a request that was already made within the guard's
// window, such as a double click. It needs nothing from the client.
//
// Requests are the same if their method, host, path, query, caller and body are. The
// caller is the identity from [Signed] or [NonceHeaders] if there is one, and otherwise
// the client's address with its Authorization header. See [WithCaller],
// [WithTrustedProxies] and [WithAction].
//
// An attempt is taken back if it ends in 401, 403 or 429, or the handler calls
// [NotApplied], unless the guard admits several in a window.
//
// Put it inside [Idempotency], so that a retry gets its response and not a refusal.
func DuplicateSubmit(guard *dedupe.Guard, options ...Option) func(http.Handler) http.Handler {
	c, err := newConfig(forDuplicateSubmit, options)
	return c.middleware(
		func(next http.Handler) http.Handler { return &duplicateHandler{c, guard, next} },
		err,
		c.require(guard != nil, "the guard is nil; make one with dedupe.New"),
	)
}

type duplicateHandler struct {
	*config
	guard *dedupe.Guard
	next  http.Handler
}

func (h *duplicateHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !h.guards(r.Method) {
		h.next.ServeHTTP(w, r)
		return
	}
	caller, ok := h.identifyCaller(w, r, h.caller)
	if !ok {
		return
	}
	action, ok := h.action(w, r)
	if !ok {
		return
	}
	name := fingerprint.Parts(append([]string{caller}, action...)...)
	admitted := admission{guard: h.guard, key: name}
	if admitted.held(r) {
		h.next.ServeHTTP(w, r)
		return
	}

	attempt, err := h.guard.Admit(r.Context(), "onceward/http", name)
	switch {
	case errors.Is(err, dedupe.ErrDuplicate):
		h.refuse(w, r, duplicateProblem(r, attempt), err)
	case err != nil:
		// The store may have counted it, which would make the retry a duplicate of nothing.
		_ = h.guard.Release(r.Context(), attempt)
		h.refuse(w, r, problemUnavailable, err)
	default:
		h.passed(r, Identity{})
		run := &guardedRun{admission: admitted}
		response, _ := run.serve(r.Context(), h.next, recording.New(w, r.Method, recording.Settings{}), r)
		if run.freed(h.config, response) {
			h.release(r, attempt)
		}
	}
}

func (h *duplicateHandler) release(r *http.Request, attempt dedupe.Attempt) {
	if err := h.guard.Release(r.Context(), attempt); err != nil && !errors.Is(err, dedupe.ErrNotOwner) {
		h.logger.WarnContext(r.Context(), "httpguard: an attempt that had no effect still holds its window", "route", r.Pattern, "error", err)
	}
}

func (h *duplicateHandler) caller(r *http.Request) (string, error) {
	if h.submitter != nil {
		return h.submitter(r)
	}
	if verified, err := Caller(r); err == nil {
		return fingerprint.Parts("identity", verified), nil
	}
	return fingerprint.Parts("address", h.proxies.Client(r), r.Header.Get("Authorization")), nil
}

// action returns what the request asks for, or refuses it.
func (h *duplicateHandler) action(w http.ResponseWriter, r *http.Request) ([]string, bool) {
	if h.submitted == nil {
		body, ok := h.bodyDigest(w, r)
		return []string{"request", r.Method, canonicalHost(r.Host), fingerprint.Target(r), body}, ok
	}

	// The function gets a copy, so that the handler still finds the body unread.
	trial := r.WithContext(r.Context())
	if h.ignoreBodies {
		trial.Body = http.NoBody
	} else if !fingerprint.Parsed(r) {
		body, err := h.holdBody(w, r)
		if err != nil {
			h.refuse(w, r, h.bodyProblem(err), err)
			return nil, false
		}
		trial.Body = bodyOf(body)
	}
	parts, err := h.submitted(trial)
	if trial.MultipartForm != nil && r.MultipartForm == nil {
		_ = trial.MultipartForm.RemoveAll()
	}
	if err != nil || len(parts) == 0 {
		h.refuse(w, r, problemActionUnknown, err)
		return nil, false
	}
	return append([]string{"action"}, parts...), true
}

func canonicalHost(host string) string {
	host = strings.TrimSuffix(strings.TrimSuffix(host, ":80"), ":443")
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

func duplicateProblem(r *http.Request, attempt dedupe.Attempt) problem {
	left := (attempt.Remaining + time.Second - 1).Truncate(time.Second)
	p := problemDuplicate.withDetail(fmt.Sprintf("This is attempt %d. It can be made again in %v.", attempt.Count, left))
	// A client with a key retries by itself when told to wait, and so would make the duplicate after all.
	if _, keyed := IdempotencyKeyFrom(r.Context()); keyed || r.Header.Get(keyHeader) != "" {
		return p
	}
	return p.withRetryAfter(left)
}
