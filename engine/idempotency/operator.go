package idempotency

import (
	"context"
	"fmt"
	"time"

	"github.com/onceward/onceward/tiers"
)

// Status describes a key.
type Status struct {
	State State

	// Value is the result, if the state is Done.
	Value []byte

	// TTL is how much longer the key is remembered. It is zero for a free key.
	TTL time.Duration
}

// Inspect reads a key's status from the store, never from a cache.
func (k *Keeper) Inspect(ctx context.Context, scope, key string) (Status, error) {
	_, stored, r, err := k.look(ctx, scope, key)
	if err != nil {
		return Status{}, err
	}
	if r.state == Free {
		return Status{State: Free}, nil
	}
	return Status{State: r.state, Value: r.result, TTL: stored.TTL}, nil
}

// Resolve stores the result of an operation whose outcome is unknown, or corrects
// a stored one, and starts its retention afresh. It returns ErrInProgress for a
// running key and ErrNotFound for a free one.
//
// Other processes may replay a corrected result until Redis's invalidation
// reaches them.
func (k *Keeper) Resolve(ctx context.Context, scope, key string, value []byte) error {
	if len(value) > MaxResultSize {
		return fmt.Errorf("%w: the result is %d bytes; the limit is %d", ErrMalformed, len(value), MaxResultSize)
	}
	return k.overrule(ctx, scope, key, Done, value)
}

// Forget frees a key, so that the next call runs the operation whatever happened
// before. It returns ErrInProgress for a running key, and nil for a free one.
//
// Other processes may replay a forgotten result until Redis's invalidation
// reaches them.
func (k *Keeper) Forget(ctx context.Context, scope, key string) error {
	return k.overrule(ctx, scope, key, Free, nil)
}

func (k *Keeper) overrule(ctx context.Context, scope, name string, state State, result []byte) error {
	key, stored, r, err := k.look(ctx, scope, name)
	switch {
	case err != nil:
		return err
	case r.state == Running:
		return ErrInProgress
	case r.state == Free && state == Free:
		return nil
	case r.state == Free:
		return ErrNotFound
	}
	r.owner = newOwner()
	return k.replace(ctx, key, stored.Value, r.ended(state, result))
}

func (k *Keeper) look(ctx context.Context, scope, name string) (tiers.Key, tiers.Record, record, error) {
	key, err := k.keyFor(scope, name)
	if err != nil {
		return key, tiers.Record{}, record{}, err
	}
	stored, found, err := k.store.Get(ctx, key)
	if !found || err != nil {
		return key, stored, record{state: Free}, err
	}
	r, err := observe(stored)
	return key, stored, r, err
}
