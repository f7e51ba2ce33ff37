package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"sync/atomic"
)

// network lies between client and service. It can lose a response, and send a request again.
type network struct {
	base     http.RoundTripper
	sent     atomic.Int64
	loseNext atomic.Bool
	last     atomic.Pointer[[]byte]
}

func (n *network) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	captured, err := httputil.DumpRequest(r, true)
	if err != nil {
		return nil, err
	}
	n.last.Store(&captured)
	n.sent.Add(1)
	response, err := n.base.RoundTrip(r)
	if err == nil && n.loseNext.Swap(false) {
		_, _ = io.Copy(io.Discard, response.Body)
		response.Body.Close()
		return nil, errors.New("the connection was reset")
	}
	return response, err
}

// resend sends the last request again as it was, signature and all.
func (n *network) resend(ctx context.Context) (*http.Response, error) {
	wire := bufio.NewReader(bytes.NewReader(*n.last.Load()))
	r, err := http.ReadRequest(wire)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(wire)
	if err != nil {
		return nil, err
	}
	copied, err := http.NewRequestWithContext(ctx, r.Method, "http://"+r.Host+r.RequestURI, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	copied.Header = r.Header
	return n.RoundTrip(copied)
}
