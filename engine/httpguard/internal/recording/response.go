// Package recording copies a handler's response as it goes to the client, keeps
// it in a versioned format, and writes it again for a retry.
//
// Use [New] to record, [Response.Encode] and [Decode] to store, and
// [Response.Replay] to answer.
package recording

import "net/http"

// Kind says whether a response was kept, and if not, why.
type Kind uint8

// The values are stored, so they never change.
const (
	// Whole is a response that can be replayed.
	Whole Kind = 1
	// TooLarge is a response that was over the limit. Only its status is kept.
	TooLarge Kind = 2
	// Hijacked is a response that left HTTP.
	Hijacked Kind = 3
)

// Response holds what a handler did, and not what went on the wire. Replaying it
// repeats those calls, so that the server and the middleware outside can do their
// part afresh: sniff, compress, choose the framing and add their own headers.
type Response struct {
	Kind Kind

	// Interim holds the 1xx responses, in order.
	Interim []Head

	// Head has status zero if the handler never called WriteHeader.
	Head Head

	Body []byte

	// FirstWrite is the length of the first write, from which middleware sniffs.
	FirstWrite int

	// Flushed says that the handler flushed, first after FlushedAt bytes. That
	// decides what the server sniffs and whether it can send trailers.
	Flushed   bool
	FlushedAt int

	Trailers []Change

	// Pattern is the route that a mux inside the recorder chose, if any.
	Pattern string
}

// Head is a status and the changes made to the header before it was written.
type Head struct {
	Status  int
	Changes []Change
}

// Status returns the status that the client is given.
func (r *Response) Status() int {
	if r.Head.Status == 0 {
		return http.StatusOK
	}
	return r.Head.Status
}

// Replay writes a Whole response, with the header marker set to "true".
func (r *Response) Replay(w http.ResponseWriter, marker string) {
	header := w.Header()
	for _, interim := range r.Interim {
		apply(header, interim.Changes)
		w.WriteHeader(interim.Status)
	}
	apply(header, r.Head.Changes)
	header.Set(marker, "true")
	if r.Head.Status != 0 {
		w.WriteHeader(r.Head.Status)
	}

	// A write fails only when the client has gone, and it can ask again.
	written := 0
	writeUpTo := func(end int) {
		if end > written {
			_, _ = w.Write(r.Body[written:end])
			written = end
		}
	}
	if r.Flushed {
		writeUpTo(min(r.FirstWrite, r.FlushedAt))
		writeUpTo(r.FlushedAt)
		_ = http.NewResponseController(w).Flush()
	}
	writeUpTo(r.FirstWrite)
	writeUpTo(len(r.Body))
	if len(r.Trailers) > 0 {
		apply(w.Header(), r.Trailers)
	}
}

func isInterim(status int) bool {
	return status >= 100 && status <= 199 && status != http.StatusSwitchingProtocols
}

func allowsBody(status int) bool {
	return status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified
}
