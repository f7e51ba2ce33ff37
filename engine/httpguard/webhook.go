package httpguard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/engine/idempotency"
	"github.com/onceward/onceward/engine/signature"
)

// webhookScopePrefix keeps event IDs apart from other keys in the same keeper.
const webhookScopePrefix = "onceward/webhook/"

var (
	errEventHandled = fmt.Errorf("%w: the event was handled before", engine.ErrReplay)

	problemEventInProgress = problem{
		status: http.StatusConflict, name: "in-progress",
		title: "The event is being handled", retryAfter: 5 * time.Second,
	}
)

// Webhook returns middleware that receives Standard Webhooks from one sender, and
// lets the handler succeed once for each webhook-id. Sender is a fixed name, such
// as "billing", that keeps one sender's IDs apart from another's.
//
// A 2xx from the handler marks the event as handled, and redeliveries then get 200
// without it running. After any other status, a panic or a crash, the next delivery
// runs it again. A delivery that overlaps a run gets 409, a bad one 401, and any
// during an outage 503. The handler's context outlives the sender's connection, so
// that a sender's timeout does not stop the work half way.
//
// It takes WithEventRetention, WithObserver, WithMaxRequestBytes and WithLogger.
func Webhook(keeper *idempotency.Keeper, verifier *signature.WebhookVerifier, sender string, options ...Option) func(http.Handler) http.Handler {
	c, err := newConfig(webhookName, options)
	reporter := c.newEventReporter("webhook")
	return c.middleware(func(next http.Handler) http.Handler {
		return &webhookReceiver{config: c, keeper: keeper, verifier: verifier, sender: sender, reporter: reporter, next: next}
	},
		err,
		c.require(keeper != nil, "the keeper is nil; make one with idempotency.New"),
		c.require(verifier != nil, "the verifier is nil; make one with signature.NewWebhookVerifier"),
		c.require(sender != "" && len(sender) <= engine.MaxFieldLength, `the sender's name is empty or too long; give one such as "billing"`),
	)
}

type webhookReceiver struct {
	*config
	keeper   *idempotency.Keeper
	verifier *signature.WebhookVerifier
	sender   string
	reporter *eventReporter
	next     http.Handler
}

func (h *webhookReceiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	delivery, err := h.authenticate(r)
	if err != nil {
		h.reporter.report(r, ActionRefused, Identity{}, err)
		h.writeRefusal(w, r, "Webhook", err)
		return
	}
	sender := Identity{Client: h.sender}

	ctx := context.WithoutCancel(r.Context())
	if deadline, ok := r.Context().Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	// There is no fingerprint: the ID alone names the event, and a sender may render it anew.
	event := idempotency.Request{Scope: webhookScopePrefix + h.sender, Key: delivery.ID, Retention: h.eventRetention, Rerun: true}
	ran := false
	result, err := h.keeper.Do(ctx, event, func(ctx context.Context) ([]byte, error) {
		ran = true
		h.reporter.report(r, ActionPassed, sender, nil)
		return nil, h.handle(w, r.WithContext(ctx))
	})
	switch {
	case result.SaveErr != nil:
		h.logger.ErrorContext(ctx, "httpguard: an event's outcome was not recorded; a redelivery may run it again",
			"sender", h.sender, "error", result.SaveErr)
	case ran:
	case err == nil:
		h.reporter.report(r, ActionAcknowledged, sender, errEventHandled)
		w.Header().Set("Idempotent-Replayed", "true")
		w.WriteHeader(http.StatusOK)
	case errors.Is(err, idempotency.ErrInProgress):
		h.reporter.report(r, ActionRefused, sender, err)
		problemEventInProgress.write(w)
	default:
		// The delivery is authentic, so whatever went wrong, the sender should try again.
		h.reporter.report(r, ActionRefused, sender, err)
		problemUnavailable.write(w)
	}
}

func (h *webhookReceiver) authenticate(r *http.Request) (signature.Delivery, error) {
	if len(r.Header["Webhook-Signature"]) == 0 {
		return signature.Delivery{}, signature.ErrUnsigned
	}
	body, err := h.readSignedBody(r)
	if err != nil {
		return signature.Delivery{}, err
	}
	return h.verifier.Verify(r.Header, body)
}

// handle runs the handler, and frees the event unless it succeeded.
func (h *webhookReceiver) handle(w http.ResponseWriter, r *http.Request) error {
	watched := &statusWatcher{ResponseWriter: w}
	h.next.ServeHTTP(watched, r)
	if watched.status == 0 && r.Context().Err() != nil {
		// The handler gave up in silence, which net/http would send as 200.
		problemUnavailable.write(watched)
	}
	if cmp.Or(watched.status, http.StatusOK)/100 != 2 {
		return idempotency.ErrNotApplied
	}
	return nil
}

// statusWatcher notes the final status of a response.
type statusWatcher struct {
	http.ResponseWriter
	status int
}

func (s *statusWatcher) WriteHeader(status int) {
	if s.status == 0 && status >= http.StatusOK {
		s.status = status
	}
	s.ResponseWriter.WriteHeader(status)
}

func (s *statusWatcher) Write(data []byte) (int, error) {
	s.status = cmp.Or(s.status, http.StatusOK)
	return s.ResponseWriter.Write(data)
}

func (s *statusWatcher) FlushError() error {
	s.status = cmp.Or(s.status, http.StatusOK)
	return http.NewResponseController(s.ResponseWriter).Flush()
}

func (s *statusWatcher) Flush() { _ = s.FlushError() }

func (s *statusWatcher) Unwrap() http.ResponseWriter { return s.ResponseWriter }
