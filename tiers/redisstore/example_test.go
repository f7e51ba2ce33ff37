package redisstore_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"time"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/tiers/redisstore"
)

func ExampleOpen() {
	ctx := context.Background()
	store, err := redisstore.Open(ctx, "redis://127.0.0.1:6379", redisstore.WithNamespace("shop"))
	if err != nil {
		log.Print(err)
		return
	}
	defer store.Close()

	eng, err := engine.New(engine.WithStore(store))
	if err != nil {
		log.Print(err)
		return
	}
	defer eng.Close()

	fmt.Println(eng.Validate(ctx, engine.Request{Nonce: rand.Text(), Timestamp: time.Now()}))
}
