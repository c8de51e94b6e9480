// Package prommetrics exports a Lifecycle's state to Prometheus:
//
//	tenure_keys{phase}                                 keys in each phase
//	tenure_stuck_stops{subscriber}                     stops that have outlasted their deadline
//	tenure_start_duration_seconds{subscriber,result}   success, failure or cancelled
//	tenure_stop_duration_seconds{subscriber}
//	tenure_failures_total{subscriber}
//	tenure_retries_total{subscriber,operation}         start or cleanup
//	tenure_ready                                       1 or 0, like the two below
//	tenure_source_synced
//	tenure_source_healthy
//
// For several Lifecycles in one registry, tell them apart with
// prometheus.WrapRegistererWith.
package prommetrics

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure/tenure/lifecycle"
)

// Options configure a collector. The zero value works.
type Options struct {
	// KeyLabel adds tenure_key_phase{key,phase} and tenure_key_failures{key}:
	// two series for each key, which go when it does.
	KeyLabel bool

	// Shards returns the shards that this replica holds, and adds
	// tenure_shard_held{shard} for each. Pass a shard source's Held method.
	Shards func() []int
}

type collector[K comparable] struct {
	lifecycle *lifecycle.Lifecycle[K]
	opts      Options

	// Counted as they happen.
	starts, stops     *prometheus.HistogramVec
	failures, retries *prometheus.CounterVec
	// Read from the status at each scrape, so that no series can go stale.
	keys, stuck, ready, synced, healthy, keyPhase, keyFailures, shard *prometheus.Desc
}

// New returns a collector that counts from now on, so call it before l runs. It
// observes l for as long as l lives.
func New[K comparable](l *lifecycle.Lifecycle[K], opts Options) prometheus.Collector {
	const prefix, subscriber = "tenure_", "subscriber"
	gauge := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(prefix+name, help, labels, nil)
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		buckets := []float64{.001, .005, .025, .1, .25, 1, 2.5, 10, 30, 120}
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: buckets}, labels)
	}
	c := &collector[K]{
		lifecycle: l, opts: opts,
		starts:      histogram("start_duration_seconds", "How long a subscriber's start took for one key.", subscriber, "result"),
		stops:       histogram("stop_duration_seconds", "How long a subscriber's stop took for one key.", subscriber),
		failures:    counter("failures_total", "Starts, goroutines and cleanups that failed.", subscriber),
		retries:     counter("retries_total", "Starts and cleanups that were tried again.", subscriber, "operation"),
		keys:        gauge("keys", "Keys in each phase.", "phase"),
		stuck:       gauge("stuck_stops", "Stops that have outlasted their deadline, and are not over.", subscriber),
		ready:       gauge("ready", "Whether the source has synced and each initial key has been tried."),
		synced:      gauge("source_synced", "Whether the source has named its initial keys."),
		healthy:     gauge("source_healthy", "Whether the source reports no trouble."),
		keyPhase:    gauge("key_phase", "The phase that a key is in. Always 1.", "key", "phase"),
		keyFailures: gauge("key_failures", "Failures in a key's current run.", "key"),
		shard:       gauge("shard_held", "A shard that this replica holds. Always 1.", "shard"),
	}
	l.Observe(c.count)
	return c
}

func (c *collector[K]) count(e lifecycle.Event[K]) {
	if e.Subscriber == "" {
		return
	}
	subscriber, failures := validLabel(e.Subscriber), max(0, e.New.Failures-e.Old.Failures)
	c.failures.WithLabelValues(subscriber).Add(float64(failures))
	starts, cleanups := c.retries.WithLabelValues(subscriber, "start"), c.retries.WithLabelValues(subscriber, "cleanup")
	if !e.Old.NextRetry.IsZero() && e.New.NextRetry.IsZero() && e.New.Phase != lifecycle.Stopped {
		if e.New.Phase == lifecycle.Stopping {
			cleanups.Inc()
		} else {
			starts.Inc()
		}
	}

	switch took := e.New.Since.Sub(e.Old.Since).Seconds(); {
	case e.Old.Phase == e.New.Phase:
	case e.Old.Phase == lifecycle.Stopping:
		c.stops.WithLabelValues(subscriber).Observe(took)
	case e.Old.Phase != lifecycle.Starting:
	case e.New.Phase != lifecycle.Stopping:
		c.starts.WithLabelValues(subscriber, "success").Observe(took)
	case failures > 0:
		c.starts.WithLabelValues(subscriber, "failure").Observe(took)
	default:
		c.starts.WithLabelValues(subscriber, "cancelled").Observe(took)
	}
}

func (c *collector[K]) counted() []prometheus.Collector {
	return []prometheus.Collector{c.starts, c.stops, c.failures, c.retries}
}

func (c *collector[K]) Describe(out chan<- *prometheus.Desc) {
	for _, counted := range c.counted() {
		counted.Describe(out)
	}
	for _, desc := range []*prometheus.Desc{c.keys, c.stuck, c.ready, c.synced, c.healthy, c.keyPhase, c.keyFailures, c.shard} {
		out <- desc
	}
}

func (c *collector[K]) Collect(out chan<- prometheus.Metric) {
	for _, counted := range c.counted() {
		counted.Collect(out)
	}
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	health := c.lifecycle.Health()
	gauge(c.ready, oneIf(health.Ready && health.Running))
	gauge(c.synced, oneIf(health.Synced))
	gauge(c.healthy, oneIf(health.SourceErr == nil))

	phases, stuck, seen := map[lifecycle.Phase]int{}, map[string]int{}, map[string]bool{}
	for status := range c.lifecycle.All() {
		phases[status.Phase]++
		for _, sub := range status.Subscribers {
			stuck[validLabel(sub.Name)] += oneIf(sub.Stuck && sub.Phase == lifecycle.Stopping)
		}
		if !c.opts.KeyLabel {
			continue
		}
		// Two keys that print alike would fail the whole scrape.
		if key := validLabel(fmt.Sprint(status.Key)); !seen[key] {
			seen[key] = true
			gauge(c.keyPhase, 1, key, status.Phase.String())
			gauge(c.keyFailures, status.Failures, key)
		}
	}
	for phase := lifecycle.Pending; phase <= lifecycle.Stopping; phase++ {
		gauge(c.keys, phases[phase], phase.String())
	}
	for subscriber, count := range stuck {
		gauge(c.stuck, count, subscriber)
	}
	if c.opts.Shards != nil {
		for _, shard := range c.opts.Shards() {
			gauge(c.shard, 1, strconv.Itoa(shard))
		}
	}
}

func validLabel(value string) string { return strings.ToValidUTF8(value, "\uFFFD") }

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
