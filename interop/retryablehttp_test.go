package interop_test

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/onceward/onceward/engine/httpguard"
)

func TestRetryableHTTP(t *testing.T) {
	for name, test := range map[string]struct {
		drops          int64
		firstStatus    int
		notApplied     bool
		status         int
		attempts, runs int64
	}{
		"dropped responses":      {drops: 3, firstStatus: 201, status: 201, attempts: 4, runs: 1},
		"a stored 500":           {firstStatus: 500, status: 500, attempts: 5, runs: 1},
		"a 503 with no effect":   {firstStatus: 503, notApplied: true, status: 201, attempts: 2, runs: 2},
		"a 429 that was dropped": {drops: 2, firstStatus: 429, status: 201, attempts: 3, runs: 2},
	} {
		t.Run(name, func(t *testing.T) {
			var ran atomic.Bool
			service := startLossyService(t, func(w http.ResponseWriter, r *http.Request) {
				status := http.StatusCreated
				if !ran.Swap(true) {
					status = test.firstStatus
					if test.notApplied {
						httpguard.NotApplied(r)
					}
				}
				w.WriteHeader(status)
				_, _ = io.Copy(w, r.Body)
			})
			service.drops.Store(test.drops)

			client := retryablehttp.NewClient()
			client.HTTPClient, client.Logger = service.client, nil
			client.RetryMax, client.RetryWaitMin, client.RetryWaitMax = 4, time.Millisecond, time.Millisecond
			client.ErrorHandler = retryablehttp.PassthroughErrorHandler
			request, err := retryablehttp.NewRequestWithContext(t.Context(), http.MethodPost, service.url, []byte("amount=10"))
			if err != nil {
				t.Fatal(err)
			}
			request.Header.Set("Authorization", "account-a")
			request.Header.Set("Idempotency-Key", `"order-1"`)
			response, err := client.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if body, err := io.ReadAll(response.Body); err != nil || string(body) != "amount=10" || response.StatusCode != test.status {
				t.Errorf("got %d %q, %v", response.StatusCode, body, err)
			}
			service.expect(t, test.attempts, test.runs)
		})
	}
}
