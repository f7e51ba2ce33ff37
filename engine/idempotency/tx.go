package idempotency

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/onceward/onceward/internal/sqldb"
	"github.com/onceward/onceward/tiers"
)

// transactor is a store whose records can join a SQL transaction.
type transactor interface {
	InTx(ctx context.Context, run func(tx *sql.Tx, records tiers.Records) error) error
}

// DoTx is [Keeper.Do] for work that only writes to the database of a sqlstore. It
// commits those writes and the result in one transaction, so the effect happens
// exactly once. Work must use tx, and neither commit it nor roll it back. On MySQL
// that rules out statements that commit by themselves, such as CREATE TABLE.
//
// Any error, panic or crash rolls back and frees the key, and so does a result
// over MaxResultSize. After ErrUnavailable the commit may have happened; a retry
// finds out. A concurrent DoTx waits on the database's lock, for as long as its
// context and the database allow, and then gets the result.
func (k *Keeper) DoTx(ctx context.Context, request Request, work func(ctx context.Context, tx *sql.Tx) ([]byte, error)) (Result, error) {
	if work == nil {
		return Result{}, errNoWork
	}
	c, err := k.newCall(request)
	if err != nil {
		return Result{}, err
	}
	store, transacts := k.store.(transactor)
	if !transacts {
		return Result{}, fmt.Errorf("idempotency: DoTx needs a sqlstore, and this keeper has a %T; use Do", k.store)
	}

	var value []byte
	result, taken, err := k.acquire(ctx, &c, func(from vacancy) (existing tiers.Record, taken bool, err error) {
		err = store.InTx(ctx, func(tx *sql.Tx, records tiers.Records) (err error) {
			// This record has to outlast the transaction. Others see it only if the work
			// commits by itself: as running for one lease, and then as unknown.
			running := c.running()
			reservation := running
			reservation.retention = max(c.Retention, maxLease)
			reserved := reservation.encode()
			if existing, taken, err = put(ctx, records, c.key, from.value, reserved, k.lease+reservation.retention); !taken {
				return err
			}
			k.counts.runs.Add(1)
			if value, err = work(ctx, tx); err != nil {
				return useMark(err)
			}
			return saveInTx(ctx, records, c.key, reserved, running.ended(Done, value))
		})
		if !taken && sqldb.Deadlocked(err) {
			// On MySQL, those who wait for a rival deadlock when it rolls back. No work has run.
			return tiers.Record{}, false, nil
		}
		return existing, taken, err
	})
	if taken && err == nil {
		result.Value = value
	}
	return result, err
}

func saveInTx(ctx context.Context, records tiers.Records, key tiers.Key, reserved []byte, done record) error {
	if len(done.result) > MaxResultSize {
		return fmt.Errorf("idempotency: the result is %d bytes and the limit is %d, so the transaction was rolled back; return a reference to it", len(done.result), MaxResultSize)
	}
	saved, err := records.CompareAndSwap(ctx, key, reserved, done.encode(), done.lifetime())
	if err == nil && !saved {
		return errors.New("idempotency: the transaction was rolled back during the work; return every error that tx gives")
	}
	return err
}
