package httpguard_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/engine/httpguard"
	"github.com/onceward/onceward/engine/signature"
)

func transportClient(base http.RoundTripper, options ...httpguard.Option) *http.Client {
	return &http.Client{Transport: must(httpguard.NewTransport(must(signature.NewSigner(signedKey)), base, options...))}
}

// transportPost returns "status body", or the error.
func transportPost(ctx context.Context, client *http.Client, url, key, body string) (string, error) {
	r := must(http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body)))
	if key != "" {
		r.Header["idempotency-key"] = []string{key} // People do write to the map like this.
	}
	response, err := client.Do(r)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if len(r.Header) > 1 {
		return "", fmt.Errorf("the caller's headers were changed to %v", r.Header)
	}
	answer, err := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(answer)), err
}

// transportInProcess delivers requests without a socket, so that synctest can move the clock.
type transportInProcess func(http.ResponseWriter, *http.Request)

func (serve transportInProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	serve(recorder, r)
	response := recorder.Result()
	response.Request = r
	return response, nil
}

func (g *guardRig) signedAndIdempotent() http.Handler {
	idempotent := httpguard.Idempotency(g.keeper, httpguard.Caller, httpguard.WithLogger(slog.New(slog.DiscardHandler)))
	return httpguard.Signed(g.engine, g.verifier, g.reporting()...)(idempotent(g))
}

func TestTransportEndsWithTheStoredResponse(t *testing.T) {
	for _, c := range []struct {
		name, body  string
		http2, warm bool
		key         string
	}{
		{name: "new connection", body: "amount=10", key: "k"},
		{name: "net/http resends", body: "amount=10", warm: true, key: "k"},
		{name: "net/http resends no body", warm: true, key: "k"},
		{name: "HTTP/2", body: "amount=10", http2: true, warm: true, key: "k"},
		{name: "no key", body: "amount=10", warm: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			rig := newGuardRig(t)
			guarded := rig.signedAndIdempotent()
			var lost atomic.Bool
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch {
				case r.URL.Path == "/warm":
				case lost.CompareAndSwap(false, true):
					guarded.ServeHTTP(httptest.NewRecorder(), r)
					panic(http.ErrAbortHandler)
				default:
					guarded.ServeHTTP(w, r)
				}
			}))
			server.EnableHTTP2 = c.http2
			server.StartTLS()
			defer server.Close()
			server.Client().Transport.(*http.Transport).MaxConnsPerHost = 1
			client := transportClient(server.Client().Transport, httpguard.WithRetryWait(time.Millisecond, time.Second))
			if c.warm {
				must(transportPost(t.Context(), client, server.URL+"/warm", "", ""))
			}

			got, err := transportPost(t.Context(), client, server.URL+"/pay", c.key, c.body)
			if c.key == "" && err == nil {
				t.Errorf("got %q, want the network's error", got)
			} else if want := "200 1 acme/till " + c.body; c.key != "" && got != want {
				t.Errorf("got %q, %v; want %q", got, err, want)
			}
			if rig.runs.Load() != 1 {
				t.Errorf("%d runs", rig.runs.Load())
			}
			if resent := rig.engine.Stats().Replay > 0; resent != strings.HasPrefix(c.name, "net/http resends") {
				t.Errorf("a nonce was sent twice: %v", resent)
			}
		})
	}
}

func TestTransportWaitsOutAFenceOnlyWithAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rig := newGuardRig(t, engine.WithStrictFence())
		client := transportClient(transportInProcess(rig.signedAndIdempotent().ServeHTTP), httpguard.WithRetries(100))
		if got, err := transportPost(t.Context(), client, "http://a/pay", "", "x"); !strings.HasPrefix(got, "503") || len(rig.events) != 1 {
			t.Errorf("without a key: %q, %v after %d attempts", got, err, len(rig.events))
		}
		if got, err := transportPost(t.Context(), client, "http://a/pay", "k", "x"); got != "200 1 acme/till x" {
			t.Errorf("with a key: %q, %v", got, err)
		}
	})
}

