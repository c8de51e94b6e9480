package main

import (
	"context"
	"log/slog"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// A platform is the part of this program that a Fission fork would write. The
// tour and the real cluster run the same one.
type platform struct {
	lifecycle *lifecycle.Lifecycle[string]
	live      *resolver.Resolver[string]
	routes    http.Handler
}

func newPlatform(client dynamic.Interface, selector string, log *slog.Logger) (*platform, error) {
	p := &platform{
		lifecycle: lifecycle.New[string](lifecycle.Options{Logger: log}),
		live:      resolver.New(resolver.Namespaces(client.Resource(namespaceResource()), selector)),
	}
	cluster := fission.Cluster{Client: client}
	for _, add := range []func(fission.Cluster, *slog.Logger) error{
		p.addRouter,
	} {
		if err := add(cluster, log); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *platform) addRouter(cluster fission.Cluster, log *slog.Logger) error {
	routes, err := router.New(cluster, routerHost{newHost(log, "router")}, router.Options{})
	if err != nil {
		return err
	}
	p.routes = routes
	return p.lifecycle.Register("router", routes)
}

// run blocks until ctx ends and every namespace has stopped.
func (p *platform) run(ctx context.Context) error { return p.lifecycle.Run(ctx, p.live) }

func namespaceResource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
}
