package httpguard

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/onceward/onceward/engine/httpguard/internal/fingerprint"
)

var (
	errBodyStalled = errors.New("httpguard: the request body went silent; see WithBodyTimeout and WithoutBodyCheck")
	errBodyGone    = errors.New("httpguard: earlier middleware has read the request body; put it back, or move that middleware inside")

	problemBodyStalled = problem{
		status: http.StatusRequestTimeout, name: "request-stalled",
		title:  "The request body did not arrive",
		detail: "This route reads the whole body before it answers. Send all of it without waiting for the response.",
	}
)

// bodyDigest returns the fingerprint of the request's body, or refuses the request.
func (c *config) bodyDigest(w http.ResponseWriter, r *http.Request) (string, bool) {
	if c.ignoreBodies {
		return "", true
	}
	if fingerprint.Parsed(r) {
		digest, err := fingerprint.Form(r)
		if err != nil {
			c.turnAway(w, r, problemUnavailable, err)
		}
		return digest, err == nil
	}
	body, ok := c.holdBody(w, r)
	switch {
	case !ok:
		return "", false
	case c.exactBodies:
		return fingerprint.Exact(r.Header.Get("Content-Type"), body), true
	default:
		return fingerprint.Body(r.Header.Get("Content-Type"), body), true
	}
}

// holdBody returns the whole body and leaves it for the handler, or refuses the request.
func (c *config) holdBody(w http.ResponseWriter, r *http.Request) ([]byte, bool) {
	stopTimer := timeBody(w, r, c.bodyTimeout)
	body, err := readBody(r, c.maxRequestBytes)
	stopTimer()
	if err == nil && len(body) == 0 && r.ContentLength > 0 {
		// Every body would look the same.
		err = errBodyGone
	}
	if err != nil {
		c.turnAway(w, r, c.readProblem(err), err)
	}
	return body, err == nil
}

func bodyOf(content []byte) io.ReadCloser { return io.NopCloser(bytes.NewReader(content)) }

func (c *config) readProblem(err error) problem {
	switch {
	case errors.Is(err, errBodyStalled):
		return problemBodyStalled
	case errors.Is(err, errBodyGone), errors.Is(err, http.ErrBodyReadAfterClose):
		return problemMisconfigured
	default:
		return bodyProblem(err, c.maxRequestBytes)
	}
}

// timeBody makes a read of r.Body fail after a silence, until stop is called. Otherwise
// a client that waits for the response before it finishes sending would wait for ever.
func timeBody(w http.ResponseWriter, r *http.Request, silence time.Duration) (stop func()) {
	if _, held := r.Body.(*heldBody); held || r.Body == nil || r.Body == http.NoBody {
		return func() {}
	}
	body := &timedBody{ReadCloser: r.Body, w: w, silence: silence}
	r.Body = body
	return func() { body.silence = 0 }
}

type timedBody struct {
	io.ReadCloser
	w       http.ResponseWriter
	silence time.Duration
}

func (b *timedBody) Read(p []byte) (int, error) {
	if b.silence == 0 {
		return b.ReadCloser.Read(p)
	}
	// A deadline set in advance would replace the server's own ReadTimeout.
	interrupted := make(chan bool, 1)
	timer := time.AfterFunc(b.silence, func() {
		interrupted <- http.NewResponseController(b.w).SetReadDeadline(time.Unix(1, 0)) == nil
	})
	n, err := b.ReadCloser.Read(p)
	if !timer.Stop() && <-interrupted {
		return n, errBodyStalled
	}
	return n, err
}
