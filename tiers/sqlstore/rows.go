package sqlstore

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/onceward/onceward/internal/sqldb"
	"github.com/onceward/onceward/tiers"
)

// rowWriter changes single rows within one transaction, at any isolation level. Each
// step locks the key's row, reads it, and decides here, not by a count of changed rows.
type rowWriter struct {
	store   *Store
	session sqldb.Session
	expired uint64 // rows replaced, to be counted if the transaction commits
}

var errRowVanished = errors.New("a locked row vanished")

// reserve locks the key's row, and reports whether it has stored a new one outright.
// If not, there is a row to read: someone else's, an expired one or a placeholder.
func (w *rowWriter) reserve(ctx context.Context, statement string, arguments ...any) (stored bool, err error) {
	n, err := w.session.Exec(ctx, w.store.sql[statement], arguments...)
	return n == 1 && w.store.db.Dialect != sqldb.MySQL, err
}

// replace overwrites a locked row that is not live.
func (w *rowWriter) replace(ctx context.Context, old lifetime, statement string, arguments ...any) error {
	if old.now == 0 {
		return errRowVanished
	}
	if _, err := w.session.Exec(ctx, w.store.sql[statement], arguments...); err != nil {
		return err
	}
	if old.ranOut() {
		w.expired++
	}
	return nil
}

func (w *rowWriter) claim(ctx context.Context, c wanted) (tiers.Result, error) {
	var stored bool
	err := w.store.db.Join(ctx, w.store.timeout, func() (err error) {
		stored, err = w.reserve(ctx, "reserve_claim", c.key[:], c.ttl)
		return err
	})
	if err == nil && !stored {
		var life lifetime
		if err := w.session.Query(ctx, w.store.sql["read_claim"], sqldb.Into(&life.expiresAt, &life.now), c.key[:]); err != nil {
			return tiers.Result{}, err
		}
		if life.live() {
			return tiers.Result{Outcome: tiers.Taken, TTL: life.left()}, nil
		}
		err = w.replace(ctx, life, "write_claim", c.key[:], c.ttl)
	}
	if err != nil {
		return tiers.Result{}, err
	}
	return tiers.Result{Outcome: tiers.Won}, nil
}

// read returns the zero record unless the row is live.
func (w *rowWriter) read(ctx context.Context, statement string, key tiers.Key) (record tiers.Record, life lifetime, err error) {
	err = w.session.Query(ctx, w.store.sql[statement], sqldb.Into(&life.expiresAt, &life.now, &record.Count, &record.Value), key[:])
	if err != nil {
		return tiers.Record{}, lifetime{}, err
	}
	if !life.live() {
		return tiers.Record{}, life, nil
	}
	record.TTL = max(life.left(), time.Millisecond)
	return record, life, nil
}

func (w *rowWriter) create(ctx context.Context, key tiers.Key, value []byte, ttl time.Duration) (existing tiers.Record, created bool, err error) {
	arguments := recordArguments(key, value, ttl)
	if stored, err := w.reserve(ctx, "reserve_record", arguments...); stored || err != nil {
		return tiers.Record{}, err == nil, err
	}
	existing, life, err := w.read(ctx, "read_record", key)
	if life.live() || err != nil {
		return existing, false, err
	}
	err = w.replace(ctx, life, "write_record", arguments...)
	return tiers.Record{}, err == nil, err
}

func (w *rowWriter) increment(ctx context.Context, key tiers.Key, value []byte, ttl time.Duration) (tiers.Record, error) {
	record, created, err := w.create(ctx, key, value, ttl)
	if created || err != nil {
		return tiers.Record{Value: bytes.Clone(value), Count: 1, TTL: ttl}, err
	}
	record.Count++
	_, err = w.session.Exec(ctx, w.store.sql["increment_record"], key[:])
	return record, err
}

// ifEquals runs a statement if the key's record is live and holds old.
func (w *rowWriter) ifEquals(ctx context.Context, key tiers.Key, old []byte, statement string, arguments ...any) (bool, error) {
	record, life, err := w.read(ctx, "read_record", key)
	if err != nil || !life.live() || !bytes.Equal(record.Value, old) {
		return false, err
	}
	_, err = w.session.Exec(ctx, w.store.sql[statement], arguments...)
	return err == nil, err
}

func recordArguments(key tiers.Key, value []byte, ttl time.Duration) []any {
	if value == nil {
		value = []byte{} // nil would be NULL
	}
	return []any{key[:], milliseconds(ttl), value}
}
