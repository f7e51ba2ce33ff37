package token

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/onceward/onceward/engine/internal/ticket"
	"github.com/onceward/onceward/tiers"
)

const (
	recordVersion = 1
	recordSize    = 1 + 1 + 8 + 8
)

// record proves that a token was issued. Whether it is spent is up to the claim
// under the same key. The dates repeat the token's, for revoking by ID.
type record struct {
	revoked            bool
	issued, validUntil time.Time
}

func (r record) encode() []byte {
	value := append(make([]byte, 0, recordSize), recordVersion, 0)
	if r.revoked {
		value[1] = 1
	}
	value = binary.BigEndian.AppendUint64(value, uint64(r.issued.UnixMicro()))
	return binary.BigEndian.AppendUint64(value, uint64(r.validUntil.UnixMicro()))
}

func decode(value []byte) (record, error) {
	if len(value) != recordSize || value[0] != recordVersion || value[1] > 1 {
		return record{}, fmt.Errorf("token: the stored record is not in format version %d; upgrade this build", recordVersion)
	}
	return record{
		revoked:    value[1] == 1,
		issued:     time.UnixMicro(int64(binary.BigEndian.Uint64(value[2:]))),
		validUntil: time.UnixMicro(int64(binary.BigEndian.Uint64(value[10:]))),
	}, nil
}

// load also returns how long after now the token could be accepted, by the store's
// clock or by this one. A claim kept that long survives a step in either.
func (i *Issuer) load(ctx context.Context, key tiers.Key, now time.Time) (r record, left time.Duration, err error) {
	stored, found, err := i.store.Get(ctx, key)
	if err != nil {
		return r, 0, err
	}
	if !found {
		return r, 0, ErrInvalid
	}
	r, err = decode(stored.Value)
	return r, max(stored.TTL, r.validUntil.Sub(now)), err
}

func keyFor(subject, purpose string, t ticket.Ticket) tiers.Key {
	return tiers.NewKey("onceward/token", subject, purpose, string(t[:]))
}
