package clock_test

import (
	"context"
	"fmt"
	"log"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/engine/clock"
)

func ExampleOpen() {
	ctx := context.Background()
	corrected, err := clock.Open(ctx, []string{"ntp1.example.com", "ntp2.example.com", "ntp3.example.com"})
	if err != nil {
		log.Print(err)
		return
	}
	defer corrected.Close()

	eng, err := engine.New(engine.WithClock(corrected.Now))
	if err != nil {
		log.Print(err)
		return
	}
	defer eng.Close()

	stats := corrected.Stats()
	fmt.Println("corrected by", stats.Offset, "measured", stats.Age, "ago")
}

// Open contacts nothing until every name is an address.
func ExampleOpen_badServer() {
	_, err := clock.Open(context.Background(), []string{"ntp://127.0.0.1"})
	fmt.Println(err)
	// Output: clock: server "ntp://127.0.0.1" is not an address; write host or host:port
}
