package main

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tenure/tenure/adapters/prommetrics"
	"github.com/tenure/tenure/adapters/statuspage"
	"github.com/tenure/tenure/lifecycle"
)

// newStatusHandler serves /status and /metrics. It must be called before tenants runs, so that the metrics
// count from the start.
func newStatusHandler(tenants *lifecycle.Lifecycle[tenant]) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prommetrics.New(tenants, prommetrics.Options{}))
	mux := http.NewServeMux()
	mux.Handle("GET /status", statuspage.Status(tenants, statuspage.Options{}))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return mux
}
