package prommetrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure/tenure/lifecycle"
)

// keyGauges are the series that take a pass over all keys.
type keyGauges[K comparable] struct {
	gauges
	lifecycle *lifecycle.Lifecycle[K]
	keyLabel  bool

	phases, stuckStops                        *prometheus.Desc
	draining, longestDrain, failingDepartures *prometheus.Desc
	objects, bytes, largest                   *prometheus.Desc
	keyPhase, keyFailures, keyBytes           *prometheus.Desc
}

func newKeyGauges[K comparable](l *lifecycle.Lifecycle[K], opts Options) *keyGauges[K] {
	g := &keyGauges[K]{lifecycle: l, keyLabel: opts.KeyLabel}
	g.phases = g.add("keys", "Keys in each phase.", "phase")
	g.stuckStops = g.add("stuck_stops", "Stops that have outlasted their deadline, and are not over.", subscriberLabel)
	g.draining = g.add("draining_keys", "Keys that have been deselected, and run on to finish their work.")
	g.longestDrain = g.add("longest_drain_seconds", "The age of the oldest drain that is not over, or 0.")
	g.failingDepartures = g.add("failing_departures", "Keys whose drain or other departure step has failed or is stuck.")
	g.objects = g.add("cached_objects", "Objects that are cached for all keys.")
	g.bytes = g.add("cached_bytes", "The estimated memory of the objects that are cached for all keys.")
	g.largest = g.add("largest_key_cached_bytes", "The cached bytes of the key that has the most.")
	g.keyPhase = g.add("key_phase", "The phase that a key is in. Always 1.", "key", "phase")
	g.keyFailures = g.add("key_failures", "Failures in a key's current run.", "key")
	g.keyBytes = g.add("key_cached_bytes", "The estimated memory of a key's cached objects.", "key")
	return g
}

// A tally sums up the keys.
type tally struct {
	phases                      map[lifecycle.Phase]int
	stuckStops                  map[string]int // by subscriber
	draining, failingDepartures int
	longestDrain                time.Duration
	cached                      lifecycle.Usage
	largest                     int64 // in bytes
}

func (g *keyGauges[K]) Collect(out chan<- prometheus.Metric) {
	t := tally{phases: map[lifecycle.Phase]int{}, stuckStops: map[string]int{}}
	hasSeries := map[string]bool{}
	for b := range g.lifecycle.Briefs() {
		g.count(&t, b)
		if !g.keyLabel {
			continue
		}
		// Of two keys that print alike only the first gets series, because duplicates fail the whole scrape.
		name := validLabel(b.Name)
		if !hasSeries[name] {
			hasSeries[name] = true
			out <- gauge(g.keyPhase, 1, name, b.Phase.String())
			out <- gauge(g.keyFailures, b.Failures, name)
			out <- gauge(g.keyBytes, b.Usage.Bytes, name)
		}
	}

	for phase := lifecycle.Pending; phase <= lifecycle.Stopping; phase++ {
		out <- gauge(g.phases, t.phases[phase], phase.String())
	}
	for subscriber, count := range t.stuckStops {
		out <- gauge(g.stuckStops, count, subscriber)
	}
	out <- gauge(g.draining, t.draining)
	out <- gauge(g.longestDrain, t.longestDrain.Seconds())
	out <- gauge(g.failingDepartures, t.failingDepartures)
	out <- gauge(g.objects, t.cached.Objects)
	out <- gauge(g.bytes, t.cached.Bytes)
	out <- gauge(g.largest, t.largest)
}

// count adds one key to t.
func (g *keyGauges[K]) count(t *tally, b lifecycle.Brief[K]) {
	isFirst := len(t.phases) == 0
	t.phases[b.Phase]++
	t.draining += oneIf(b.Draining)
	t.failingDepartures += oneIf(b.DepartureFails)
	if !b.DrainingSince.IsZero() {
		t.longestDrain = max(t.longestDrain, time.Since(b.DrainingSince))
	}
	t.cached.Objects += b.Usage.Objects
	t.cached.Bytes += b.Usage.Bytes
	t.largest = max(t.largest, b.Usage.Bytes)

	// Only a key's full status has its subscribers. That of the first key is read even if it is not stuck,
	// so that each subscriber has a series at zero.
	if b.Stuck || isFirst {
		status, _ := g.lifecycle.Status(b.Key)
		for _, sub := range status.Subscribers {
			t.stuckStops[validLabel(sub.Name)] += oneIf(sub.Stuck && sub.Phase == lifecycle.Stopping)
		}
	}
}
