package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// tenantCache implements cache.Cache. reader.go has its Get and List.
type tenantCache struct {
	settings
	tenants *Tenants
	source  lifecycle.Source[string]
	cluster *clusterScope
	started latch
	synced  latch
	failed  atomic.Bool // Start has ended unasked, with an error
	crew    crew

	mu    sync.RWMutex
	kinds map[kindID]*informer
}

func newTenantCache(t *Tenants, config *rest.Config, opts cache.Options) (*tenantCache, error) {
	s, err := newSettings(config, opts)
	if err != nil {
		return nil, err
	}
	c := &tenantCache{
		settings: s, tenants: t, source: t.opts.Source, kinds: map[kindID]*informer{},
		cluster: newClusterScope(),
		started: newLatch("cache start"), synced: newLatch("cache"), crew: crew{ended: make(chan struct{})},
	}
	if c.source == nil {
		namespaces, err := metadata.NewForConfigAndClient(s.config, s.HTTPClient)
		if err != nil {
			return nil, err
		}
		c.source = resolver.Namespaces(namespaces.Resource(corev1.SchemeGroupVersion.WithResource("namespaces")), t.opts.Selector)
	}
	return c, nil
}

// Start blocks until ctx ends and every namespace has stopped.
func (c *tenantCache) Start(ctx context.Context) (err error) {
	stopCrew, ok := c.crew.start(ctx)
	if !ok {
		return errors.New("controllerruntime: the cache was started twice")
	}
	defer stopCrew()
	stopCluster, err := c.cluster.start(ctx)
	defer func() {
		err = errors.Join(err, stopCluster())
		c.failed.Store(err != nil && ctx.Err() == nil)
	}()
	if err != nil {
		return err
	}
	c.started.release()
	c.crew.run(c.awaitFirstSync)
	return c.tenants.lifecycle.Run(ctx, resolver.New(c.source, c.cluster))
}

func (c *tenantCache) awaitFirstSync(ctx context.Context) {
	if c.tenants.lifecycle.WaitReady(ctx) != nil {
		return
	}
	for _, k := range c.informers() {
		if !k.synced.wait(ctx, k.removed.done) && ctx.Err() != nil {
			return
		}
	}
	c.synced.release()
}

// WaitForCacheSync is also true once Start has failed: a manager reads that error
// only afterwards, and would otherwise hang in silence.
func (c *tenantCache) WaitForCacheSync(ctx context.Context) bool {
	if c.syncWaitsFor(ctx) {
		return false
	}
	return c.synced.wait(ctx, c.crew.ended) || c.failed.Load()
}

// syncWaitsFor reports whether ctx is a subscriber's, which the first sync is
// still waiting for.
func (c *tenantCache) syncWaitsFor(ctx context.Context) bool {
	return c.tenants.lifecycle.Awaits(ctx) && !c.tenants.lifecycle.Health().Ready
}

// NeedLeaderElection keeps the cache warm on standby replicas.
func (c *tenantCache) NeedLeaderElection() bool { return false }

func (c *tenantCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	id, err := c.identify(obj)
	if err != nil {
		return nil, err
	}
	return c.getInformer(ctx, id, opts)
}

func (c *tenantCache) GetInformerForKind(ctx context.Context, gvk schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	obj, err := c.Scheme.New(gvk)
	if err != nil {
		return nil, err
	}
	return c.getInformer(ctx, kindID{gvk, formOf(obj)}, opts)
}

func (c *tenantCache) getInformer(ctx context.Context, id kindID, opts []cache.InformerGetOption) (cache.Informer, error) {
	k, err := c.declare(id, false)
	if err != nil {
		return nil, err
	}
	var get cache.InformerGetOptions
	for _, opt := range opts {
		opt(&get)
	}
	if !c.started.isDone() || k.HasSynced() || get.BlockUntilSynced != nil && !*get.BlockUntilSynced {
		return k, nil
	}
	if !k.clusterScoped && c.syncWaitsFor(ctx) {
		return k, nil
	}
	if !k.synced.wait(ctx, c.crew.ended) {
		return nil, apierrors.NewTimeoutError(fmt.Sprintf("gave up waiting for the informer of %s to sync", id.gvk.Kind), 0)
	}
	return k, nil
}

func (c *tenantCache) IndexField(_ context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	id, err := c.identify(obj)
	if err != nil {
		return err
	}
	k, err := c.declare(id, false)
	if err != nil {
		return err
	}
	return k.addIndex(fieldIndex(field), extract)
}

// RemoveInformer does not wait for handlers, so one of them may call it.
func (c *tenantCache) RemoveInformer(_ context.Context, obj client.Object) error {
	id, err := c.identify(obj)
	if err != nil {
		return err
	}
	c.mu.Lock()
	k := c.kinds[id]
	delete(c.kinds, id)
	c.mu.Unlock()
	if k == nil {
		return nil
	}
	k.removed.release()
	closeView := func(ctx context.Context) { _ = k.view.Close(ctx) } // LeftScope reaches no user code that could fail
	if c.started.isDone() {
		c.crew.run(closeView)
	} else {
		closeView(context.Background()) // at once, or it would gate the first namespaces
	}
	return nil
}

func (c *tenantCache) identify(obj runtime.Object) (kindID, error) {
	gvk, err := apiutil.GVKForObject(obj, c.Scheme)
	return kindID{gvk, formOf(obj)}, err
}

func (c *tenantCache) find(id kindID) *informer {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.kinds[id]
}

func (c *tenantCache) informers() []*informer {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.kinds))
}

// canRead reports whether some kind has synced in namespace.
func (c *tenantCache) canRead(namespace string) bool {
	return slices.ContainsFunc(c.informers(), func(k *informer) bool {
		_, err := k.view.Get(namespace, "")
		return !k.clusterScoped && apierrors.IsNotFound(err)
	})
}

// declare returns id's informer, starting it in every namespace if it is new. A
// kind that is only read is optional: one stray read of a forbidden kind must
// not fail the start of every later namespace.
func (c *tenantCache) declare(id kindID, optional bool) (*informer, error) {
	if k := c.find(id); k != nil {
		return k, nil
	}
	mapping, err := c.Mapper.RESTMapping(id.gvk.GroupKind(), id.gvk.Version) // may ask the server
	if err != nil {
		return nil, err
	}
	set, clusterScoped := c.tenants.set, isClusterScoped(mapping)
	if clusterScoped {
		set = c.cluster.set
	}
	feed, err := c.feed(id, mapping, optional || clusterScoped)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if k := c.kinds[id]; k != nil {
		return k, nil
	}
	view, err := informerset.Watch(set, mapping.Resource.GroupResource().String(), feed)
	if err != nil {
		return nil, err
	}
	c.kinds[id] = newInformer(c, id.gvk, view, clusterScoped)
	return c.kinds[id], nil
}
