package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"embed"
	"errors"
	"fmt"
	"log/slog"
	"strings"
)

//go:embed sql
var ownFiles embed.FS

// DB is a caller's pool, with what is known about its database. It holds nothing
// that needs closing, and is safe for concurrent use.
type DB struct {
	Dialect Dialect

	pool      *sql.DB
	namespace string
	mariaDB   bool
	fragments map[string]string
	own       Statements

	// SQLite has one writer and no queue for it, so this package's writers queue here.
	writer Gate
}

// Open checks that the database is of the dialect and outlasts its connections,
// and warns of settings under which a crash can lose commits.
func Open(ctx context.Context, pool *sql.DB, dialect Dialect, namespace string, logger *slog.Logger) (*DB, error) {
	if pool == nil {
		return nil, errors.New("the *sql.DB is nil; pass the result of sql.Open")
	}
	if err := dialect.Check(); err != nil {
		return nil, err
	}
	db := &DB{Dialect: dialect, pool: pool, namespace: namespace, fragments: readSections(ownFiles, "sql", dialect)}
	db.own = db.Load(ownFiles, "sql")
	if dialect == SQLite {
		db.writer = make(Gate, 1)
	}
	if err := db.Retry(ctx, func() error { return pool.PingContext(ctx) }); err != nil {
		return nil, Unreachable(ctx, err)
	}

	var version, file string
	err := db.Retry(ctx, func() error {
		return db.Single(ctx, func(s Session) (err error) {
			switch dialect {
			case MySQL:
				err = s.Query(ctx, db.own["version"], Into(&version))
			case SQLite:
				err = s.Query(ctx, db.own["file"], Into(&file))
			}
			if err != nil {
				return err
			}
			return s.Query(ctx, db.own["risks"], func(rows *sql.Rows) error {
				var risk string
				if err := rows.Scan(&risk); err != nil {
					return err
				}
				logger.Warn("onceward: a crash or power cut can lose commits", "database", dialect.String(), "because", risk)
				return nil
			})
		})
	})
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, Unreachable(ctx, err)
	case err != nil:
		return nil, fmt.Errorf("the database does not answer as %v; check that the dialect matches the driver: %w", dialect, err)
	case dialect == SQLite && file == "":
		return nil, errors.New("the SQLite database is in memory or temporary, so it vanishes with its connection; name a file, or use memstore")
	}
	db.mariaDB = strings.Contains(version, "MariaDB")
	return db, nil
}

// Single runs statements outside any transaction, once.
func (db *DB) Single(ctx context.Context, use func(Session) error) error {
	conn, err := db.pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(Session{on: conn})
}

// Read runs queries that see what is committed now, retrying while contended.
func (db *DB) Read(ctx context.Context, use func(Session) error) error {
	return db.Retry(ctx, func() error {
		if db.Dialect == MySQL {
			// A bare query might read uncommitted rows, or with autocommit off an old snapshot.
			return db.TryWrite(ctx, use)
		}
		return db.Single(ctx, use)
	})
}

// Write commits a short transaction, starting it afresh while it is contended.
func (db *DB) Write(ctx context.Context, use func(Session) error) error {
	return db.Retry(ctx, func() error { return db.TryWrite(ctx, use) })
}

// discard closes a connection whose state is in doubt, which also rolls it back.
func discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn })
}

// Gate admits as many holders as its capacity, in order. A nil Gate admits all.
type Gate chan struct{}

// Enter waits for a place, which Leave gives back.
func (g Gate) Enter(ctx context.Context) error {
	if g == nil {
		return nil
	}
	select {
	case g <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Leave gives back the place that Enter took.
func (g Gate) Leave() {
	if g != nil {
		<-g
	}
}
