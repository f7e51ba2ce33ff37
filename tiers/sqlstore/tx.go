package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/onceward/onceward/internal/contract"
	"github.com/onceward/onceward/internal/sqldb"
	"github.com/onceward/onceward/tiers"
)

// NoExpiry is the TTL with which [Store.ClaimTx] keeps a key for good.
const NoExpiry time.Duration = math.MaxInt64

// ErrCommitUnknown means that [Store.InTx] cannot tell whether its transaction
// committed, usually because the reply to COMMIT was lost. It matches
// [ErrUnavailable] too.
var ErrCommitUnknown = sqldb.ErrCommitUnknown

// ClaimTx claims a key inside tx, which must be on the store's database, so that the
// claim commits or rolls back with the caller's own writes. Won holds only once tx has
// committed. The TTL may be [NoExpiry]. Any other may count from the call, so make it
// far longer than a transaction and its waits. Keys are shared with [Store.Claim].
//
// If another open transaction holds the key, ClaimTx waits for it to end, for as long
// as ctx and the database allow. Taken leaves tx usable. After an error, roll tx back.
func (s *Store) ClaimTx(ctx context.Context, tx *sql.Tx, claim tiers.Claim) (tiers.Result, error) {
	if tx == nil {
		return tiers.Result{}, errors.New("sqlstore: ClaimTx: the transaction is nil; begin one, or use Claim")
	}
	var badTTL error
	if claim.TTL != NoExpiry {
		badTTL = contract.CheckTTL(claim.TTL)
	}
	if result, err := s.screen(ctx, claim, badTTL); result.Outcome != 0 || err != nil {
		return result, err
	}
	w := rowWriter{store: s, session: sqldb.Within(tx)}
	result, err := w.claim(ctx, want(claim))
	s.expired.Add(w.expired)
	return result, sqldb.Unreachable(ctx, err)
}

// InTx calls fn once, with a transaction and with records that belong to it, and
// commits both if fn returns nil. The transaction has the database's default isolation
// level. fn must return the errors of its statements, and must not end tx itself.
//
// InTx returns nil if the transaction committed, and [ErrCommitUnknown] if it may
// have. After any other error it did not: that is fn's own error, unchanged, or one
// that matches [ErrUnavailable]. A panic or the end of ctx also rolls back, and so
// does any unavailable call on records, whatever fn returns.
//
// A write to a record that another open transaction holds waits for it to end, for as
// long as the call's context and the database allow. On SQLite the transaction holds
// the only write lock, so fn must not write through the Store or its *sql.DB.
func (s *Store) InTx(ctx context.Context, fn func(tx *sql.Tx, records tiers.Records) error) error {
	if fn == nil {
		return errors.New("sqlstore: InTx: the function is nil; pass the work to do")
	}
	if err := s.admit(ctx); err != nil {
		return err
	}
	steps := txSteps{writer: rowWriter{store: s}}
	err := s.db.Share(ctx, s.timeout, func(tx *sql.Tx) error {
		steps.writer.session = sqldb.Within(tx)
		err := fn(tx, records(steps.run))
		return firstError(err, steps.stop())
	})
	if err == nil {
		s.expired.Add(steps.writer.expired)
	}
	return err
}

// txSteps runs steps one at a time in a shared transaction, until one fails.
type txSteps struct {
	mu     sync.Mutex
	writer rowWriter
	failed error
}

func (t *txSteps) run(ctx context.Context, _ tiers.Key, _ access, work step) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failed == nil {
		t.failed = sqldb.Unreachable(ctx, work(ctx, &t.writer))
	}
	return t.failed
}

// stop refuses further steps, and returns the error of the one that failed, if any.
func (t *txSteps) stop() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	failed := t.failed
	t.failed = contract.Unavailable(sql.ErrTxDone)
	return failed
}
