package main

import (
	"fmt"
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tenure/tenure/adapters/prommetrics"
	"github.com/tenure/tenure/adapters/statuspage"
)

// newAdminHandler serves the probes, the status page, the metrics and the profiles. Call it before
// the platform runs, so that the metrics count from the start.
func newAdminHandler(p *platform) http.Handler {
	var metrics prommetrics.Options
	var status statuspage.Options
	if p.shards != nil {
		metrics.Shards = p.shards.Held
		status.Details = func() map[string]string {
			return map[string]string{"replica": p.shards.Identity(), "shards": fmt.Sprint(p.shards.Held())}
		}
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		prommetrics.New(p.lifecycle, metrics),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", statuspage.Health(p.lifecycle))
	mux.Handle("GET /readyz", p.process.Ready())
	mux.Handle("GET /status", statuspage.Status(p.lifecycle, status))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/cmdline", pprof.Cmdline)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}
