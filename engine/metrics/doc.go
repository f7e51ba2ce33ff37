// Package metrics reports Onceward's work to Prometheus: outcomes, tiers, store
// latency, fences and expiry.
//
// Make a [Collector] with [New] and register it. Give [Collector.Observe] to
// engine.WithObserver, the engine to [Collector.Watch], and [Collector.ObserveHTTP]
// to httpguard.WithObserver. No label ever takes its value from a request, so the
// number of series is fixed by the configuration.
package metrics
