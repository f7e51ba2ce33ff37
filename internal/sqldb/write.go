package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"strconv"
	"time"
)

// sqliteWait is short because SQLite looks for a free lock ever more rarely, and
// sleeps without regard for any context.
const sqliteWait = 20 * time.Millisecond

// TryWrite runs one READ COMMITTED transaction that gives up at once on a lock.
// After an error that is not [Contended], it may or may not have committed.
//
// It sends BEGIN and COMMIT as statements, since sql.Tx.Commit takes no context.
func (db *DB) TryWrite(ctx context.Context, use func(Session) error) error {
	if err := db.writer.Enter(ctx); err != nil {
		return err
	}
	defer db.writer.Leave()

	// Every idle connection may have died with a server that has since restarted.
	for spare := db.pool.Stats().Idle; ; spare-- {
		began, err := db.transact(ctx, use)
		if began || spare == 0 || ctx.Err() != nil || !spoiled(err) {
			return err
		}
	}
}

// spoiled reports whether a failure to begin was the connection's own fault.
func spoiled(err error) bool {
	const transactionInProgress = "1568" // left open by a query made with autocommit off
	return errors.Is(err, driver.ErrBadConn) || sqlState(err) == "57P01" || isMySQLError(err, transactionInProgress)
}

func (db *DB) transact(ctx context.Context, use func(Session) error) (began bool, err error) {
	conn, err := db.pool.Conn(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close()

	session := Session{on: conn}
	restore := func() error { return nil }
	switch {
	case db.Dialect == SQLite:
		restore, err = db.setSQLiteWait(ctx, conn, sqliteWait)
	case db.mariaDB:
		session.prefix = db.own["without_waiting"].text + " "
	case db.Dialect == MySQL:
		session.SlowToGiveUp = true
		restore = func() error { return db.run(ctx, conn, "restore_wait") }
		err = db.run(ctx, conn, "shorten_wait")
	}
	if err == nil {
		err = db.run(ctx, conn, "isolate", "begin")
	}
	if err != nil {
		if !Contended(err) || restore == nil || restore() != nil {
			discard(conn)
		}
		return false, err
	}

	if err = use(session); err == nil {
		err = db.run(ctx, conn, "commit")
	}
	if (err != nil && db.run(ctx, conn, "rollback") != nil) || restore() != nil {
		discard(conn)
	}
	return true, err
}

// setSQLiteWait sets the busy timeout, which is zero unless the DSN says otherwise.
func (db *DB) setSQLiteWait(ctx context.Context, conn *sql.Conn, wait time.Duration) (restore func() error, err error) {
	ctx = context.WithoutCancel(ctx) // these never block
	session := Session{on: conn}
	set := func(milliseconds int64) error {
		_, err := conn.ExecContext(ctx, db.own["set_wait"].With(strconv.FormatInt(milliseconds, 10)).text)
		return err
	}
	var before int64
	if err := session.Query(ctx, db.own["read_wait"], Into(&before)); err != nil {
		return nil, err
	}
	return func() error { return set(before) }, set(wait.Milliseconds())
}

// Join runs the first statement of this package's work in a caller's transaction.
// Servers make it wait for locks; on SQLite, Join does that waiting, up to limit.
func (db *DB) Join(ctx context.Context, limit time.Duration, first func() error) error {
	err := first()
	if db.Dialect != SQLite || !Contended(err) || staleSnapshot(err) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := db.writer.Enter(ctx); err != nil {
		return err
	}
	defer db.writer.Leave()
	var final error
	err = db.Retry(ctx, func() error {
		if final = first(); staleSnapshot(final) {
			return nil
		}
		return final
	})
	if err != nil {
		return err
	}
	return final
}
