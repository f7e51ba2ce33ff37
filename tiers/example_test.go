package tiers_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/onceward/onceward/tiers"
	"github.com/onceward/onceward/tiers/memstore"
)

func ExampleClaimer() {
	store, err := memstore.New()
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	claim := tiers.Claim{Key: tiers.NewKey("shop/coupon", "WELCOME", "customer-7"), Timestamp: time.Now(), TTL: time.Hour}
	for range 2 {
		result, err := store.Claim(context.Background(), claim)
		fmt.Println(result.Outcome, err)
	}
	// Output:
	// won <nil>
	// taken <nil>
}
