package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"github.com/onceward/onceward/tiers"
	"github.com/onceward/onceward/tiers/sqlstore"
)

func placeOrder(ctx context.Context, db *sql.DB, store *sqlstore.Store, number string) (placed bool, err error) {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return false, err
	}
	defer func() { _ = tx.Rollback() }()

	result, err := store.ClaimTx(ctx, tx, tiers.Claim{Key: tiers.NewKey("order", number), TTL: sqlstore.NoExpiry})
	if result.Outcome != tiers.Won {
		return false, err
	}
	if _, err := tx.ExecContext(ctx, "INSERT INTO orders (number) VALUES (?)", number); err != nil {
		return false, err
	}
	err = tx.Commit()
	return err == nil, err
}

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "shop.db")

	db, err := sql.Open("sqlite", "file:"+path+"?_pragma=journal_mode(WAL)&_pragma=busy_timeout(5000)&_txlock=immediate")
	check(err)
	defer db.Close()
	db.SetMaxIdleConns(12)

	store, err := sqlstore.Open(ctx, db, sqlstore.SQLite) // or Postgres, MySQL
	check(err)
	defer store.Close()

	_, err = db.ExecContext(ctx, "CREATE TABLE orders (number TEXT)")
	check(err)
	fmt.Println(placeOrder(ctx, db, store, "A-1001"))
	fmt.Println(placeOrder(ctx, db, store, "A-1001"))
	// Output:
	// true <nil>
	// false <nil>
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
