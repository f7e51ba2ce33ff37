package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"time"

	"github.com/gofiber/fiber/v3"
	fiberidempotency "github.com/gofiber/fiber/v3/middleware/idempotency"
	"github.com/valyala/fasthttp"

	"github.com/onceward/onceward/engine/httpguard"
	"github.com/onceward/onceward/engine/idempotency"
	"github.com/onceward/onceward/engine/nonce"
	"github.com/onceward/onceward/tiers/memstore"
)

func init() {
	register("fiber", "time that idempotency middleware adds to a request, beside Fiber's", compareFiber)
}

const (
	paymentRequest  = `{"amount":1999,"currency":"eur","customer":"cus_4f9a2c","description":"Order 1042"}`
	paymentResponse = `{"id":"pay_8c1d7e","amount":1999,"currency":"eur","status":"succeeded"}`

	addedFirst  = "first: added ns"
	addedRepeat = "repeat: added ns"
	addedAllocs = "first: added allocations"
)

// paymentRoute serves one request in process, and reports whether the answer was right.
type paymentRoute func(key string) bool

// compareFiber calls each stack's handler directly, since net/http and fasthttp differ
// by more than the middleware costs, and subtracts the same stack's bare handler.
func compareFiber(ctx context.Context, b *bench) error {
	keys := make([]string, b.size(50_000))
	for i := range keys {
		keys[i] = nonce.UUID()
	}
	onceward := func(options ...httpguard.Option) func(context.Context) (figures, error) {
		return func(context.Context) (figures, error) {
			store, err := memstore.New()
			if err != nil {
				return nil, err
			}
			defer store.Close()
			keeper, err := idempotency.New(store)
			if err != nil {
				return nil, err
			}
			defer keeper.Close()
			guard := httpguard.Idempotency(keeper, func(*http.Request) (string, error) { return "account", nil }, options...)
			var runs int
			return addedTime(keys, &runs, netHTTPRoute(&runs, func(next http.Handler) http.Handler { return next }), netHTTPRoute(&runs, guard))
		}
	}
	const ours, unchecked, theirs = "Onceward", "Onceward, WithoutBodyCheck", "Fiber (never compares requests)"
	results, err := b.compare(ctx, "Idempotency middleware on memory stores, one caller, JSON body",
		contender{ours, onceward()},
		contender{unchecked, onceward(httpguard.WithoutBodyCheck())},
		contender{theirs, func(context.Context) (figures, error) {
			guard := fiberidempotency.New(fiberidempotency.Config{
				KeyHeader: "Idempotency-Key",
				KeyScope:  func(fiber.Ctx) string { return "account" },
				// Its default store cannot be closed, so let it empty itself.
				Lifetime: time.Minute,
			})
			var runs int
			return addedTime(keys, &runs, fiberRoute(&runs), fiberRoute(&runs, guard))
		}},
	)
	if err != nil {
		return err
	}
	for _, name := range []string{ours, unchecked} {
		results.ratio(addedFirst, name, theirs, goal{})
		results.ratio(addedRepeat, name, theirs, goal{})
	}
	return nil
}

// addedTime sends every key through bare once, and through guarded twice.
func addedTime(keys []string, runs *int, bare, guarded paymentRoute) (figures, error) {
	var nanoseconds, allocations [3]float64
	for pass, route := range []paymentRoute{bare, guarded, guarded} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		began := time.Now()
		for _, key := range keys {
			if !route(key) {
				return nil, fmt.Errorf("pass %d got a wrong response", pass+1)
			}
		}
		nanoseconds[pass] = float64(time.Since(began)) / float64(len(keys))
		runtime.ReadMemStats(&after)
		allocations[pass] = float64(after.Mallocs-before.Mallocs) / float64(len(keys))
	}
	if *runs != 2*len(keys) {
		return nil, fmt.Errorf("the guarded handler ran %d times for %d keys", *runs-len(keys), len(keys))
	}
	return figures{
		addedFirst:  nanoseconds[1] - nanoseconds[0],
		addedRepeat: nanoseconds[2] - nanoseconds[0],
		addedAllocs: allocations[1] - allocations[0],
	}, nil
}

// reusedWriter keeps its memory between requests, as fasthttp's response does.
type reusedWriter struct {
	header http.Header
	status int
	body   []byte
}

func (w *reusedWriter) Header() http.Header    { return w.header }
func (w *reusedWriter) WriteHeader(status int) { w.status = status }
func (w *reusedWriter) Write(p []byte) (int, error) {
	w.body = append(w.body, p...)
	return len(p), nil
}

func netHTTPRoute(runs *int, guard func(http.Handler) http.Handler) paymentRoute {
	response := []byte(paymentResponse)
	handler := guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		*runs++
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		_, _ = w.Write(response)
	}))
	content := strings.NewReader(paymentRequest)
	body := io.NopCloser(content)
	r := httptest.NewRequest(http.MethodPost, "/payments", content)
	r.Header.Set("Content-Type", "application/json")
	w := &reusedWriter{header: http.Header{}}
	return func(key string) bool {
		content.Reset(paymentRequest)
		r.Body = body
		r.Header.Set("Idempotency-Key", key)
		clear(w.header)
		w.status, w.body = 0, w.body[:0]
		handler.ServeHTTP(w, r)
		return w.status == http.StatusCreated && string(w.body) == paymentResponse
	}
}

func fiberRoute(runs *int, guards ...fiber.Handler) paymentRoute {
	app := fiber.New()
	for _, guard := range guards {
		app.Use(guard)
	}
	response := []byte(paymentResponse)
	app.Post("/payments", func(c fiber.Ctx) error {
		*runs++
		c.Set("Content-Type", "application/json")
		return c.Status(http.StatusCreated).Send(response)
	})
	handler := app.Handler()
	var call fasthttp.RequestCtx
	call.Request.Header.SetMethod(http.MethodPost)
	call.Request.Header.SetContentType("application/json")
	call.Request.SetRequestURI("/payments")
	call.Request.SetBodyString(paymentRequest)
	return func(key string) bool {
		call.Request.Header.Set("Idempotency-Key", key)
		call.Response.Reset()
		call.ResetUserValues()
		handler(&call)
		return call.Response.StatusCode() == http.StatusCreated && string(call.Response.Body()) == paymentResponse
	}
}
