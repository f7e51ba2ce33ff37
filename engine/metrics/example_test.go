package metrics_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/engine/metrics"
)

func Example() {
	registry := prometheus.NewRegistry()

	collector, err := metrics.New()
	check(err)
	eng, err := engine.New(engine.WithObserver(collector.Observe))
	check(err)
	collector.Watch(eng)
	registry.MustRegister(collector)

	defer eng.Close()
	check(eng.Validate(context.Background(), engine.Request{Nonce: "4f1c9a52e07b4d86", Timestamp: time.Now()}))
	families, err := registry.Gather()
	check(err)
	for _, family := range families {
		if family.GetName() == "onceward_validations_total" {
			first := family.GetMetric()[0]
			fmt.Println(first.GetLabel()[0].GetValue(), first.GetCounter().GetValue())
		}
	}
	// Output: accepted 1
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
