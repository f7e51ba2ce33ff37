package bloom_test

import (
	"fmt"
	"log"

	"github.com/onceward/onceward/bloom"
	"github.com/onceward/onceward/tiers"
)

func Example() {
	filter, err := bloom.New(1_000_000, 0.001)
	if err != nil {
		log.Fatal(err)
	}
	key := tiers.NewKey("example", "order-1")
	fmt.Println(filter.TestAndAdd(key), filter.Test(key))
	// Output: false true
}

func ExampleSizeFor() {
	size, err := bloom.SizeFor(10_000_000, 0.001, bloom.WithLayout(bloom.CacheLine))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d MB, wrong at most %.2f%% of the time\n", size.Bytes/1e6, 100*size.PeakRate)
	// Output: 46 MB, wrong at most 0.09% of the time
}
