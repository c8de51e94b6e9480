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

// An assembly holds the source and the clients that the Options ask for. They need a rest.Config, so
// they are made with the first cache, and do not change after that.
type assembly struct {
	// mu is held while a cache fills in the fields.
	mu     sync.Mutex
	source lifecycle.Source[string]
	// direct reads and writes without a cache.
	direct client.Client
	// holder is nil without Options.Rights. New makes it before there is a rest.Config, so it gets
	// holderClient, which the first cache fills in.
	holder       *rights.Holder
	holderClient struct{ dynamic.Interface }
}

// newHolder makes the subscriber of Options.Rights, and keeps it in the assembly.
func (t *Tenants) newHolder() (_ *rights.Holder, err error) {
	opts := t.opts.Rights
	if opts.Finished == nil {
		opts.Finished = t.awaitFinalized
	}
	t.assembly.holder, err = rights.New(&t.assembly.holderClient, opts)
	return t.assembly.holder, err
}

// assemble fills in the assembly from the first cache. It does nothing for later caches.
func (t *Tenants) assemble(c *caches.Cache) (err error) {
	a := &t.assembly
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.source != nil {
		return nil
	}
	opts := client.Options{HTTPClient: c.HTTPClient, Scheme: c.Scheme, Mapper: c.Mapper}
	a.direct, err = client.New(c.Config(), opts)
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

// newSource returns the source of the tenants, wrapped for offboarding and then for shards if the
// Options ask for those.
func (t *Tenants) newSource(c *caches.Cache) (source lifecycle.Source[string], err error) {
	source = t.opts.Source
	if source == nil {
		server, err := metadata.NewForConfigAndClient(c.Config(), c.HTTPClient)
		if err != nil {
			return nil, err
		}
		namespaces := server.Resource(corev1.SchemeGroupVersion.WithResource("namespaces"))
		source = resolver.Namespaces(namespaces, t.opts.Selector)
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

// withOffboarding wraps source in one that drains, records and departs its tenants.
func (t *Tenants) withOffboarding(c *caches.Cache, source lifecycle.Source[string]) (lifecycle.Source[string], error) {
	opts := offboard.Options[string]{
		GracePeriod:  t.opts.GracePeriod,
		DrainTimeout: t.opts.DrainTimeout,
		Departed:     t.depart,
	}
	if len(t.opts.Finalizers) > 0 {
		opts.Drain = t.drainFinalizers
	}
	if records := t.opts.Records; records != (Records{}) {
		core, err := corev1client.NewForConfigAndClient(c.Config(), c.HTTPClient)
		if err != nil {
			return nil, err
		}
		opts.Records = core.ConfigMaps(records.Namespace)
		opts.Name = records.Name
	}
	return offboard.New(source, opts)
}

// depart is the offboard source's Departed. It releases a deselected tenant's RoleBinding, and then
// calls Options.Departed. The tenant's record still exists then, so a crash loses neither step.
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

// ClientOf returns the client for Options.Departed to use, given the context of that call. The client
// has the manager's scheme, and no cache, since the tenant is no longer watched. For any other context
// ClientOf returns nil.
func ClientOf(ctx context.Context) client.Client {
	c, _ := ctx.Value(clientKey{}).(client.Client)
	return c
}
