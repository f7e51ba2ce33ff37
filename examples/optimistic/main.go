// Optimistic shows optimistic locking with a version column, on SQLite. It needs no
// key and no store: an update that was based on an old version changes nothing, so
// neither a rival's edit nor a repeat of one's own can be applied on top.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	_ "modernc.org/sqlite"
)

type account struct{ id, balance, version int }

var errConflict = errors.New("the account has changed since it was read")

func read(ctx context.Context, db *sql.DB, id int) (account, error) {
	a := account{id: id}
	err := db.QueryRowContext(ctx, "SELECT balance, version FROM accounts WHERE id = ?", id).Scan(&a.balance, &a.version)
	return a, err
}

func withdraw(ctx context.Context, db *sql.DB, seen account, amount int) error {
	result, err := db.ExecContext(ctx,
		"UPDATE accounts SET balance = ?, version = version + 1 WHERE id = ? AND version = ?",
		seen.balance-amount, seen.id, seen.version)
	if err != nil {
		return err
	}
	if changed, err := result.RowsAffected(); err != nil || changed == 1 {
		return err
	}
	return errConflict
}

func run(ctx context.Context, out io.Writer) error {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	if _, err := db.ExecContext(ctx, "CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER, version INTEGER); INSERT INTO accounts VALUES (1, 100, 1)"); err != nil {
		return err
	}

	seen, err := read(ctx, db, 1)
	if err != nil {
		return err
	}
	for _, step := range []struct {
		name      string
		amount    int
		readAgain bool
	}{{"a withdrawal", 30, false}, {"the same, sent again", 30, false}, {"a rival's, on the old version", 50, false}, {"the rival's, after reading again", 50, true}} {
		if step.readAgain {
			if seen, err = read(ctx, db, 1); err != nil {
				return err
			}
		}
		outcome := "applied"
		if err := withdraw(ctx, db, seen, step.amount); errors.Is(err, errConflict) {
			outcome = "refused"
		} else if err != nil {
			return err
		}
		now, err := read(ctx, db, 1)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: %s; balance %d, version %d\n", step.name, outcome, now.balance, now.version)
	}
	return nil
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}
