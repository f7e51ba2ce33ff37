package frontstore_test

import (
	"context"
	"database/sql"
	"log"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/tiers/frontstore"
	"github.com/onceward/onceward/tiers/redisstore"
	"github.com/onceward/onceward/tiers/sqlstore"
)

func Example() {
	ctx := context.Background()
	db, err := sql.Open("pgx", "postgres://app@127.0.0.1/shop")
	check(err)
	defer db.Close()

	back, err := sqlstore.Open(ctx, db, sqlstore.Postgres)
	check(err)
	defer back.Close()
	redis, err := redisstore.Open(ctx, "redis://127.0.0.1:6379", redisstore.WithEvictionAllowed())
	check(err)
	defer redis.Close()
	store, err := frontstore.Open(ctx, redis, back)
	check(err)
	defer store.Close()

	eng, err := engine.New(engine.WithStore(store))
	check(err)
	defer eng.Close()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
