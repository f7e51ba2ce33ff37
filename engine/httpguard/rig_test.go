package httpguard_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/engine/httpguard"
	"github.com/onceward/onceward/engine/idempotency"
	"github.com/onceward/onceward/engine/signature"
	"github.com/onceward/onceward/tiers"
	"github.com/onceward/onceward/tiers/memstore"
)

var (
	signedKey    = signature.Key{ID: "new", Tenant: "acme", Client: "till", Secret: bytes.Repeat([]byte("n"), 32)}
	signedOldKey = signature.Key{ID: "old", Tenant: "acme", Client: "till", Secret: bytes.Repeat([]byte("o"), 32)}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// switchedStore is the memory store, with an outage that can be switched on.
type switchedStore struct {
	tiers.Store
	down atomic.Bool
}

var errOutage = errors.Join(tiers.ErrUnavailable, errors.New("injected outage"))

func (s *switchedStore) Claim(ctx context.Context, claim tiers.Claim) (tiers.Result, error) {
	if s.down.Load() {
		return tiers.Result{}, errors.Join(errOutage, ctx.Err())
	}
	return s.Store.Claim(ctx, claim)
}

func (s *switchedStore) Create(ctx context.Context, key tiers.Key, value []byte, ttl time.Duration) (tiers.Record, bool, error) {
	if s.down.Load() {
		return tiers.Record{}, false, errOutage
	}
	return s.Store.Create(ctx, key, value, ttl)
}

// guardRig is a handler, the parts that guard it, and what they report.
type guardRig struct {
	store    *switchedStore
	engine   *engine.Engine
	keeper   *idempotency.Keeper
	verifier *signature.Verifier
	runs     atomic.Int64

	mu     sync.Mutex
	events []httpguard.Event
	log    strings.Builder
}

func newGuardRig(t *testing.T, options ...engine.Option) *guardRig {
	memory := must(memstore.New())
	rig := &guardRig{store: &switchedStore{Store: memory}}
	rig.engine = must(engine.New(append(options, engine.WithStore(rig.store), engine.WithLogger(slog.New(slog.DiscardHandler)))...))
	rig.keeper = must(idempotency.New(rig.store))
	rig.verifier = must(signature.NewVerifier(must(signature.NewKeyring(signedKey, signedOldKey))))
	t.Cleanup(func() {
		if err := errors.Join(rig.engine.Close(), rig.keeper.Close(), memory.Close()); err != nil {
			t.Error(err)
		}
	})
	return rig
}

// ServeHTTP answers with the number of the run, the caller and the body.
func (g *guardRig) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	identity, _ := httpguard.IdentityFrom(r.Context())
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%d %s/%s %s", g.runs.Add(1), identity.Tenant, identity.Client, body)
}

func (g *guardRig) Write(line []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.log.Write(line)
}

func (g *guardRig) reporting(options ...httpguard.Option) []httpguard.Option {
	return append(options, httpguard.WithLogger(slog.New(slog.NewTextHandler(g, nil))), httpguard.WithObserver(func(event httpguard.Event) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.events = append(g.events, event)
	}))
}

func (g *guardRig) signed(options ...httpguard.Option) http.Handler {
	return httpguard.Signed(g.engine, g.verifier, g.reporting(options...)...)(g)
}

// expect serves a request, and checks its status and its one event, as "action reason".
func (g *guardRig) expect(t *testing.T, handler http.Handler, r *http.Request, status int, event string) *httptest.ResponseRecorder {
	t.Helper()
	before := len(g.events)
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, r)
	got := g.events[before:]
	if response.Code != status || len(got) != 1 || string(got[0].Action)+" "+got[0].Reason != event {
		t.Errorf("got %d and %+v, want %d and %s", response.Code, got, status, event)
	}
	return response
}

// signedPost returns a function that makes identical copies of one signed request.
func signedPost(t *testing.T, key signature.Key, body string, options ...signature.Option) func() *http.Request {
	t.Helper()
	const url = "http://api.example.com/pay"
	original := httptest.NewRequest(http.MethodPost, url, nil)
	original.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if err := must(signature.NewSigner(key, options...)).Sign(original, []byte(body)); err != nil {
		t.Fatal(err)
	}
	return func() *http.Request {
		r := httptest.NewRequest(http.MethodPost, url, strings.NewReader(body))
		r.Header = original.Header.Clone()
		return r
	}
}

func signedAt(offset time.Duration) signature.Option {
	return signature.WithClock(func() time.Time { return time.Now().Add(offset) })
}

func signedWithNonce(nonce string) signature.Option {
	return signature.WithNonceSource(func(context.Context) (string, error) { return nonce, nil })
}
