package prommetrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure/tenure/lifecycle"
)

// healthGauges are the series of the Lifecycle as a whole, of its sources and of its shards.
type healthGauges[K comparable] struct {
	gauges
	lifecycle *lifecycle.Lifecycle[K]
	opts      Options

	ready, standby, synced, healthy, rootHealthy *prometheus.Desc
	held, incomplete, holdups                    *prometheus.Desc
	unhealthySources, badInput                   *prometheus.Desc
	clusters, unhealthyClusters                  *prometheus.Desc
	clusterHealthy, shard                        *prometheus.Desc
}

func newHealthGauges[K comparable](l *lifecycle.Lifecycle[K], opts Options) *healthGauges[K] {
	g := &healthGauges[K]{lifecycle: l, opts: opts}
	g.ready = g.add("ready", "Whether the source has synced and each initial key has been tried.")
	g.standby = g.add("standby", "Whether this replica takes part in an election, and does not lead.")
	g.synced = g.add("source_synced", "Whether the source has named its initial keys.")
	g.healthy = g.add("source_healthy", "Whether there is no trouble but that of single keys.")
	g.rootHealthy = g.add("shared_work_healthy", "Whether the root scope reports no trouble.")
	g.held = g.add("held_departures", "Departures that look like an accident, and wait to be confirmed.")
	g.incomplete = g.add("incomplete_lists",
		"Whether a list over all keys lacks some, and so fails. Other replicas' keys do not count.")
	g.holdups = g.add("list_holdups", "Keys that hold up lists over all keys.")
	g.unhealthySources = g.add("unhealthy_sources",
		"Sources that are in trouble or have not synced. Clusters and bad input do not count.")
	g.badInput = g.add("sources_with_bad_input", "Sources that work, but cannot use some object or key.")
	g.clusters = g.add("clusters", "The outer keys of a Nest.")
	g.unhealthyClusters = g.add("unhealthy_clusters", "The outer keys of a Nest that are in trouble or have not synced.")
	g.clusterHealthy = g.add("cluster_healthy", "Whether an outer key of a Nest has synced and reports no trouble.",
		"cluster")
	g.shard = g.add("shard_held", "A shard that this replica holds. Always 1.", "shard")
	return g
}

func (g *healthGauges[K]) Collect(out chan<- prometheus.Metric) {
	health := g.lifecycle.Health()
	out <- gauge(g.ready, oneIf(health.Ready && health.Running))
	out <- gauge(g.standby, oneIf(health.Standby))
	out <- gauge(g.synced, oneIf(health.Synced))
	out <- gauge(g.healthy, oneIf(health.SourceErr == nil))
	out <- gauge(g.rootHealthy, oneIf(health.RootErr == nil))
	out <- gauge(g.held, health.Held)
	out <- gauge(g.incomplete, oneIf(health.Incomplete || health.Holdups > 0))
	out <- gauge(g.holdups, health.Holdups)
	g.collectSources(out)
	if g.opts.Shards != nil {
		for _, shard := range g.opts.Shards() {
			out <- gauge(g.shard, 1, strconv.Itoa(shard))
		}
	}
}

// collectSources sends the series of the sources, and those of the clusters, which are a Nest's outer keys.
func (g *healthGauges[K]) collectSources(out chan<- prometheus.Metric) {
	var unhealthySources, badInput, clusters, unhealthyClusters int
	// Clusters that print alike share a series, which is 0 if either is unhealthy.
	isUnhealthyByName := map[string]bool{}
	for _, source := range g.lifecycle.Sources() {
		isInTrouble := source.Err != nil && !source.OnlyInput
		isUnhealthy := !source.Synced || isInTrouble
		badInput += oneIf(source.OnlyInput)
		if !source.Outer {
			unhealthySources += oneIf(isUnhealthy)
			continue
		}
		clusters++
		unhealthyClusters += oneIf(isUnhealthy)
		if g.opts.KeyLabel {
			name := validLabel(source.Name)
			isUnhealthyByName[name] = isUnhealthyByName[name] || isUnhealthy
		}
	}
	out <- gauge(g.unhealthySources, unhealthySources)
	out <- gauge(g.badInput, badInput)
	out <- gauge(g.clusters, clusters)
	out <- gauge(g.unhealthyClusters, unhealthyClusters)
	for name, isUnhealthy := range isUnhealthyByName {
		out <- gauge(g.clusterHealthy, oneIf(!isUnhealthy), name)
	}
}
