package local_test

import (
	"fmt"
	"log"
	"time"

	"github.com/onceward/onceward/tiers"
	"github.com/onceward/onceward/tiers/local"
)

func Example() {
	cache, err := local.New(100_000)
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()

	key, now := tiers.NewKey("example", "order-1"), time.Now()
	cache.Add(key, now.Add(time.Minute))
	fmt.Println(cache.Contains(key, now), cache.Contains(key, now.Add(time.Minute)))
	// Output: true false
}
