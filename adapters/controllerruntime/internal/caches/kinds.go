package caches

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenure/tenure/informerset"
)

// A use says why a kind is cached.
type use bool

const (
	// required is the use of a kind that a controller, a handler or an index needs.
	required use = true
	// onlyRead is that of any other. Such a kind holds up no namespace's start.
	onlyRead use = false
)

// GetInformer implements cache.Informers.
func (c *Cache) GetInformer(
	ctx context.Context, obj client.Object, opts ...cache.InformerGetOption,
) (cache.Informer, error) {
	id, err := c.identify(obj)
	if err != nil {
		return nil, err
	}
	return c.getInformer(ctx, id, opts)
}

// GetInformerForKind implements cache.Informers.
func (c *Cache) GetInformerForKind(
	ctx context.Context, gvk schema.GroupVersionKind, opts ...cache.InformerGetOption,
) (cache.Informer, error) {
	obj, err := c.Scheme.New(gvk)
	if err != nil {
		return nil, err
	}
	return c.getInformer(ctx, kindID{gvk: gvk, form: formOf(obj)}, opts)
}

// getInformer declares the kind as required. Once the cache has started, it blocks until the kind has
// synced or ctx ends, unless opts say not to.
func (c *Cache) getInformer(ctx context.Context, id kindID, opts []cache.InformerGetOption) (cache.Informer, error) {
	inf, err := c.declare(ctx, id, required)
	if err != nil {
		return nil, err
	}
	var get cache.InformerGetOptions
	for _, opt := range opts {
		opt(&get)
	}
	if !c.started.IsDone() || inf.HasSynced() || !ptr.Deref(get.BlockUntilSynced, true) {
		return inf, nil
	}
	if parts := inf.parts.Load(); parts != nil && parts.tenants != nil && c.syncWaitsFor(ctx) {
		return inf, nil
	}
	if !inf.synced.Wait(ctx, c.ended.Done()) {
		message := fmt.Sprintf("gave up waiting for the informer of %s to sync", id.gvk.Kind)
		return nil, apierrors.NewTimeoutError(message, 0)
	}
	return inf, nil
}

// IndexField implements client.FieldIndexer.
func (c *Cache) IndexField(ctx context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	id, err := c.identify(obj)
	if err != nil {
		return err
	}
	inf, err := c.declare(ctx, id, required)
	if err != nil {
		return err
	}
	return inf.addIndex(fieldIndex(field), extract)
}

// RemoveInformer implements cache.Informers. It does not wait for handlers, so one of them may call it.
func (c *Cache) RemoveInformer(ctx context.Context, obj client.Object) error {
	id, err := c.identify(obj)
	if err != nil {
		return err
	}
	c.mu.Lock()
	inf := c.kinds[id]
	delete(c.kinds, id)
	c.mu.Unlock()
	if inf == nil {
		return nil
	}
	inf.markRemoved()
	if c.started.IsDone() {
		c.group.inBackground(func() { inf.uninstall(c.ctx) })
	} else {
		// Work in the background begins only with the cache, and the first namespaces would then wait
		// for this kind.
		inf.uninstall(ctx)
	}
	return nil
}

// identify returns the kind and the form of obj. It remembers those of typed objects, because asking
// the Scheme is a good part of the time of a Get.
func (c *Cache) identify(obj runtime.Object) (kindID, error) {
	if id, ok := c.types.Load(reflect.TypeOf(obj)); ok && !reflect.ValueOf(obj).IsNil() {
		return id.(kindID), nil
	}
	gvk, err := apiutil.GVKForObject(obj, c.Scheme)
	id := kindID{gvk: gvk, form: formOf(obj)}
	if err == nil && id.form == typed {
		if gvks, _, _ := c.Scheme.ObjectKinds(obj); len(gvks) == 1 {
			c.types.Store(reflect.TypeOf(obj), id)
		}
	}
	return id, err
}

// identifyItems returns the kind of a list's items.
func (c *Cache) identifyItems(list client.ObjectList) (kindID, error) {
	id, err := c.identify(list)
	id.gvk.Kind = strings.TrimSuffix(id.gvk.Kind, "List")
	return id, err
}

// find returns id's Informer, or nil.
func (c *Cache) find(id kindID) *Informer {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.kinds[id]
}

func (c *Cache) informers() []*Informer {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.kinds))
}

// declare returns id's informer, starting it in every namespace if it is new.
func (c *Cache) declare(ctx context.Context, id kindID, u use) (inf *Informer, err error) {
	inf = c.find(id)
	if inf == nil {
		inf, err = c.add(ctx, id, u)
	}
	if err == nil && u == required {
		inf.isRequired.Store(true)
	}
	return inf, err
}

// add makes and starts id's Informer, unless another goroutine has done so meanwhile.
func (c *Cache) add(ctx context.Context, id kindID, u use) (*Informer, error) {
	// These may ask the server, so they come before the lock is taken.
	mapping, err := c.Mapper.RESTMapping(id.gvk.GroupKind(), id.gvk.Version)
	var discoveryErr error
	if err != nil {
		if !c.optional[id.gvk.GroupKind()] {
			return nil, err
		}
		mapping, discoveryErr = c.discover(ctx, id.gvk, nil)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if inf := c.kinds[id]; inf != nil {
		return inf, nil
	}
	if c.isFrozen.Load() {
		return nil, fmt.Errorf("%s: %w, and the cache has stopped", id.gvk.Kind, informerset.ErrNotSynced)
	}
	inf := newInformer(c, id)
	inf.setDiscoveryErr(discoveryErr)
	if err := inf.start(mapping, u); err != nil {
		inf.markRemoved()
		return nil, err
	}
	c.kinds[id] = inf
	return inf, nil
}

// A form is the Go shape in which a kind is cached. Each has its own watch.
type form int

const (
	typed form = iota
	unstructuredForm
	metadataOnly
)

// A kindID names one Informer of a cache.
type kindID struct {
	gvk  schema.GroupVersionKind
	form form
}

func formOf(obj runtime.Object) form {
	switch obj.(type) {
	case runtime.Unstructured:
		return unstructuredForm
	case *metav1.PartialObjectMetadata, *metav1.PartialObjectMetadataList:
		return metadataOnly
	}
	return typed
}
