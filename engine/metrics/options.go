package metrics

import (
	"fmt"
	"maps"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	maxTenants = 1000

	// otherTenants labels every tenant that WithTenants did not name.
	otherTenants = "(other)"
)

// Option adjusts a [Collector].
type Option func(*config) error

type config struct {
	labels  prometheus.Labels
	tenants []string
}

// WithLabels puts fixed labels on every metric, so that the collectors of several
// engines can share a registry. The default is none.
func WithLabels(labels map[string]string) Option {
	return func(c *config) error {
		for _, own := range []string{"outcome", "tier", "answer", "tenant", "guard", "action", "reason", "le"} {
			if _, taken := labels[own]; taken {
				return fmt.Errorf("metrics: WithLabels: the collector uses the label %q itself; choose another name", own)
			}
		}
		if err := prometheus.NewDesc("onceward", "", nil, labels).Err(); err != nil {
			return fmt.Errorf("metrics: WithLabels: %w; use names and values that Prometheus allows", err)
		}
		c.labels = maps.Clone(labels)
		return nil
	}
}

// WithTenants counts outcomes separately for up to 1,000 named tenants, and for all
// the rest together as "(other)". By default tenants are not told apart.
func WithTenants(tenants ...string) Option {
	return func(c *config) error {
		for _, tenant := range tenants {
			if tenant == "" || tenant == otherTenants || !utf8.ValidString(tenant) {
				return fmt.Errorf("metrics: WithTenants: %q cannot be a label's value; leave it out", tenant)
			}
		}
		if c.tenants = append(c.tenants, tenants...); len(c.tenants) > maxTenants {
			return fmt.Errorf("metrics: WithTenants: there are %d tenants; name at most %d", len(c.tenants), maxTenants)
		}
		return nil
	}
}
