package sqlstore

import (
	"context"
	"time"

	"github.com/onceward/onceward/internal/contract"
	"github.com/onceward/onceward/internal/sqldb"
	"github.com/onceward/onceward/tiers"
)

// Create implements [tiers.Records].
func (s *Store) Create(ctx context.Context, key tiers.Key, value []byte, ttl time.Duration) (existing tiers.Record, created bool, err error) {
	return records(s.runStep).Create(ctx, key, value, ttl)
}

// Get implements [tiers.Records]. It does not wait for open transactions.
func (s *Store) Get(ctx context.Context, key tiers.Key) (record tiers.Record, found bool, err error) {
	return records(s.runStep).Get(ctx, key)
}

// CompareAndSwap implements [tiers.Records].
func (s *Store) CompareAndSwap(ctx context.Context, key tiers.Key, old, value []byte, ttl time.Duration) (swapped bool, err error) {
	return records(s.runStep).CompareAndSwap(ctx, key, old, value, ttl)
}

// CompareAndDelete implements [tiers.Records].
func (s *Store) CompareAndDelete(ctx context.Context, key tiers.Key, old []byte) (deleted bool, err error) {
	return records(s.runStep).CompareAndDelete(ctx, key, old)
}

// Increment implements [tiers.Records].
func (s *Store) Increment(ctx context.Context, key tiers.Key, value []byte, ttl time.Duration) (tiers.Record, error) {
	return records(s.runStep).Increment(ctx, key, value, ttl)
}

// step is the work of one call. It may be run again after a rollback.
type step func(context.Context, *rowWriter) error

// runStep gives a step a transaction of its own.
func (s *Store) runStep(ctx context.Context, key tiers.Key, mode access, work step) error {
	return s.alone(ctx, s.deadline(), key, mode, func(ctx context.Context) error {
		w := &rowWriter{store: s}
		if mode == reading {
			return s.db.Read(ctx, func(session sqldb.Session) error {
				w.session = session
				return work(ctx, w)
			})
		}
		err := s.db.TryWrite(ctx, func(session sqldb.Session) error {
			if err := s.failIfLocked(ctx, session, recordsTable, []tiers.Key{key}); err != nil {
				return err
			}
			w.session = session
			return work(ctx, w)
		})
		if err == nil {
			s.expired.Add(w.expired)
		}
		return err
	})
}

// records is the records contract on top of a way to run steps.
type records func(ctx context.Context, key tiers.Key, mode access, work step) error

func (run records) Create(ctx context.Context, key tiers.Key, value []byte, ttl time.Duration) (existing tiers.Record, created bool, err error) {
	if err := contract.CheckRecord(value, ttl); err != nil {
		return tiers.Record{}, false, err
	}
	err = run(ctx, key, writing, func(ctx context.Context, w *rowWriter) (err error) {
		existing, created, err = w.create(ctx, key, value, ttl)
		return err
	})
	if err != nil {
		return tiers.Record{}, false, err
	}
	return existing, created, nil
}

func (run records) Get(ctx context.Context, key tiers.Key) (record tiers.Record, found bool, err error) {
	var life lifetime
	err = run(ctx, key, reading, func(ctx context.Context, w *rowWriter) (err error) {
		record, life, err = w.read(ctx, "get_record", key)
		return err
	})
	if err != nil {
		return tiers.Record{}, false, err
	}
	return record, life.live(), nil
}

func (run records) CompareAndSwap(ctx context.Context, key tiers.Key, old, value []byte, ttl time.Duration) (swapped bool, err error) {
	if err := contract.CheckRecord(value, ttl); err != nil {
		return false, err
	}
	err = run(ctx, key, writing, func(ctx context.Context, w *rowWriter) (err error) {
		swapped, err = w.ifEquals(ctx, key, old, "write_record", recordArguments(key, value, ttl)...)
		return err
	})
	return swapped && err == nil, err
}

func (run records) CompareAndDelete(ctx context.Context, key tiers.Key, old []byte) (deleted bool, err error) {
	err = run(ctx, key, writing, func(ctx context.Context, w *rowWriter) (err error) {
		deleted, err = w.ifEquals(ctx, key, old, "delete_record", key[:])
		return err
	})
	return deleted && err == nil, err
}

func (run records) Increment(ctx context.Context, key tiers.Key, value []byte, ttl time.Duration) (record tiers.Record, err error) {
	if err := contract.CheckRecord(value, ttl); err != nil {
		return tiers.Record{}, err
	}
	err = run(ctx, key, writing, func(ctx context.Context, w *rowWriter) (err error) {
		record, err = w.increment(ctx, key, value, ttl)
		return err
	})
	if err != nil {
		return tiers.Record{}, err
	}
	return record, nil
}
