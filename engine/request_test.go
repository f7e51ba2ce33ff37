package engine_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/onceward/onceward/engine"
)

func TestMalformedRequestsNameTheirField(t *testing.T) {
	e, long := newEngine(t), strings.Repeat("s", engine.MaxFieldLength+1)
	for _, c := range []struct {
		field string
		spoil func(*engine.Request)
	}{
		{"Nonce", func(r *engine.Request) { r.Nonce = "" }},
		{"Nonce", func(r *engine.Request) { r.Nonce = long[:15] }},
		{"Nonce", func(r *engine.Request) { r.Nonce = long[:257] }},
		{"Timestamp", func(r *engine.Request) { r.Timestamp = time.Time{} }},
		{"Tenant", func(r *engine.Request) { r.Tenant = long }},
		{"Client", func(r *engine.Request) { r.Client = long }},
		{"Operation", func(r *engine.Request) { r.Operation = long }},
	} {
		r := fresh(1)
		c.spoil(&r)
		err := e.Validate(t.Context(), r)
		mentions(t, err, c.field)
		if !errors.Is(err, engine.ErrMalformed) || strings.Contains(err.Error(), "sss") {
			t.Errorf("%s: got %v, want ErrMalformed without the value", c.field, err)
		}
	}
	for _, size := range []int{16, 256} {
		expect(t, e, engine.Request{Tenant: long[1:], Client: long[1:], Operation: long[1:], Nonce: long[:size], Timestamp: time.Now()}, nil)
	}

	short := newEngine(t, engine.WithNonceLength(1, 2))
	expect(t, short, engine.Request{Nonce: "a", Timestamp: time.Now()}, nil)
	expect(t, short, engine.Request{Nonce: "abc", Timestamp: time.Now()}, engine.ErrMalformed)
}

func TestFieldsNeverRunTogetherOrFold(t *testing.T) {
	const n = "0123456789abcdef"
	requests := []engine.Request{
		{Nonce: n}, {Nonce: strings.ToUpper(n)}, {Nonce: n + " "}, {Nonce: n + "\x00"}, {Nonce: n + "\xff"}, {Nonce: "a" + n},
		{Client: "a:b", Operation: "c", Nonce: n}, {Client: "a", Operation: "b:c", Nonce: n},
		{Tenant: "a", Nonce: n}, {Tenant: "A", Nonce: n}, {Client: "a", Nonce: n}, {Operation: "a", Nonce: n},
	}
	e := newEngine(t)
	for _, want := range []error{nil, engine.ErrReplay} {
		for _, r := range requests {
			r.Timestamp = time.Now()
			expect(t, e, r, want)
		}
	}
}

func TestZeroValuesRefuse(t *testing.T) {
	for _, e := range []*engine.Engine{nil, {}} {
		expect(t, e, fresh(1), engine.ErrUnavailable)
		batch := e.ValidateBatch(t.Context(), []engine.Request{fresh(1)})
		if async := e.ValidateAsync(t.Context(), fresh(1)).Wait(); batch[0] == nil || async == nil {
			t.Errorf("a batch gave %v and an async call %v", batch, async)
		}
		must(t, e.Close())
	}
	if new(engine.Pending).Wait() == nil || engine.Outcome(0) == engine.OutcomeAccepted {
		t.Error("a zero value accepts")
	}
}

func TestAnEndedContextSpendsNothing(t *testing.T) {
	e := newEngine(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := e.Validate(ctx, fresh(1)); !errors.Is(err, engine.ErrUnavailable) || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want ErrUnavailable and context.Canceled", err)
	}
	expect(t, e, fresh(1), nil)
}
