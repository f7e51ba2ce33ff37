package httpguard_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/onceward/onceward/engine/httpguard"
)

// onceOpen sends r and reads the first bytes of the response, which must be want.
func onceOpen(t *testing.T, server onceServer, r *http.Request, want string) io.ReadCloser {
	t.Helper()
	response, err := server.Client().Do(r)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { response.Body.Close() })
	got := make([]byte, len(want))
	if _, err := io.ReadFull(response.Body, got); err != nil || string(got) != want {
		t.Fatalf("the response began %q, %v", got, err)
	}
	return response.Body
}

func TestFlushedChunkArrivesEarlyAndIsNotReplayedAlone(t *testing.T) {
	onceEachProtocol(t, func(t *testing.T, start func(http.Handler) onceServer) {
		proceed := make(chan struct{})
		server := start(onceInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			onceSay(w, "ab")
			w.(http.Flusher).Flush()
			<-proceed
			onceSay(w, "cd")
		})))
		body := onceOpen(t, server, server.request(t, nil), "ab")
		onceWantProblem(t, server.fetch(t, server.request(t, nil)), 409, "in-progress")
		close(proceed)
		if rest, err := io.ReadAll(body); err != nil || string(rest) != "cd" {
			t.Fatalf("the response ended %q, %v", rest, err)
		}
		onceWantReplay(t, server.fetch(t, server.request(t, nil)), "abcd")
	})
}

func TestClientGoneMidResponse(t *testing.T) {
	long := strings.Repeat("x", 900_000)
	for name, test := range map[string]struct {
		option httpguard.Option
		finish http.HandlerFunc
		replay string
	}{
		"the handler writes on": {onceQuiet, func(w http.ResponseWriter, _ *http.Request) { onceSay(w, "cd") }, "abcd"},
		"the handler would stop at an error": {httpguard.WithoutCancel(), func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.Copy(w, iotest.HalfReader(strings.NewReader(long)))
		}, "ab" + long},
		"the handler gives up": {onceQuiet, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, ""},
		"the handler is not cancelled": {httpguard.WithoutCancel(), func(w http.ResponseWriter, r *http.Request) {
			_, _ = fmt.Fprint(w, r.Context().Err())
		}, "ab<nil>"},
	} {
		t.Run(name, func(t *testing.T) {
			onceEachProtocol(t, func(t *testing.T, start func(http.Handler) onceServer) {
				var runs atomic.Int64
				type outerKey struct{}
				guarded := onceInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					runs.Add(1)
					onceSay(w, "ab")
					w.(http.Flusher).Flush()
					<-r.Context().Value(outerKey{}).(<-chan struct{})
					test.finish(w, r)
				}), test.option)
				server := start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					guarded.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), outerKey{}, r.Context().Done())))
				}))
				onceOpen(t, server, server.request(t, nil), "ab").Close()
				if w := server.settled(t, ""); test.replay == "" {
					onceWantProblem(t, w, 409, "outcome-unknown")
				} else {
					onceWantReplay(t, w, test.replay)
				}
				if runs.Load() != 1 {
					t.Errorf("ran %d times", runs.Load())
				}
			})
		})
	}
}

func TestClientGoneBeforeTheResponse(t *testing.T) {
	for answer, replayed := range map[string]bool{"paid": true, "": false} {
		ctx, leave := context.WithCancel(t.Context())
		handler := onceInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			leave()
			<-r.Context().Done()
			onceSay(w, strings.Split(answer, "")...)
		}))
		onceServe(handler, onceRequest("POST", "/pay", "", "Idempotency-Key", "k").WithContext(ctx))
		if w := oncePost(handler, "k", ""); replayed {
			onceWantReplay(t, w, answer)
		} else {
			// Returning without a word is how handlers give up. It is no 200.
			onceWantProblem(t, w, 409, "outcome-unknown")
		}
	}
}

// onceLostClient fails every write, as a server's writer does once its client has gone.
type onceLostClient struct{ *httptest.ResponseRecorder }

func (onceLostClient) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestLostClientIsHiddenOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := onceInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			for i := 0; i < 3 || r.Header.Get("Idempotency-Key") == "endless"; i++ {
				if _, err := w.Write([]byte("x")); err != nil {
					return
				}
				time.Sleep(100 * time.Millisecond)
			}
		}))
		began := time.Now()
		for _, key := range []string{"short", "endless"} {
			handler.ServeHTTP(onceLostClient{httptest.NewRecorder()}, onceRequest("POST", "/pay", "", "Idempotency-Key", key))
		}
		if took := time.Since(began); took > 3*time.Second {
			t.Errorf("the endless handler wrote for %v", took)
		}
		onceWantReplay(t, oncePost(handler, "short", ""), "xxx")
		onceWantProblem(t, oncePost(handler, "endless", ""), 409, "outcome-unknown")
	})
}

func TestHandlerHearsOfItsOwnWriteDeadline(t *testing.T) {
	onceEachProtocol(t, func(t *testing.T, start func(http.Handler) onceServer) {
		failures := make(chan error, 1)
		server := start(onceInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			control := http.NewResponseController(w)
			err := control.SetWriteDeadline(time.Unix(1, 0))
			for err == nil {
				onceSay(w, "x")
				err = control.Flush()
			}
			failures <- err
		}), httpguard.WithoutCancel()))
		if response, err := server.Client().Do(server.request(t, strings.NewReader("x"))); err == nil {
			response.Body.Close()
		}
		if err := <-failures; errors.Is(err, http.ErrNotSupported) {
			t.Fatal(err)
		}
		onceWantProblem(t, server.settled(t, "x"), 409, "outcome-unknown")
	})
}

