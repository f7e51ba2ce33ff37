package audit_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/engine/audit"
	"github.com/onceward/onceward/tiers/sqlstore"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "audit")
	check(err)
	defer os.RemoveAll(dir)
	db, err := sql.Open("sqlite", filepath.Join(dir, "audit.db"))
	check(err)
	defer db.Close()

	trail, err := audit.Open(ctx, db, sqlstore.SQLite)
	check(err)
	defer trail.Close()
	eng, err := engine.New(engine.WithObserver(trail.Observe))
	check(err)
	defer eng.Close()

	request := engine.Request{Tenant: "bank", Client: "app", Nonce: "4f1c9a52e07b4d86", Timestamp: time.Now()}
	_, _ = eng.Validate(ctx, request), eng.Validate(ctx, request)
	check(trail.Flush(ctx))

	entries, err := trail.Query(ctx, audit.Query{Tenant: "bank", From: time.Now().Add(-time.Hour)})
	check(err)
	for _, entry := range entries {
		fmt.Println(entry.Client, entry.Outcome)
	}
	// Output:
	// app accepted
	// app replay
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