func TestTransportRetryRules(t *testing.T) {
	for _, c := range []struct {
		status        int
		header, value string
		attempts      int
		atLeast       time.Duration
	}{
		{status: 200, attempts: 1},
		{status: 401, attempts: 1},
		{status: 409, attempts: 1},
		{status: 422, attempts: 1},
		{status: 500, attempts: 1},
		{status: 502, attempts: 6, atLeast: 1550 * time.Millisecond},
		{status: 504, attempts: 6},
		{status: 503, header: "Idempotent-Replayed", value: "true", attempts: 1},
		{status: 503, header: "Retry-After", value: "soon", attempts: 6},
		{status: 409, header: "Retry-After", value: "2", attempts: 6, atLeast: 10 * time.Second},
		{status: 429, header: "Retry-After", value: "Sat, 01 Jan 2000 00:00:09 GMT", attempts: 6, atLeast: 9 * time.Second},
		{status: 429, header: "Retry-After", value: "11", attempts: 1},
		{status: 429, header: "Retry-After", value: "99999999999999999999", attempts: 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			signatures := map[string]bool{}
			client := transportClient(transportInProcess(func(w http.ResponseWriter, r *http.Request) {
				if body, _ := io.ReadAll(r.Body); string(body) != "x" || r.Header.Get("Idempotency-Key") != "k" {
					t.Errorf("an attempt has the body %q and headers %v", body, r.Header)
				}
				signatures[r.Header.Get("Signature-Input")] = true
				w.Header().Set(c.header, c.value)
				w.WriteHeader(c.status)
			}))
			start := time.Now()
			got, err := transportPost(t.Context(), client, "http://a/", "k", "x")
			if got != strconv.Itoa(c.status)+" " || len(signatures) != c.attempts || time.Since(start) < c.atLeast {
				t.Errorf("%+v: got %q, %v after %d signatures and %v", c, got, err, len(signatures), time.Since(start))
			}
		})
	}
}

func TestTransportObeysItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := transportClient(transportInProcess(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "5")
			w.WriteHeader(http.StatusServiceUnavailable)
		}))
		start := time.Now()
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if got, err := transportPost(brief, client, "http://a/", "k", ""); got != "503 " {
			t.Errorf("with too little time to retry: %q, %v", got, err)
		}
		cancelled, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		if _, err := transportPost(cancelled, client, "http://a/", "k", ""); !errors.Is(err, context.Canceled) || time.Since(start) != time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestTransportSignsRedirectsOnlyWithinTheOrigin(t *testing.T) {
	next := map[string]string{"/1": "http://a/2", "/2": "http://b/3", "/3": "http://b/4", "/4": "http://a/5"}
	verifier := newGuardRig(t).verifier
	var verified []string
	client := transportClient(transportInProcess(func(w http.ResponseWriter, r *http.Request) {
		if _, err := verifier.Verify(r, must(io.ReadAll(r.Body))); !errors.Is(err, signature.ErrUnsigned) {
			verified = append(verified, fmt.Sprint(r.URL.Path, err))
		}
		if to, ok := next[r.URL.Path]; ok {
			http.Redirect(w, r, to, http.StatusTemporaryRedirect)
		}
	}))
	got, err := transportPost(t.Context(), client, "http://a/1", "", "x")
	if got != "200 " || fmt.Sprint(verified) != "[/1<nil> /2<nil>]" {
		t.Errorf("got %q, %v; signed %v", got, err, verified)
	}
}

func TestTransportMistakes(t *testing.T) {
	if _, err := httpguard.NewTransport(nil, nil, httpguard.WithRetries(-1), httpguard.WithRetryWait(0, 0), httpguard.WithFailOpen()); err == nil {
		t.Fatal("no error")
	} else if lines := strings.Split(err.Error(), "\n"); len(lines) != 4 {
		t.Errorf("want four faults, got %q", lines)
	}
	client := transportClient(transportInProcess(func(http.ResponseWriter, *http.Request) { t.Error("sent") }), httpguard.WithMaxRequestBytes(1))
	if _, err := transportPost(t.Context(), client, "http://a/", "", "xx"); err == nil || !strings.Contains(err.Error(), "WithMaxRequestBytes") {
		t.Errorf("got %v", err)
	}
}
