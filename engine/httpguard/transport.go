package httpguard

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"github.com/onceward/onceward/engine/signature"
)

var errResent = errors.New("httpguard: a connection failed, net/http sent the same signature again, and that copy was refused; " +
	"the first may have run, so retry only under an Idempotency-Key")

// Transport is an http.RoundTripper that signs every attempt afresh. It is safe
// for concurrent use.
//
// It retries only a request that has an Idempotency-Key, and keeps the key: without
// one, a request that was fenced or whose response was lost might run twice. It
// retries after a network error, 429, 502, 503, 504, and 409 with Retry-After, but
// never after a stored response. A redirect to another origin is followed unsigned.
type Transport struct {
	config *config
	signer *signature.Signer
	base   http.RoundTripper
}

// NewTransport returns a transport that signs requests and sends them through base,
// or through http.DefaultTransport if base is nil. It holds each body in memory. It
// takes WithRetries, WithRetryWait, WithMaxRequestBytes and WithLogger.
func NewTransport(signer *signature.Signer, base http.RoundTripper, options ...Option) (*Transport, error) {
	c, err := newConfig(forTransport, options)
	if err := errors.Join(err, c.require(signer != nil, "the signer is nil; make one with signature.NewSigner")); err != nil {
		return nil, err
	}
	if base == nil {
		base = http.DefaultTransport
	}
	return &Transport{config: c, signer: signer, base: base}, nil
}

// RoundTrip signs and sends the request, which it leaves unchanged.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if t == nil || t.signer == nil || r == nil || r.URL == nil {
		if r != nil && r.Body != nil {
			r.Body.Close()
		}
		return nil, errors.New("httpguard: RoundTrip needs a Transport from NewTransport, and a request with a URL")
	}
	if leftOrigin(r) {
		// Signing would let whoever redirects choose a request to be made in our name.
		return t.base.RoundTrip(r)
	}
	body, err := t.takeBody(r)
	if err != nil {
		return nil, err
	}
	header := canonicalHeader(r.Header)
	keyed := strings.Trim(header.Get(keyHeader), " \t\"") != ""

	for retries := 0; ; retries++ {
		attempt, sends := newAttempt(r, header, body)
		if err := t.signer.Sign(attempt, body); err != nil {
			return nil, err
		}
		response, err := t.base.RoundTrip(attempt)
		if err == nil && response.StatusCode == http.StatusUnauthorized && sends.Load() > 1 {
			// To the server the second copy was a replay, which says nothing of the first.
			discardResponse(response)
			response, err = nil, errResent
		}
		if !keyed || retries == t.config.retries {
			return response, err
		}
		wait, worthwhile := t.retryWait(r.Context(), retries, response, err)
		if !worthwhile {
			return response, err
		}
		t.logRetry(r.Context(), wait, response, err)
		discardResponse(response)
		if err := pauseBeforeRetry(r.Context(), wait); err != nil {
			return nil, err
		}
	}
}

// CloseIdleConnections passes the call from http.Client on to the base transport.
func (t *Transport) CloseIdleConnections() {
	if closer, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
}

func (t *Transport) takeBody(r *http.Request) ([]byte, error) {
	if r.Body == nil {
		return nil, nil
	}
	defer r.Body.Close()
	body, err := readAtMost(r.Body, r.ContentLength, t.config.maxRequestBytes)
	if err != nil {
		return nil, fmt.Errorf("httpguard: holding the body to sign it: %w", err)
	}
	if r.ContentLength > 0 && r.ContentLength != int64(len(body)) {
		return nil, fmt.Errorf("httpguard: ContentLength is %d but the body has %d bytes; was it read before?", r.ContentLength, len(body))
	}
	return body, nil
}

// canonicalHeader copies header, respelling names that were put straight into the
// map, which the signer would otherwise not find.
func canonicalHeader(header http.Header) http.Header {
	canonical := make(http.Header, len(header))
	for name, values := range header {
		name = http.CanonicalHeaderKey(name)
		canonical[name] = append(canonical[name], values...)
	}
	return canonical
}

// newAttempt copies r, and counts the times that net/http puts the copy on the wire.
func newAttempt(r *http.Request, header http.Header, body []byte) (*http.Request, *atomic.Int32) {
	sends := new(atomic.Int32)
	attempt := r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		WroteHeaders: func() { sends.Add(1) },
	}))
	attempt.Header = header.Clone()
	attempt.ContentLength = int64(len(body))
	attempt.GetBody = func() (io.ReadCloser, error) {
		if len(body) == 0 {
			return http.NoBody, nil
		}
		return bodyOf(body), nil
	}
	attempt.Body, _ = attempt.GetBody()
	return attempt, sends
}

// leftOrigin reports whether any redirect on the way to r changed scheme or host.
func leftOrigin(r *http.Request) bool {
	for hop := r; hop.Response != nil; hop = hop.Response.Request {
		from := hop.Response.Request
		if from == nil || from.URL.Scheme != r.URL.Scheme || !strings.EqualFold(from.URL.Host, r.URL.Host) {
			return true
		}
	}
	return false
}
