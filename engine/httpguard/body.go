package httpguard

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/onceward/onceward/engine/httpguard/internal/fingerprint"
)

// firstReadBytes caps what is allocated on the word of Content-Length alone.
const firstReadBytes = 32 << 10

var (
	// errBodyNotHeld wraps every error from holdBody.
	errBodyNotHeld = errors.New("httpguard: reading the request body")

	errBodyTooLarge = errors.New("it is over the limit; see WithMaxRequestBytes")
	errBodyStalled  = errors.New("it went silent; see WithBodyTimeout")
	errBodyGone     = errors.New("earlier middleware has read it; put it back, or move that middleware inside")

	problemBodyTooLarge = problem{
		status: http.StatusRequestEntityTooLarge, name: "request-too-large",
		title: "The request body is too large",
	}
	problemBodyUnreadable = problem{
		status: http.StatusBadRequest, name: "request-unreadable",
		title: "The request body could not be read",
	}
	problemBodyStalled = problem{
		status: http.StatusRequestTimeout, name: "request-stalled",
		title:  "The request body did not arrive",
		detail: "This route reads the whole body before it answers. Send all of it without waiting for the response.",
	}
)

// holdBody is readBody within the configured limits.
func (c *config) holdBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.ContentLength > c.maxRequestBytes {
		// With its body replaced, net/http would wait to drain the request before answering.
		return nil, fmt.Errorf("%w: %w", errBodyNotHeld, errBodyTooLarge)
	}
	timed := c.timeBody(w, r)
	body, err := readBody(r, c.maxRequestBytes)
	timed.stop()
	if err == nil && len(body) == 0 && (r.ContentLength > 0 || fingerprint.Parsed(r)) {
		// The handler would act on content that was never checked.
		err = errBodyGone
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errBodyNotHeld, err)
	}
	return body, nil
}

// readBody returns the request's body, which the caller must not change, and
// leaves r.Body to be read again from its start. It does so after an error too,
// so that a handler can still be given the request as it came.
func readBody(r *http.Request, limit int64) ([]byte, error) {
	if r.Body == nil || r.Body == http.NoBody {
		return nil, nil
	}
	// Stacked middleware shares one copy.
	if held, ok := r.Body.(*heldBody); ok && held.Len() == len(held.content) && int64(held.Len()) <= limit {
		return held.content, nil
	}

	content, err := readAtMost(r.Body, r.ContentLength, limit)
	if err != nil {
		rest := io.Reader(r.Body)
		if !errors.Is(err, errBodyTooLarge) {
			rest = failingReader{err}
		}
		r.Body = resumedBody{io.MultiReader(bytes.NewReader(content), rest), r.Body}
		return nil, err
	}
	held := &heldBody{content: content, Closer: r.Body}
	held.Reset(content)
	r.Body = held
	return content, nil
}

// readAtMost returns what it has read even when it fails.
func readAtMost(body io.Reader, expected, limit int64) ([]byte, error) {
	if expected <= 0 {
		expected = bytes.MinRead
	}
	// The spare byte lets the read that reports the end fit without growing.
	content := make([]byte, 0, min(expected, firstReadBytes)+1)
	for {
		n, err := body.Read(content[len(content):min(int64(cap(content)), limit+1)])
		content = content[:len(content)+n]
		switch {
		case int64(len(content)) > limit:
			return content, errBodyTooLarge
		case err == io.EOF:
			return content, nil
		case err != nil:
			return content, err
		case len(content) == cap(content):
			content = append(content, 0)[:len(content)]
		}
	}
}

// bodyProblem is the answer to an error in reading a body.
func (c *config) bodyProblem(err error) problem {
	limit := c.maxRequestBytes
	outer, overOuterLimit := errors.AsType[*http.MaxBytesError](err)
	switch {
	case errors.Is(err, errBodyStalled):
		return problemBodyStalled
	case errors.Is(err, errBodyGone), errors.Is(err, http.ErrBodyReadAfterClose):
		return problemMisconfigured
	case overOuterLimit:
		limit = outer.Limit
	case !errors.Is(err, errBodyTooLarge):
		return problemBodyUnreadable
	}
	return problemBodyTooLarge.withDetail(fmt.Sprintf("The limit is %d bytes.", limit))
}

func bodyOf(content []byte) io.ReadCloser { return io.NopCloser(bytes.NewReader(content)) }

// heldBody is a body that has been read to its end and kept.
type heldBody struct {
	bytes.Reader
	io.Closer
	content []byte
}

// resumedBody is a body whose start has been put back.
type resumedBody struct {
	io.Reader
	io.Closer
}

type failingReader struct{ err error }

func (f failingReader) Read([]byte) (int, error) { return 0, f.err }
