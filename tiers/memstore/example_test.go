package memstore_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/onceward/onceward/tiers"
	"github.com/onceward/onceward/tiers/memstore"
)

// A full store refuses new keys, and forgets none.
func Example() {
	store, err := memstore.New(memstore.WithCapacity(2))
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	for _, nonce := range []string{"a", "b", "c", "a"} {
		claim := tiers.Claim{Key: tiers.NewKey("example", nonce), Timestamp: time.Now(), TTL: time.Hour}
		result, err := store.Claim(context.Background(), claim)
		if errors.Is(err, memstore.ErrUnavailable) {
			fmt.Println(nonce, "unavailable")
		} else {
			fmt.Println(nonce, result.Outcome)
		}
	}
	// Output:
	// a won
	// b won
	// c unavailable
	// a taken
}
