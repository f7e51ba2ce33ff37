package interop_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stripe/stripe-go/v85"
)

// stripeClient sends everything to the service, and nothing about itself.
func stripeClient(s *lossyService, account string) *stripe.Client {
	return stripe.NewClient(account, stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL:               stripe.String(s.url),
		HTTPClient:        s.client,
		EnableTelemetry:   stripe.Bool(false),
		MaxNetworkRetries: stripe.Int64(2),
		LeveledLogger:     &stripe.LeveledLogger{Level: stripe.LevelNull},
	})))
}

func createIntent(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintf(w, `{"id":"pi_%s","object":"payment_intent","amount":%s}`, rand.Text(), r.PostFormValue("amount"))
}

// intentParams leaves the key to the client if it is empty.
func intentParams(amount int64, key string) *stripe.PaymentIntentCreateParams {
	params := &stripe.PaymentIntentCreateParams{
		Amount:   stripe.Int64(amount),
		Currency: stripe.String("eur"),
		Metadata: map[string]string{"order": "1042", "note": "a & b", "shop": "north"},
	}
	if key != "" {
		params.SetIdempotencyKey(key)
	}
	return params
}

func TestStripeRetriesThroughDroppedResponses(t *testing.T) {
	t.Parallel()
	service := startLossyService(t, createIntent)
	service.drops.Store(2)
	intent, err := stripeClient(service, "account-a").V1PaymentIntents.Create(t.Context(), intentParams(1999, ""))
	if err != nil {
		t.Fatal(err)
	}
	if intent.Amount != 1999 || intent.LastResponse.Header.Get("Idempotent-Replayed") != "true" {
		t.Errorf("amount %d, header %v", intent.Amount, intent.LastResponse.Header)
	}
	service.expect(t, 3, 1)
}

func TestStripeWithChosenKeys(t *testing.T) {
	t.Parallel()
	service := startLossyService(t, createIntent)
	var ids []string
	for _, account := range []string{"account-a", "account-a", "account-b"} {
		intent, err := stripeClient(service, account).V1PaymentIntents.Create(t.Context(), intentParams(10, "order-1"))
		if err != nil {
			t.Fatal(err)
		}
		ids = append(ids, intent.ID)
	}
	if ids[0] != ids[1] || ids[0] == ids[2] {
		t.Errorf("ids %v", ids)
	}
	_, err := stripeClient(service, "account-a").V1PaymentIntents.Create(t.Context(), intentParams(99, "order-1"))
	if err == nil || !strings.Contains(err.Error(), "idempotency-key-reused") {
		t.Errorf("another amount gave %v", err)
	}
	service.expect(t, 6, 2) // stripe-go retries twice any error that is not in its own format
}

func TestStripeWaitsOutARequestInProgress(t *testing.T) {
	t.Parallel()
	running, refused := make(chan struct{}), make(chan struct{})
	service := startLossyService(t, func(w http.ResponseWriter, r *http.Request) {
		close(running)
		<-refused
		createIntent(w, r)
	})
	firstDone := make(chan struct{})
	release := sync.OnceFunc(func() { close(refused) })
	defer release()
	service.afterResponse = func(status int) {
		if status == http.StatusConflict {
			release()
			<-firstDone
		}
	}
	var first *stripe.PaymentIntent
	var firstErr error
	go func() {
		defer close(firstDone)
		first, firstErr = stripeClient(service, "account-a").V1PaymentIntents.Create(t.Context(), intentParams(10, "order-1"))
	}()
	<-running
	second, err := stripeClient(service, "account-a").V1PaymentIntents.Create(t.Context(), intentParams(10, "order-1"))
	release()
	<-firstDone
	if err := errors.Join(firstErr, err); err != nil || first.ID != second.ID {
		t.Fatalf("got %v and %v, %v", first, second, err)
	}
	service.expect(t, 3, 1)
}

func TestStripeGetsTheStoredServerError(t *testing.T) {
	t.Parallel()
	service := startLossyService(t, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"error":{"type":"api_error","message":"the bank timed out"}}`, http.StatusInternalServerError)
	})
	for range 2 {
		_, err := stripeClient(service, "account-a").V1PaymentIntents.Create(t.Context(), intentParams(10, "order-1"))
		if failure, ok := errors.AsType[*stripe.Error](err); !ok || failure.Msg != "the bank timed out" {
			t.Errorf("got %v", err)
		}
	}
	service.expect(t, 2, 1)
}

func TestStripeUploadsAFileOnce(t *testing.T) {
	t.Parallel()
	service := startLossyService(t, func(w http.ResponseWriter, r *http.Request) {
		_, upload, err := r.FormFile("file")
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_, _ = fmt.Fprintf(w, `{"id":"file_1","object":"file","size":%d}`, upload.Size)
	})
	service.drops.Store(1)
	// Each call picks a new boundary.
	for range 2 {
		params := &stripe.FileCreateParams{
			FileReader: strings.NewReader("a receipt"),
			Filename:   stripe.String("receipt.txt"),
			Purpose:    stripe.String("dispute_evidence"),
		}
		params.SetIdempotencyKey("receipt-1")
		if file, err := stripeClient(service, "account-a").V1Files.Create(t.Context(), params); err != nil || file.Size != 9 {
			t.Fatalf("got %v, %v", file, err)
		}
	}
	service.expect(t, 3, 1)
}
