package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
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

// tenantCache implements cache.Cache. read.go has its Get and List.
type tenantCache struct {
	settings
	tenants    *Tenants
	source     lifecycle.Source[string]
	started    latch
	synced     latch
	failed     atomic.Bool // Start has ended unasked, with an error
	goroutines goroutines
	replays    replays
	left       atomic.Pointer[[]string] // the tenants when it was stopped
	types      sync.Map                 // from the reflect.Type of a typed object to its kindID

	mu    sync.RWMutex
	kinds map[kindID]*informer
}

func newTenantCache(t *Tenants, config *rest.Config, opts cache.Options) (*tenantCache, error) {
	s, err := newSettings(config, opts, t.opts)
	if err != nil {
		return nil, err
	}
	c := &tenantCache{
		settings: s, tenants: t, source: t.opts.Source, kinds: map[kindID]*informer{},
		started: newLatch("cache start"), synced: newLatch("cache"), goroutines: goroutines{ended: make(chan struct{})},
		replays: replays{asked: make(chan struct{}, 1)},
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

// Start blocks until ctx ends and, unless another cache goes on, every namespace
// has stopped. Reads then get what the cache last held.
func (c *tenantCache) Start(ctx context.Context) (err error) {
	stopGoroutines, ok := c.goroutines.start(ctx)
	if !ok {
		return errors.New("controllerruntime: informer already started: the cache was started twice")
	}
	defer stopGoroutines()
	defer func() { c.failed.Store(err != nil && ctx.Err() == nil) }()
	t := c.tenants
	if err := t.join(ctx, c.source); err != nil {
		return err
	}
	for _, key := range append(slices.Collect(maps.Keys(c.pinned)), clusterKey) {
		_ = t.fixed.lifecycle.Add(ctx, key) // it fails only once ctx or the engine has ended
	}
	c.started.release()
	c.goroutines.run(c.awaitFirstSync)
	c.goroutines.run(c.replayOnRequest)
	select {
	case <-t.engine.done:
	case <-ctx.Done():
		c.keep()
	}
	if t.engine.leave() {
		return t.engine.err
	}
	for _, k := range c.informers() {
		k.removed.release()
		k.uninstall(context.WithoutCancel(ctx))
	}
	return nil
}

func (c *tenantCache) keep() {
	synced, tenants := c.tenants.lifecycle.Health().Synced, c.tenants.lifecycle.Wanted()
	for _, k := range c.informers() {
		if p := k.parts.Load(); p != nil {
			p.keep(tenants)
		}
	}
	if synced {
		c.left.Store(&tenants)
	}
}

// namespaces returns the tenants that are desired, and whether that is all of them.
func (c *tenantCache) namespaces() (_ []string, known bool) {
	lc := c.tenants.lifecycle
	synced, tenants, running := lc.Health().Synced, lc.Wanted(), lc.Health().Running
	if left := c.left.Load(); left != nil {
		return *left, true
	}
	return tenants, synced && running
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
	return c.synced.wait(ctx, c.goroutines.ended) || c.failed.Load()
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
	if p := k.parts.Load(); p != nil && p.tenants != nil && c.syncWaitsFor(ctx) {
		return k, nil
	}
	if !k.synced.wait(ctx, c.goroutines.ended) {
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
	if c.started.isDone() {
		c.goroutines.run(k.uninstall)
	} else {
		k.uninstall(context.Background()) // at once, or it would gate the first namespaces
	}
	return nil
}

// identify remembers typed objects, because asking the Scheme is a good part of a Get.
func (c *tenantCache) identify(obj runtime.Object) (kindID, error) {
	if id, ok := c.types.Load(reflect.TypeOf(obj)); ok && !reflect.ValueOf(obj).IsNil() {
		return id.(kindID), nil
	}
	gvk, err := apiutil.GVKForObject(obj, c.Scheme)
	id := kindID{gvk, formOf(obj)}
	if err == nil && id.form == typed {
		if gvks, _, _ := c.Scheme.ObjectKinds(obj); len(gvks) == 1 {
			c.types.Store(reflect.TypeOf(obj), id)
		}
	}
	return id, err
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
		p := k.parts.Load()
		if p == nil || p.tenants == nil {
			return false
		}
		_, err := p.tenants.view.Get(namespace, "")
		return apierrors.IsNotFound(err)
	})
}

// declare returns id's informer, starting it in every namespace if it is new. A
// kind that is only read holds up no namespace's start.
func (c *tenantCache) declare(id kindID, onlyRead bool) (*informer, error) {
	if k := c.find(id); k != nil {
		return k, nil
	}
	mapping, err := c.Mapper.RESTMapping(id.gvk.GroupKind(), id.gvk.Version) // may ask the server
	if meta.IsNoMatchError(err) && c.optional[id.gvk.GroupKind()] {
		mapping = nil
	} else if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if k := c.kinds[id]; k != nil {
		return k, nil
	}
	if c.left.Load() != nil {
		return nil, fmt.Errorf("%s: %w, and the cache has stopped", id.gvk.Kind, informerset.ErrNotSynced)
	}
	k, err := newInformer(c, id, mapping, onlyRead)
	if err == nil {
		c.kinds[id] = k
	}
	return k, err
}
