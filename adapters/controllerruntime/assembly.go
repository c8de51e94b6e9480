package controllerruntime

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
	"github.com/tenure/tenure/adapters/rights"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
	"github.com/tenure/tenure/resolver/shard"
)

// An assembly is what the Options ask for that needs a server. It is made with the first
// cache, which brings the rest.Config, and does not change after that.
type assembly struct {
	mu     sync.Mutex
	source lifecycle.Source[string]
	// direct reads and writes without a cache.
	direct client.Client
	// holder is nil without Options.Rights. It is made before there is a server, and so has a
	// client that is filled in later.
	holder       *rights.Holder
	holderClient struct{ dynamic.Interface }
}

func (t *Tenants) newHolder() (_ *rights.Holder, err error) {
	opts := t.opts.Rights
	if opts.Finished == nil {
		opts.Finished = t.awaitFinalized
	}
	t.assembly.holder, err = rights.New(&t.assembly.holderClient, opts)
	return t.assembly.holder, err
}

// assemble does nothing for any cache but the first.
func (t *Tenants) assemble(c *caches.Cache) (err error) {
	a := &t.assembly
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.source != nil {
		return nil
	}
	a.direct, err = client.New(c.Config(), client.Options{HTTPClient: c.HTTPClient, Scheme: c.Scheme, Mapper: c.Mapper})
	if err != nil {
		return err
	}
	a.holderClient.Interface, err = dynamic.NewForConfigAndClient(c.Config(), c.HTTPClient)
	if err != nil {
		return err
	}
	a.source, err = t.newSource(c)
	return err
}

func (t *Tenants) newSource(c *caches.Cache) (source lifecycle.Source[string], err error) {
	source = t.opts.Source
	if source == nil {
		server, err := metadata.NewForConfigAndClient(c.Config(), c.HTTPClient)
		if err != nil {
			return nil, err
		}
		source = resolver.Namespaces(server.Resource(corev1.SchemeGroupVersion.WithResource("namespaces")), t.opts.Selector)
	}
	if t.opts.offboards() {
		source, err = t.withOffboarding(c, source)
		if err != nil {
			return nil, fmt.Errorf("Options.Finalizers, Records and Departed make an offboard source, which fails: %w", err)
		}
	}
	if t.opts.Shards != (shard.Options{}) {
		source, err = shard.New(c.Config(), source, t.opts.Shards)
		if err != nil {
			return nil, fmt.Errorf("Options.Shards: %w", err)
		}
	}
	return source, nil
}

func (t *Tenants) withOffboarding(c *caches.Cache, source lifecycle.Source[string]) (lifecycle.Source[string], error) {
	opts := offboard.Options[string]{GracePeriod: t.opts.GracePeriod, DrainTimeout: t.opts.DrainTimeout, Departed: t.depart}
	if len(t.opts.Finalizers) > 0 {
		opts.Drain = t.drainFinalizers
	}
	if records := t.opts.Records; records != (Records{}) {
		core, err := corev1client.NewForConfigAndClient(c.Config(), c.HTTPClient)
		if err != nil {
			return nil, err
		}
		opts.Records, opts.Name = core.ConfigMaps(records.Namespace), records.Name
	}
	return offboard.New(source, opts)
}

// depart releases the rights while the record still stands, so that a crash cannot lose that step.
func (t *Tenants) depart(ctx context.Context, d offboard.Departure[string]) error {
	if holder := t.assembly.holder; holder != nil && d.Reason == offboard.Deselected {
		if err := holder.Release(ctx, d.Key); err != nil {
			return err
		}
	}
	if t.opts.Departed == nil {
		return nil
	}
	return t.opts.Departed(context.WithValue(ctx, clientKey{}, t.assembly.direct), d)
}

type clientKey struct{}

// ClientOf returns a client for the context of a call of Options.Departed, and nil for any other.
// It has the manager's scheme, and no cache, since the tenant is no longer watched.
func ClientOf(ctx context.Context) client.Client {
	c, _ := ctx.Value(clientKey{}).(client.Client)
	return c
}
