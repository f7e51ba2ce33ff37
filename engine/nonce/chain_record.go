package nonce

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"

	"github.com/onceward/onceward/tiers"
)

const (
	positionVersion = 1
	positionSize    = 1 + 2*len(link{}) + writerSize
	writerSize      = 16
)

// position is how far a client has come along its chain.
type position struct {
	commitment, latest link
}

// encode adds a random name, by which a writer whose reply was lost can tell its
// own write from a rival's with the same link.
func (p position) encode() []byte {
	value := make([]byte, positionSize)
	value[0] = positionVersion
	copy(value[1:], p.commitment[:])
	copy(value[1+len(link{}):], p.latest[:])
	rand.Read(value[positionSize-writerSize:])
	return value
}

// load returns a nil value for a client that has no chain.
func (v *ChainVerifier) load(ctx context.Context, key tiers.Key) (p position, value []byte, err error) {
	stored, found, err := v.store.Get(ctx, key)
	if !found || err != nil {
		return p, nil, err
	}
	value = stored.Value
	if len(value) != positionSize || value[0] != positionVersion {
		return p, nil, fmt.Errorf("nonce: the stored chain is not in format version %d; upgrade this build", positionVersion)
	}
	return position{commitment: link(value[1:]), latest: link(value[1+len(link{}):])}, value, nil
}

// move stores next in place of old, or of no record if old is nil.
func (v *ChainVerifier) move(ctx context.Context, key tiers.Key, old []byte, next position) (moved bool, err error) {
	value := next.encode()
	if old == nil {
		_, moved, err = v.store.Create(ctx, key, value, tiers.MaxTTL)
	} else {
		moved, err = v.store.CompareAndSwap(ctx, key, old, value, tiers.MaxTTL)
	}
	if err != nil && ctx.Err() == nil {
		if _, stored, _ := v.load(ctx, key); bytes.Equal(stored, value) {
			return true, nil
		}
	}
	return moved, err
}
