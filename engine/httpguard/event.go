package httpguard

import (
	"errors"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/engine/idempotency"
	"github.com/onceward/onceward/engine/signature"
)

// Event tells an observer what Signed, NonceHeaders or Webhook decided about a
// request. It never holds a nonce, a signature or a secret.
type Event struct {
	// Guard is "signed", "nonce_headers" or "webhook".
	Guard string

	Action Action

	// Reason is one of a fixed set, fit for a metric's label: an [engine.Outcome]
	// ("accepted", "replay", "stale" and so on), or "missing", "unknown_key",
	// "bad_signature", "unidentified", "body_too_large", "body_unreadable",
	// "in_progress" or "cancelled".
	Reason string

	// Err explains the reason. It is nil for an accepted request.
	Err error

	// Identity is zero unless the request was authenticated.
	Identity Identity
}

// Action is what became of a request.
type Action string

const (
	// ActionPassed means that the request was accepted and given to the handler.
	ActionPassed Action = "passed"
	// ActionRefused means that the handler did not run.
	ActionRefused Action = "refused"
	// ActionReported means that only WithReportOnly let the request through.
	ActionReported Action = "reported"
	// ActionFailedOpen means that only WithFailOpen let the request through.
	ActionFailedOpen Action = "failed_open"
	// ActionAcknowledged means that a webhook's event was handled before, and the
	// sender got 200 without the handler running.
	ActionAcknowledged Action = "acknowledged"
)

var (
	errNoNonce        = errors.New("httpguard: the request has neither a nonce nor a timestamp header")
	errNoIdentity     = errors.New("httpguard: the caller is not identified")
	errBodyUnreadable = errors.New("httpguard: the request body could not be read")
	errCallerGone     = errors.New("httpguard: the request's context ended before it was checked")
)

// reasons are tried in order, since the earlier ones can wrap any error.
var reasons = []struct {
	err    error
	reason string
}{
	{errCallerGone, "cancelled"},
	{errNoIdentity, "unidentified"},
	{errBodyTooLarge, "body_too_large"},
	{errBodyUnreadable, "body_unreadable"},
	{errNoNonce, "missing"},
	{signature.ErrUnsigned, "missing"},
	{signature.ErrUnknownKey, "unknown_key"},
	{signature.ErrInvalid, "bad_signature"},
	{idempotency.ErrInProgress, "in_progress"},
}

func reasonFor(err error) string {
	if err != nil {
		for _, known := range reasons {
			if errors.Is(err, known.err) {
				return known.reason
			}
		}
	}
	return engine.OutcomeOf(err).String()
}
