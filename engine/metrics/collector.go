package metrics

import (
	"fmt"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/engine/idempotency"
)

// Collector is a prometheus.Collector for one engine, one idempotency keeper and any
// number of middleware. Make it with [New]. It is safe for concurrent use.
type Collector struct {
	engine atomic.Pointer[engine.Engine]
	keeper atomic.Pointer[idempotency.Keeper]

	engineMetrics engineMetrics
	keeperMetrics keeperMetrics
	descriptions  []*prometheus.Desc

	observed
}

// New returns a collector that is not yet registered or watching anything.
func New(options ...Option) (*Collector, error) {
	var settings config
	for i, option := range options {
		if option == nil {
			return nil, fmt.Errorf("metrics: option %d is nil; leave it out", i+1)
		}
		if err := option(&settings); err != nil {
			return nil, err
		}
	}
	c := &Collector{observed: newObserved(settings)}
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		description := prometheus.NewDesc("onceward_"+name, help, labels, settings.labels)
		c.descriptions = append(c.descriptions, description)
		return description
	}
	c.engineMetrics, c.keeperMetrics = describeEngine(describe), describeKeeper(describe)
	return c, nil
}

type describer func(name, help string, labels ...string) *prometheus.Desc

// Watch reads this engine's Stats at each scrape, in place of any earlier one's.
// Nil stops watching.
func (c *Collector) Watch(eng *engine.Engine) { c.engine.Store(eng) }

// WatchKeeper is Watch for an idempotency keeper.
func (c *Collector) WatchKeeper(keeper *idempotency.Keeper) { c.keeper.Store(keeper) }

// Describe implements prometheus.Collector.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	for _, description := range c.descriptions {
		out <- description
	}
	for _, part := range c.parts {
		part.Describe(out)
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	if eng := c.engine.Load(); eng != nil {
		c.engineMetrics.collect(out, eng.Stats())
	}
	if keeper := c.keeper.Load(); keeper != nil {
		c.keeperMetrics.collect(out, keeper.Stats())
	}
	for _, part := range c.parts {
		part.Collect(out)
	}
}

func counter(description *prometheus.Desc, count uint64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(description, prometheus.CounterValue, float64(count), labels...)
}

func gauge(description *prometheus.Desc, value float64) prometheus.Metric {
	return prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value)
}
