package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tenure/tenure/adapters/prommetrics"
	"github.com/tenure/tenure/adapters/statuspage"
	"github.com/tenure/tenure/lifecycle"
)

// newStatusHandler must be called before tenants runs, to count from the start.
func newStatusHandler(tenants *lifecycle.Lifecycle[tenant]) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prommetrics.New(tenants, prommetrics.Options{}))
	mux := http.NewServeMux()
	mux.Handle("GET /status", statuspage.Status(tenants, statuspage.Options{}))
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return mux
}

// serveStatus serves until ctx ends, and then gives open requests a few seconds to finish.
func serveStatus(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	err := server.Shutdown(grace)
	if errors.Is(err, context.DeadlineExceeded) {
		err = server.Close()
	}
	<-served
	return err
}
