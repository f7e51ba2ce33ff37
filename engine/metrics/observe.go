package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/onceward/onceward/engine"
	"github.com/onceward/onceward/engine/httpguard"
)

// latencyBuckets reach from the memory store to a store's timeout.
var latencyBuckets = []float64{
	1e-6, 1e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5,
}

// observed holds the metrics that are fed request by request.
type observed struct {
	validationSeconds, storeSeconds prometheus.Histogram
	httpRequests                    *prometheus.CounterVec

	// byTenant is empty without WithTenants.
	byTenant map[string]*[outcomeCount]prometheus.Counter

	parts []prometheus.Collector
}

func newObserved(settings config) observed {
	histogram := func(name, help string) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{
			Namespace: "onceward", Name: name, Help: help, ConstLabels: settings.labels, Buckets: latencyBuckets,
		})
	}
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{
			Namespace: "onceward", Name: name, Help: help, ConstLabels: settings.labels,
		}, labels)
	}
	o := observed{
		validationSeconds: histogram("validation_duration_seconds", "Time taken by each validation."),
		storeSeconds:      histogram("store_duration_seconds", "Time spent on the store by each validation that asked it."),
		httpRequests:      counters("http_requests_total", "Requests that middleware judged.", "guard", "action", "reason"),
		byTenant:          make(map[string]*[outcomeCount]prometheus.Counter),
	}
	// An alert on increase() misses a series' first count unless it began at zero.
	for _, guard := range []string{"signed", "nonce_headers"} {
		o.httpRequests.WithLabelValues(guard, string(httpguard.ActionFailedOpen), engine.OutcomeUnavailable.String())
	}

	tenantValidations := counters("tenant_validations_total", "Validations, by tenant and outcome.", "tenant", "outcome")
	if len(settings.tenants) > 0 {
		for _, tenant := range append(slices.Clip(settings.tenants), otherTenants) {
			o.byTenant[tenant] = new([outcomeCount]prometheus.Counter)
			for outcome := range outcomeCount {
				o.byTenant[tenant][outcome] = tenantValidations.WithLabelValues(tenant, outcome.String())
			}
		}
	}
	o.parts = []prometheus.Collector{o.validationSeconds, o.storeSeconds, o.httpRequests, tenantValidations}
	return o
}

// Observe records a validation's latency, and its tenant under WithTenants. Give it
// to engine.WithObserver.
func (c *Collector) Observe(event engine.Event) {
	c.validationSeconds.Observe(event.Duration.Seconds())
	if event.StoreDuration > 0 {
		c.storeSeconds.Observe(event.StoreDuration.Seconds())
	}
	if len(c.byTenant) == 0 || event.Outcome >= outcomeCount {
		return
	}
	outcomes, named := c.byTenant[event.Tenant]
	if !named {
		outcomes = c.byTenant[otherTenants]
	}
	outcomes[event.Outcome].Inc()
}

// ObserveHTTP counts a request, even one refused before it reached the engine. Give
// it to httpguard.WithObserver.
func (c *Collector) ObserveHTTP(event httpguard.Event) {
	c.httpRequests.WithLabelValues(event.Guard, string(event.Action), event.Reason).Inc()
}
