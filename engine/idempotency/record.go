package idempotency

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/onceward/onceward/tiers"
)

// MaxResultSize is the largest result that can be kept, in bytes.
const MaxResultSize = 4_000_000

// A record is a header, and then the result if there is one.
const (
	recordVersion = 1

	stateAt       = 1
	ownerAt       = stateAt + 1
	renewalsAt    = ownerAt + len(owner{})
	retentionAt   = renewalsAt + 4
	fingerprintAt = retentionAt + 8
	headerSize    = fingerprintAt + len(digest{})
)

// freeFor is how long a freed key keeps a record. Deleting it would let a write
// that is still on its way take the key for a run that will never begin. TCP
// gives up on a packet in about this time.
const freeFor = 15 * time.Minute

// State is where a key stands.
type State uint8

// The values are stored.
const (
	// Free means that the next call will run the operation.
	Free State = iota + 1
	// Running means that a call holds the lease.
	Running
	// Done means that the result is stored.
	Done
	// Unknown means that a run failed or died, and may have taken effect.
	Unknown
	// NotKept means that the operation succeeded and left no result.
	NotKept
)

// String returns "free", "running", "done", "unknown" or "not kept".
func (s State) String() string {
	if s < Free || s > NotKept {
		return fmt.Sprintf("State(%d)", uint8(s))
	}
	return [...]string{Free: "free", Running: "running", Done: "done", Unknown: "unknown", NotKept: "not kept"}[s]
}

type digest [16]byte

// owner names one writer. With the count of renewals it makes every value that a
// key ever holds unique, so a delayed compare-and-swap finds nothing to match.
type owner [16]byte

// newOwner needs uniqueness, not secrecy. The runtime seeds this generator from
// the operating system.
func newOwner() (o owner) {
	binary.BigEndian.PutUint64(o[:8], rand.Uint64())
	binary.BigEndian.PutUint64(o[8:], rand.Uint64())
	return o
}

type record struct {
	state       State
	owner       owner
	renewals    uint32
	retention   time.Duration
	fingerprint digest
	result      []byte
}

func (r record) encode() []byte {
	return r.appendTo(make([]byte, 0, headerSize+len(r.result)))
}

func (r record) appendTo(value []byte) []byte {
	value = append(value, recordVersion, byte(r.state))
	value = append(value, r.owner[:]...)
	value = binary.BigEndian.AppendUint32(value, r.renewals)
	value = binary.BigEndian.AppendUint64(value, uint64(r.retention))
	value = append(value, r.fingerprint[:]...)
	return append(value, r.result...)
}

var errDamaged = errors.New("idempotency: the stored record is damaged; only a Keeper may write its keys")

// decode returns a record whose result shares memory with value.
func decode(value []byte) (record, error) {
	if len(value) > 0 && value[0] != recordVersion {
		return record{}, fmt.Errorf("idempotency: the stored record has format version %d and this build reads %d; upgrade it", value[0], recordVersion)
	}
	if len(value) < headerSize {
		return record{}, errDamaged
	}
	r := record{
		state:       State(value[stateAt]),
		owner:       owner(value[ownerAt:]),
		renewals:    binary.BigEndian.Uint32(value[renewalsAt:]),
		retention:   time.Duration(binary.BigEndian.Uint64(value[retentionAt:])),
		fingerprint: digest(value[fingerprintAt:]),
	}
	if len(value) > headerSize {
		r.result = value[headerSize:]
	}
	if r.state < Free || r.state > NotKept || r.retention <= 0 || r.retention > maxRetention {
		return record{}, errDamaged
	}
	return r, nil
}

// observe decodes a stored record as it stands now. A running record is written
// to last its lease plus its retention, so the store's own clock tells when the
// lease is over and no two machines' clocks are compared.
func observe(stored tiers.Record) (record, error) {
	r, err := decode(stored.Value)
	if r.state == Running && stored.TTL <= r.retention {
		r.state = Unknown
	}
	return r, err
}

// ended returns the record that closes a run.
func (r record) ended(state State, result []byte) record {
	r.state, r.result = state, result
	return r
}

// lifetime is the TTL of a record that is not running.
func (r record) lifetime() time.Duration {
	if r.state == Free {
		return freeFor
	}
	return r.retention
}

// runningFor reports whether value is the running record of o, at any renewal.
func runningFor(value []byte, o owner) bool {
	r, err := decode(value)
	return err == nil && r.state == Running && r.owner == o
}
