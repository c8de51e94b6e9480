package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/examples/internal/kubeconfig"
	"github.com/tenure/tenure/examples/internal/web"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/shard"
)

// serve follows a real cluster until ctx ends.
func serve(ctx context.Context, s settings, log *slog.Logger) error {
	config, err := kubeconfig.Load(s.kubeconfig)
	if err != nil {
		return err
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("-kubeconfig %s: %w", s.kubeconfig, err)
	}
	p, err := newPlatform(client, s.selector, s.splitter(config), os.Getenv, log)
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
	adminHandler := newAdminHandler(p)
	log.Info("listening", "routes", routes.Addr().String(), "admin", admin.Addr().String())

	// A stopping router answers 503, so the routes drain first. The
	// admin address goes last, to show what holds up a slow shutdown.
	group, ctx := errgroup.WithContext(ctx)
	platformCtx, stopPlatform := context.WithCancel(context.WithoutCancel(ctx))
	adminCtx, stopAdmin := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error {
		defer stopPlatform()
		return web.Serve(ctx, routes, p.routes)
	})
	group.Go(func() error {
		defer stopAdmin()
		return p.run(platformCtx)
	})
	group.Go(func() error { return web.Serve(adminCtx, admin, adminHandler) })
	return group.Wait()
}

// splitter returns the splitter that -shards asks for, or nil.
func (s settings) splitter(config *rest.Config) splitter {
	if s.shards == 0 {
		return nil
	}
	return func(all lifecycle.Source[string]) (*shard.Source[string], error) {
		opts := shard.Options{Namespace: s.leaseNamespace, Name: "tenure-fission", Shards: s.shards}
		own, err := shard.New(config, all, opts)
		if err != nil {
			return nil, fmt.Errorf("-shards %d -lease-namespace %s: %w", s.shards, s.leaseNamespace, err)
		}
		return own, nil
	}
}
