package nonce

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
)

// Random returns at least 128 bits from crypto/rand, as capital letters and digits.
func Random() string {
	return rand.Text()
}

// UUID returns a version 4 UUID from crypto/rand. The standard fixes six of its 128
// bits, so 122 are random; use [Random] where a rule demands 128.
func UUID() string {
	return uuid.Must(uuid.NewRandomFromReader(rand.Reader)).String()
}

// lastOrder is the prefix of the latest ordered nonce.
var lastOrder atomic.Uint64

// Ordered returns 48 hexadecimal digits: the Unix time in milliseconds (12), a
// counter (4), and 128 bits from crypto/rand. Within a process each sorts after the
// one before, even if the clock steps back.
func Ordered() string {
	var raw [8 + 16]byte
	binary.BigEndian.PutUint64(raw[:], nextOrder(&lastOrder, time.Now()))
	rand.Read(raw[8:])
	return hex.EncodeToString(raw[:])
}

func nextOrder(last *atomic.Uint64, now time.Time) uint64 {
	for {
		previous := last.Load()
		next := max(previous+1, uint64(max(now.UnixMilli(), 0))<<16)
		if last.CompareAndSwap(previous, next) {
			return next
		}
	}
}
