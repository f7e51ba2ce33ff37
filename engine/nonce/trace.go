package nonce

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	traceVersion = "t1"

	// With every byte escaped, a nonce still fits the engine's default of 256 bytes.
	maxTraceClient = 56
	maxTraceSize   = 256
)

// Trace is what a traceable nonce says about itself. Anyone can write one: the
// checksum catches damage, not forgery.
type Trace struct {
	Client   string
	Time     time.Time // in whole milliseconds
	Sequence uint64    // from 1, for each Tracer

	random [16]byte
}

// Tracer makes nonces that can be read in a log:
//
//	t1.CLIENT.UNIX-MILLISECONDS.SEQUENCE.RANDOM.CHECKSUM
//
// The client is escaped as in a URL's query, the random part is 128 bits from
// crypto/rand, and the checksum is the CRC-32 of the text before its dot. A Tracer
// is safe for concurrent use.
type Tracer struct {
	client   string
	sequence atomic.Uint64
}

// NewTracer returns a tracer for a client whose name is 1 to 56 bytes.
func NewTracer(client string) (*Tracer, error) {
	if client == "" || len(client) > maxTraceClient {
		return nil, fmt.Errorf("%w: the client is %d bytes; give 1 to %d", ErrMalformed, len(client), maxTraceClient)
	}
	return &Tracer{client: client}, nil
}

// Next returns a new nonce.
func (t *Tracer) Next() string {
	trace := Trace{Client: t.client, Time: time.Now(), Sequence: t.sequence.Add(1)}
	rand.Read(trace.random[:])
	return trace.format()
}

func (t Trace) format() string {
	body := fmt.Sprintf("%s.%s.%d.%d.%x", traceVersion, url.QueryEscape(t.Client), t.Time.UnixMilli(), t.Sequence, t.random)
	return fmt.Sprintf("%s.%08x", body, crc32.ChecksumIEEE([]byte(body)))
}

// ParseTrace reads a nonce exactly as a [Tracer] wrote it, or returns ErrMalformed.
func ParseTrace(nonce string) (Trace, error) {
	refuse := func(fault string) (Trace, error) {
		return Trace{}, fmt.Errorf("%w: not a traceable nonce: %s", ErrMalformed, fault)
	}
	if len(nonce) > maxTraceSize {
		return refuse("it is longer than 256 bytes")
	}
	fields := strings.Split(nonce, ".")
	if fields[0] != traceVersion {
		return refuse("it does not begin with the format version " + traceVersion)
	}
	if len(fields) < 6 {
		return refuse("it has fewer than six fields")
	}
	// The client may itself contain dots, so the rest is counted from the right.
	tail := fields[len(fields)-4:]
	client, clientErr := url.QueryUnescape(strings.Join(fields[1:len(fields)-4], "."))
	millis, timeErr := strconv.ParseInt(tail[0], 10, 64)
	sequence, sequenceErr := strconv.ParseUint(tail[1], 10, 64)
	random, randomErr := hex.DecodeString(tail[2])
	switch {
	case clientErr != nil || client == "" || len(client) > maxTraceClient:
		return refuse("the client is not 1 to 56 escaped bytes")
	case timeErr != nil || sequenceErr != nil:
		return refuse("the time or the sequence is not a number")
	case randomErr != nil || len(random) != len(Trace{}.random):
		return refuse("the random part is not 32 hexadecimal digits")
	}
	trace := Trace{Client: client, Time: time.UnixMilli(millis).UTC(), Sequence: sequence, random: [16]byte(random)}
	if trace.format() != nonce {
		return refuse("the checksum or the spelling is wrong")
	}
	return trace, nil
}
