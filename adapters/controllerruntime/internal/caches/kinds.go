package caches

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenure/tenure/informerset"
)

// A use says why a kind is cached.
type use bool

const (
	// asked is the use of a kind that a controller, a handler or an index needs.
	asked use = true
	// onlyRead is that of any other. Such a kind holds up no namespace's start.
	onlyRead use = false
)

// GetInformer implements cache.Informers.
func (c *Cache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	id, err := c.identify(obj)
	if err != nil {
		return nil, err
	}
	return c.getInformer(ctx, id, opts)
}

// GetInformerForKind implements cache.Informers.
func (c *Cache) GetInformerForKind(ctx context.Context, gvk schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	obj, err := c.Scheme.New(gvk)
	if err != nil {
		return nil, err
	}
	return c.getInformer(ctx, kindID{gvk, formOf(obj)}, opts)
}

func (c *Cache) getInformer(ctx context.Context, id kindID, opts []cache.InformerGetOption) (cache.Informer, error) {
	k, err := c.declare(ctx, id, asked)
	if err != nil {
		return nil, err
	}
	var get cache.InformerGetOptions
	for _, opt := range opts {
		opt(&get)
	}
	if !c.started.IsDone() || k.HasSynced() || get.BlockUntilSynced != nil && !*get.BlockUntilSynced {
		return k, nil
	}
	if p := k.parts.Load(); p != nil && p.tenants != nil && c.syncWaitsFor(ctx) {
		return k, nil
	}
	if !k.synced.Wait(ctx, c.ended.Done()) {
		return nil, apierrors.NewTimeoutError(fmt.Sprintf("gave up waiting for the informer of %s to sync", id.gvk.Kind), 0)
	}
	return k, nil
}

// IndexField implements client.FieldIndexer.
func (c *Cache) IndexField(ctx context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	id, err := c.identify(obj)
	if err != nil {
		return err
	}
	k, err := c.declare(ctx, id, asked)
	if err != nil {
		return err
	}
	return k.addIndex(fieldIndex(field), extract)
}

// RemoveInformer does not wait for handlers, so one of them may call it.
func (c *Cache) RemoveInformer(ctx context.Context, obj client.Object) error {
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
	k.markRemoved()
	if c.started.IsDone() {
		c.group.inBackground(func() { k.uninstall(c.ctx) })
	} else {
		k.uninstall(ctx) // at once, or it would gate the first namespaces
	}
	return nil
}

// identify remembers typed objects, because asking the Scheme is a good part of a Get.
func (c *Cache) identify(obj runtime.Object) (kindID, error) {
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

// identifyItems returns the kind of a list's items.
func (c *Cache) identifyItems(list client.ObjectList) (kindID, error) {
	id, err := c.identify(list)
	id.gvk.Kind = strings.TrimSuffix(id.gvk.Kind, "List")
	return id, err
}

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
func (c *Cache) declare(ctx context.Context, id kindID, u use) (k *Informer, err error) {
	k = c.find(id)
	if k == nil {
		k, err = c.add(ctx, id, u)
	}
	if err == nil && u == asked {
		k.isAsked.Store(true)
	}
	return k, err
}

func (c *Cache) add(ctx context.Context, id kindID, u use) (*Informer, error) {
	mapping, err := c.Mapper.RESTMapping(id.gvk.GroupKind(), id.gvk.Version) // may ask the server
	var doubt error
	if err != nil && c.optional[id.gvk.GroupKind()] {
		mapping, doubt = c.lookFor(ctx, id.gvk, nil)
	} else if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if k := c.kinds[id]; k != nil {
		return k, nil
	}
	if c.isFrozen.Load() {
		return nil, fmt.Errorf("%s: %w, and the cache has stopped", id.gvk.Kind, informerset.ErrNotSynced)
	}
	k := newInformer(c, id)
	k.setDoubt(doubt)
	if err := k.start(mapping, u); err != nil {
		k.markRemoved()
		return nil, err
	}
	c.kinds[id] = k
	return k, nil
}