func TestBrokenResponsesAreNeverReplayed(t *testing.T) {
	for name, respond := range map[string]http.HandlerFunc{
		"panic": func(w http.ResponseWriter, _ *http.Request) { onceSay(w, "ab"); panic("broken") },
		"abort": func(w http.ResponseWriter, _ *http.Request) {
			onceSay(w, "ab")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		},
		"invalid status": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(42) },
		"short body":     func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "4"); onceSay(w, "ab") },
	} {
		t.Run(name, func(t *testing.T) {
			onceEachProtocol(t, func(t *testing.T, start func(http.Handler) onceServer) {
				server := start(onceInMemory(t, respond))
				response, err := server.Client().Do(server.request(t, strings.NewReader("x")))
				if err == nil {
					defer response.Body.Close()
					_, err = io.ReadAll(response.Body)
				}
				if err == nil {
					t.Error("the first client took the response for whole")
				}
				onceWantProblem(t, server.settled(t, "x"), 409, "outcome-unknown")
			})
		})
	}
}

func TestCopyFromAFailingSourceIsNotReplayed(t *testing.T) {
	handler := onceInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.Copy(w, iotest.TimeoutReader(iotest.OneByteReader(strings.NewReader("abcd"))))
	}))
	onceWantRun(t, oncePost(handler, "k", ""), "a")
	onceWantProblem(t, oncePost(handler, "k", ""), 409, "outcome-unknown")
}

func TestPanicReachesOuterMiddlewareUnchanged(t *testing.T) {
	handler := onceInMemory(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer func() {
		if got := recover(); got != any(http.ErrAbortHandler) {
			t.Errorf("recovered %v", got)
		}
	}()
	oncePost(handler, "k", "")
}

func TestHijackWorksAndIsRefusedOnRetry(t *testing.T) {
	hijack := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			onceSay(w, "plain")
			return
		}
		defer conn.Close()
		onceSay(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 3\r\n\r\nraw")
	})
	// Behind the gzip writer, Hijack is found only by unwrapping.
	for _, encoding := range []string{"identity", "gzip"} {
		onceEachProtocol(t, func(t *testing.T, start func(http.Handler) onceServer) {
			server := start(onceSurroundings["gzip"](onceInMemory(t, hijack)))
			r := server.request(t, nil)
			r.Header.Set("Accept-Encoding", encoding)
			first := server.fetch(t, r)
			if server.http2 {
				onceWantReplay(t, server.settled(t, ""), "plain")
				return
			}
			onceWantRun(t, first, "raw")
			onceWantProblem(t, server.settled(t, ""), 410, "response-not-kept")
		})
	}
}

func onceEchoLines(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	for lines := bufio.NewScanner(r.Body); lines.Scan(); {
		onceSay(w, strings.ToUpper(lines.Text()))
		_ = control.Flush()
	}
}

func TestFullDuplexConversation(t *testing.T) {
	onceEachProtocol(t, func(t *testing.T, start func(http.Handler) onceServer) {
		server := start(onceInMemory(t, http.HandlerFunc(onceEchoLines), httpguard.WithoutBodyCheck()))
		reader, writer := io.Pipe()
		go onceSay(writer, "ping\n")
		body := onceOpen(t, server, server.request(t, reader), "PING")
		onceSay(writer, "pong\n")
		writer.Close()
		if rest, err := io.ReadAll(body); err != nil || string(rest) != "PONG" {
			t.Fatalf("the response ended %q, %v", rest, err)
		}
		onceWantReplay(t, server.settled(t, "ping\npong\n"), "PINGPONG")
	})
}

func TestClientThatWaitsToFinishItsBodyIsRefused(t *testing.T) {
	onceEachProtocol(t, func(t *testing.T, start func(http.Handler) onceServer) {
		keeper := onceKeeper(t, onceStore(t))
		hasty := start(onceGuard(keeper, http.HandlerFunc(onceEchoLines), httpguard.WithBodyTimeout(20*time.Millisecond)))
		reader, writer := io.Pipe()
		defer writer.Close()
		go onceSay(writer, "ping\n")
		onceWantProblem(t, hasty.fetch(t, hasty.request(t, reader)), 408, "request-stalled")

		server := start(onceGuard(keeper, http.HandlerFunc(onceEchoLines)))
		onceWantRun(t, server.settled(t, "ping\npong\n"), "PINGPONG")
		onceWantReplay(t, server.settled(t, "ping\npong\n"), "PINGPONG")
	})
}

func TestRequestTrailersAndExpectContinue(t *testing.T) {
	onceEachProtocol(t, func(t *testing.T, start func(http.Handler) onceServer) {
		server := start(onceInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			onceSay(w, string(body), r.Trailer.Get("Sum"))
		})))
		r := server.request(t, iotest.OneByteReader(strings.NewReader("body ")))
		r.Header.Set("Expect", "100-continue")
		r.Trailer = http.Header{"Sum": {"trailer"}}
		onceWantRun(t, server.fetch(t, r), "body trailer")
	})
}

func TestResponseThatOutlivesTimeoutHandlerIsReplayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := http.TimeoutHandler(onceInMemory(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(5 * time.Second)
			onceSay(w, "pa", "id")
		})), time.Second, "late")
		onceWantRun(t, oncePost(handler, "k", ""), "late")
		time.Sleep(time.Minute)
		onceWantReplay(t, oncePost(handler, "k", ""), "paid")
	})
}
