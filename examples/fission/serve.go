package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	// A namespace's start lists each of its kinds once. At client-go's default
	// of 5 requests a second, a few hundred namespaces would take minutes.
	clientQPS   = 200
	clientBurst = 400

	drainTimeout = 3 * time.Second
)

// serve follows a real cluster until ctx ends.
func serve(ctx context.Context, s settings, log *slog.Logger) error {
	client, err := connect(s.kubeconfig)
	if err != nil {
		return fmt.Errorf("-kubeconfig %s: %w", s.kubeconfig, err)
	}
	p, err := newPlatform(client, s.selector, os.Getenv, log)
	if err != nil {
		return err
	}
	routes, err := net.Listen("tcp", s.listen)
	if err != nil {
		return fmt.Errorf("-listen: %w", err)
	}
	admin, err := net.Listen("tcp", s.admin)
	if err != nil {
		return errors.Join(fmt.Errorf("-admin: %w", err), routes.Close())
	}
	log.Info("listening", "routes", routes.Addr().String(), "admin", admin.Addr().String())

	// Stopping a namespace cancels its requests, so the routes drain first. The
	// admin address goes last, to show what holds up a slow shutdown.
	group, ctx := errgroup.WithContext(ctx)
	platformCtx, stopPlatform := context.WithCancel(context.WithoutCancel(ctx))
	adminCtx, stopAdmin := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error {
		defer stopPlatform()
		return serveHTTP(ctx, routes, p.routes)
	})
	group.Go(func() error {
		defer stopAdmin()
		return p.run(platformCtx)
	})
	group.Go(func() error { return serveHTTP(adminCtx, admin, adminHandler()) })
	return group.Wait()
}

// connect reads path alone. clientcmd's shortcuts would fall back to the cluster
// that the process runs in.
func connect(path string) (dynamic.Interface, error) {
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}).Load()
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("the file has no current context that names a cluster")
	} else if err != nil {
		return nil, err
	}
	config.QPS, config.Burst = clientQPS, clientBurst
	return dynamic.NewForConfig(config)
}

func adminHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/cmdline", pprof.Cmdline)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

// serveHTTP serves until ctx ends, then gives open requests drainTimeout.
func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	err := server.Shutdown(drain)
	if errors.Is(err, context.DeadlineExceeded) {
		err = server.Close()
	}
	<-served
	return err
}
