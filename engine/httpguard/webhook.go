package httpguard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/engine/httpguard/internal/recording"
	"github.com/onceward/onceward/engine/idempotency"
	"github.com/onceward/onceward/engine/signature"
)

const (
	// webhookScopePrefix keeps event IDs apart from other keys in the same keeper.
	webhookScopePrefix = "onceward/webhook/"

	longestEventRetention = 366 * 24 * time.Hour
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
// It takes [WithEventRetention], and the options that all middleware shares.
func Webhook(keeper *idempotency.Keeper, verifier *signature.WebhookVerifier, sender string, options ...Option) func(http.Handler) http.Handler {
	c, err := newConfig(forWebhook, options)
	return c.middleware(func(next http.Handler) http.Handler {
		return &webhookReceiver{config: c, keeper: keeper, verifier: verifier, sender: sender, next: next}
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
	next     http.Handler
}

func (h *webhookReceiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	delivery, err := h.authenticate(w, r)
	if err != nil {
		h.refuse(w, r, h.replayProblem(err), err)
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
		h.passed(r, sender)
		return nil, h.handle(ctx, w, r)
	})
	switch {
	case result.SaveErr != nil:
		h.logger.ErrorContext(ctx, "httpguard: an event's outcome was not recorded; a redelivery may run it again",
			"sender", h.sender, "error", result.SaveErr)
	case ran:
	case err == nil:
		h.replayed(r, sender)
		w.Header().Set(replayedHeader, "true")
		w.WriteHeader(http.StatusOK)
	case errors.Is(err, idempotency.ErrInProgress):
		h.refuseCaller(w, r, sender, problemInProgress.withRetryAfter(5*time.Second), err)
	default:
		// The delivery is authentic, so whatever went wrong, the sender should try again.
		h.refuseCaller(w, r, sender, problemUnavailable, err)
	}
}

func (h *webhookReceiver) authenticate(w http.ResponseWriter, r *http.Request) (signature.Delivery, error) {
	if len(r.Header["Webhook-Signature"]) == 0 {
		return signature.Delivery{}, signature.ErrUnsigned
	}
	body, err := h.holdBody(w, r)
	if err != nil {
		return signature.Delivery{}, err
	}
	return h.verifier.Verify(r.Header, body)
}

// handle runs the handler, and frees the event unless it succeeded.
func (h *webhookReceiver) handle(ctx context.Context, w http.ResponseWriter, r *http.Request) error {
	recorder, run := recording.New(w, r.Method, recording.Settings{}), new(guardedRun)
	response, _ := run.serve(ctx, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.next.ServeHTTP(w, r)
		if !recorder.Begun() && ctx.Err() != nil {
			// The handler gave up in silence, which net/http would send as 200.
			problemUnavailable.write(w)
		}
	}), recorder, r)
	if run.notApplied.Load() || response.Status()/100 != 2 {
		return idempotency.ErrNotApplied
	}
	return nil
}

// WithEventRetention sets how long [Webhook] remembers a handled event. It must
// outlast the sender's redeliveries. The default is seven days and the most a year.
func WithEventRetention(retention time.Duration) Option {
	return newOption("WithEventRetention", []*constructor{forWebhook}, func(c *config) error {
		if retention < time.Minute || retention > longestEventRetention {
			return fmt.Errorf("the retention is %v; give between a minute and a year", retention)
		}
		c.eventRetention = retention
		return nil
	})
}
