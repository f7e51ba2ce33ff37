package idempotency

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/onceward/onceward/tiers"
)

// Keeper runs operations once and keeps their results. It is safe for concurrent
// use, and keepers that share a store act as one, whatever their options.
type Keeper struct {
	config
	store     tiers.Records
	cache     *resultCache // nil unless the store has a cache
	young     *youngLeases // apart, so that its timer keeps no keeper in memory
	deadlines saveDeadlines
	repairs   repairs
	closed    atomic.Bool
	counts    counts
}

// New returns a keeper that holds its records in store.
func New(store tiers.Records, options ...Option) (*Keeper, error) {
	if store == nil {
		return nil, errors.New("idempotency: the store is nil; open a memstore, redisstore or sqlstore")
	}
	c, err := newConfig(options)
	if err != nil {
		return nil, err
	}
	k := &Keeper{config: c, store: store, young: new(youngLeases)}
	k.repairs.store = store
	if k.cache, err = newResultCache(store); err != nil {
		return nil, err
	}
	return k, nil
}

// Do runs work unless the request's key has been used, and otherwise returns the
// first result, or ErrMismatch, ErrInProgress, ErrOutcomeUnknown or ErrNotKept.
//
// Work runs on the caller's goroutine. Its context ends with ctx, when the lease
// is lost (with the cause ErrLeaseLost), and when Do returns. The outcome is saved
// even if ctx has ended.
//
// An error from work is returned, and a panic continues. Both leave the outcome
// unknown, unless the error is marked with [NotApplied]. If work succeeds the
// error is nil, whatever happens to the store: see Result.SaveErr.
func (k *Keeper) Do(ctx context.Context, request Request, work func(ctx context.Context) ([]byte, error)) (Result, error) {
	if work == nil {
		return Result{}, errNoWork
	}
	c, err := k.newCall(request)
	if err != nil {
		return Result{}, err
	}
	var held *lease
	result, taken, err := k.acquire(ctx, &c, func(from vacancy) (existing tiers.Record, taken bool, err error) {
		held, existing, err = k.takeLease(ctx, &c, from)
		return existing, held != nil, err
	})
	if !taken {
		return result, err
	}
	return k.run(ctx, held, work)
}

var errNoWork = fmt.Errorf("%w: the function to run is nil", ErrMalformed)

func (k *Keeper) run(ctx context.Context, held *lease, work func(context.Context) ([]byte, error)) (result Result, err error) {
	k.counts.runs.Add(1)
	// This is what a panic leaves behind.
	end := held.record.ended(Unknown, nil)
	defer func() {
		if saveErr := k.save(ctx, held, end); saveErr != nil {
			result.SaveErr = saveErr
		}
		if result.SaveErr != nil {
			k.counts.saveErrors.Add(1)
			k.warn("idempotency: the outcome of a run was not saved", held.key, result.SaveErr)
		}
	}()

	value, err := work(held.keepAlive(ctx))
	switch unencodable, _ := err.(*encodingError); { //nolint:errorlint // only DoJSON's own, never one that work passes on
	case unencodable != nil:
		end.state = NotKept
		return Result{SaveErr: fmt.Errorf("%w: %w", ErrNotKept, unencodable.cause)}, nil
	case freesKey(err):
		end.state = held.untouched
		return Result{}, useMark(err)
	case err != nil:
		return Result{}, err
	}
	end, tooLarge := held.record.succeeded(value)
	return Result{Value: value, SaveErr: tooLarge}, nil
}

// succeeded returns the record for a result, and an error if it had to leave the
// result out.
func (r record) succeeded(result []byte) (record, error) {
	if len(result) > MaxResultSize {
		return r.ended(NotKept, nil), fmt.Errorf("%w: it is %d bytes and the limit is %d; return a reference to it", ErrNotKept, len(result), MaxResultSize)
	}
	return r.ended(Done, result), nil
}

// save ends a run, and leaves the write to be repaired if the store is away.
func (k *Keeper) save(ctx context.Context, held *lease, end record) error {
	current := held.stop()
	s := held.settlement(end)

	held.saving = saveContext{Context: k.deadlines.next(), caller: ctx}
	ctx = &held.saving
	err := s.apply(ctx, k.store, current)
	if worthRepeating(ctx, err) {
		err = s.apply(ctx, k.store, nil)
	}
	switch {
	case errors.Is(err, ErrUnavailable):
		k.repairs.add(s, maxRepairs)
	case err == nil && end.state == Done:
		k.cache.expect(held.key)
	}
	return err
}

func (k *Keeper) warn(message string, key tiers.Key, err error) {
	k.logger.Warn(message, "key_digest", hex.EncodeToString(key[:]), "error", err)
}

// Close refuses new calls, and spends up to five seconds on writes that an outage
// held up. It reports those that remain: their keys may end as unknown. Runs in
// progress finish as usual, and the store stays open.
func (k *Keeper) Close() error {
	if k.closed.Swap(true) {
		return nil
	}
	return k.repairs.close()
}
