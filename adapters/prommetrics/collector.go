// Package prommetrics exports a Lifecycle's state to Prometheus. The series begin with tenure_,
// and none has a tenant's or a cluster's name unless Options.KeyLabel is set. docs/operations.md
// lists them, and alerts.yaml in this folder has alerting rules for them.
//
// For several Lifecycles in one registry, tell them apart with
// prometheus.WrapRegistererWith.
package prommetrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure/tenure/lifecycle"
)

const (
	prefix          = "tenure_"
	subscriberLabel = "subscriber"
)

// Options configure a collector. The zero value works.
type Options struct {
	// KeyLabel adds tenure_key_phase{key,phase}, tenure_key_failures{key} and
	// tenure_key_cached_bytes{key} for each key, and tenure_cluster_healthy{cluster} for each
	// outer key of a resolver.Nest. They go when their key does.
	KeyLabel bool

	// Shards returns the shards that this replica holds, and adds
	// tenure_shard_held{shard} for each. Pass a shard source's Held method.
	Shards func() []int
}

// New returns a collector that counts from now on, so call it before l runs. It
// observes l for as long as l lives.
func New[K comparable](l *lifecycle.Lifecycle[K], opts Options) prometheus.Collector {
	c := newCounters[K]()
	l.Observe(c.count)
	return collectors{c.starts, c.stops, c.failures, c.retries, newKeyGauges(l, opts), newHealthGauges(l, opts)}
}

// collectors is several collectors that are registered as one.
type collectors []prometheus.Collector

func (all collectors) Describe(out chan<- *prometheus.Desc) {
	for _, c := range all {
		c.Describe(out)
	}
}

func (all collectors) Collect(out chan<- prometheus.Metric) {
	for _, c := range all {
		c.Collect(out)
	}
}

// gauges holds the descriptions of series that are read from the Lifecycle at each scrape, so that none can
// go stale. A collector embeds it for its Describe method.
type gauges []*prometheus.Desc

// add describes one more series, and returns the description.
func (g *gauges) add(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc(prefix+name, help, labels, nil)
	*g = append(*g, desc)
	return desc
}

func (g *gauges) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range *g {
		out <- desc
	}
}

// gauge returns one sample of a series.
func gauge[N int | int64 | float64](desc *prometheus.Desc, value N, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
}

// validLabel replaces the bytes that are not UTF-8, which Prometheus refuses in a label's value.
func validLabel(value string) string { return strings.ToValidUTF8(value, "\uFFFD") }

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
