package httpguard

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
)

// upload is a body that the handler reads from the network. If it breaks off, the
// response may cover only a part of the request, and so cannot answer a retry.
type upload struct {
	io.ReadCloser
	brokeOff atomic.Bool
}

// feeding returns next with its request's body read through u.
func (u *upload) feeding(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Body != nil && r.Body != http.NoBody {
			u.ReadCloser, r.Body = r.Body, u
		}
		next.ServeHTTP(w, r)
	})
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	// These two would end a retry's body in the same place.
	_, overLimit := errors.AsType[*http.MaxBytesError](err)
	closed := errors.Is(err, http.ErrBodyReadAfterClose)
	if err != nil && err != io.EOF && !overLimit && !closed {
		u.brokeOff.Store(true)
	}
	return n, err
}
