package httpguard_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/onceward/onceward/engine/httpguard"
)

func TestAnUploadThatBreaksOffIsNotReplayed(t *testing.T) {
	for _, end := range []error{io.ErrUnexpectedEOF, io.EOF, &http.MaxBytesError{Limit: 2}} {
		handler := keyGuardInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			for lines := bufio.NewScanner(r.Body); lines.Scan(); {
				say(w, "took "+lines.Text())
			}
		}), httpguard.WithoutBodyCheck())
		first := newRequest("POST", "/pay", "", "Idempotency-Key", "k")
		first.Body = io.NopCloser(io.MultiReader(strings.NewReader("a\n"), iotest.ErrReader(end)))
		serve(handler, first)
		if retry := postKeyed(handler, "k", "a\nb\n"); errors.Is(end, io.ErrUnexpectedEOF) {
			wantProblem(t, retry, 409, "outcome-unknown")
		} else {
			wantReplay(t, retry, "took a")
		}
	}
}

// On HTTP/2 the context ends first, so a handler can stop without a read that fails.
func TestAnUploadLeftOnAnEndedContextIsNotReplayed(t *testing.T) {
	const rows = "a\nb\n"
	for name, c := range map[string]struct {
		declared, taken int64
		unknown         bool
	}{
		"part":                    {4, 2, true},
		"part of a stream":        {-1, 2, true},
		"all that was declared":   {4, 4, false},
		"a stream, up to its end": {-1, 5, false},
		"none":                    {4, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			handler := keyGuardInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				must(io.ReadAll(io.LimitReader(r.Body, c.taken)))
				leave()
				say(w, "imported")
			}), httpguard.WithoutBodyCheck())
			first := newRequest("POST", "/pay", rows, "Idempotency-Key", "k").WithContext(ctx)
			first.ContentLength = c.declared
			serve(handler, first)
			if retry := postKeyed(handler, "k", rows); c.unknown {
				wantProblem(t, retry, 409, "outcome-unknown")
			} else {
				wantReplay(t, retry, "imported")
			}
		})
	}
}

func TestReadingAClosedUploadIsNoBreak(t *testing.T) {
	eachProtocol(t, func(t *testing.T, start func(http.Handler) protocolServer) {
		server := start(keyGuardInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Body.Close()
			if _, err := io.ReadAll(r.Body); err == nil {
				t.Error("the closed body could be read")
			}
			say(w, "paid")
		}), httpguard.WithoutBodyCheck()))
		wantRun(t, server.fetch(t, server.request(t, strings.NewReader("order"))), "paid")
		wantReplay(t, server.settled(t, "order"), "paid")
	})
}

// HTTP/1.1 closes an unread body by itself when the response begins.
func TestReadingAnUploadAfterAFlushIsNoBreak(t *testing.T) {
	eachProtocol(t, func(t *testing.T, start func(http.Handler) protocolServer) {
		server := start(keyGuardInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			say(w, "paid")
			if err := http.NewResponseController(w).Flush(); err != nil {
				t.Error(err)
			}
			if _, err := io.ReadAll(r.Body); r.ProtoMajor == 1 && !errors.Is(err, http.ErrBodyReadAfterClose) {
				t.Errorf("the server left the body open: %v", err)
			}
		}), httpguard.WithoutBodyCheck()))
		wantRun(t, server.fetch(t, server.request(t, strings.NewReader("order"))), "paid")
		wantReplay(t, server.settled(t, "order"), "paid")
	})
}
