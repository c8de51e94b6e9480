package caches

import (
	"cmp"
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// pageSize bounds the memory of a list of metadata.
const pageSize = 500

// A Collection is the objects of one kind in one namespace, and the part that holds them. For a
// cluster-scoped kind the namespace is "". Collections are comparable.
type Collection struct {
	informer  *Informer
	parts     *partSet
	part      *part
	namespace string
}

// Collections returns a Collection for each kind that some cache watches in namespace, sorted by kind.
// The error names the optional kinds that are not watched, although they may be installed.
func (g *Group) Collections(namespace string) (all []Collection, unknown error) {
	byKind := func(a, b *Informer) int {
		return cmp.Or(cmp.Compare(a.id.gvk.Kind, b.id.gvk.Kind), cmp.Compare(a.id.gvk.Group, b.id.gvk.Group))
	}
	for _, inf := range slices.SortedFunc(g.informers, byKind) {
		collection, err := inf.collection(namespace)
		if err == nil {
			all = append(all, collection)
		} else if errors.Is(err, informerset.ErrNotSynced) {
			unknown = errors.Join(unknown, err)
		}
	}
	return all, unknown
}

// CollectionsOf returns a Collection for each form in which kind is cached, such as typed or as
// metadata. It starts the kind's watches if there is none, and returns none for a kind that is absent.
func (c *Cache) CollectionsOf(ctx context.Context, kind client.Object, namespace string) (all []Collection, err error) {
	id, err := c.identify(kind)
	if err != nil {
		return nil, err
	}
	forms := slices.DeleteFunc(c.informers(), func(inf *Informer) bool { return inf.id.gvk != id.gvk })
	if len(forms) == 0 {
		inf, err := c.declare(ctx, id, required)
		if err != nil {
			return nil, err
		}
		forms = append(forms, inf)
	}
	for _, inf := range forms {
		collection, err := inf.collection(namespace)
		if err == nil {
			all = append(all, collection)
		} else if !errors.Is(err, ErrKindAbsent) {
			return nil, err
		}
	}
	return all, nil
}

// collection returns the kind's Collection in namespace. It fails if the kind is not served, or is not
// watched there.
func (inf *Informer) collection(namespace string) (Collection, error) {
	parts := inf.parts.Load()
	if parts == nil {
		return Collection{}, inf.notServedError()
	}
	part, _ := parts.locate(namespace)
	if part == nil || parts.clusterScoped {
		return Collection{}, inf.notWatchedHereError(namespace)
	}
	if only := selectedNamespace(part.config.FieldSelector); only != "" && only != namespace {
		return Collection{}, inf.notWatchedHereError(namespace)
	}
	return Collection{informer: inf, parts: parts, part: part, namespace: namespace}, nil
}

// Kind names the kind of the objects.
func (c Collection) Kind() string { return c.informer.id.gvk.Kind }

// Resource names the kind as RBAC does.
func (c Collection) Resource() string { return c.part.resource }

// IsRequired reports whether a controller, a handler or an index needs the kind. Otherwise it has
// only been read.
func (c Collection) IsRequired() bool { return c.informer.isRequired.Load() }

// FollowsTenant reports whether its watch starts and stops with the tenant.
func (c Collection) FollowsTenant() bool { return c.part == c.parts.tenants }

// IsPinned reports whether the kind is reconciled in the namespace even if that is no tenant.
func (c Collection) IsPinned() bool {
	return !c.FollowsTenant() && c.informer.cache.pinned[c.namespace]
}

// IsSynced reports whether the Collection can be read.
func (c Collection) IsSynced() bool { return c.part.readError(c.key()) == nil }

// IsRefused reports whether the Collection cannot be read, because the server forbids its watch.
func (c Collection) IsRefused() bool { return apierrors.IsForbidden(c.part.readError(c.key())) }

// Await blocks until the kind has synced or failed in a namespace that runs, or ctx ends.
func (c Collection) Await(ctx context.Context) { _ = c.part.view.Wait(ctx, c.key()) }

// Objects returns the cache's own objects, which must not be changed. They may be packed, as an Event's.
func (c Collection) Objects() ([]client.Object, error) { return c.part.list(c.key(), c.namespace, nil) }

// Get returns the one of Objects that has the name.
func (c Collection) Get(name string) (client.Object, error) {
	return c.part.view.Get(c.key(), c.part.nameOf(c.namespace, name))
}

// IsMalformed reports whether the object exists, but a transform or its Go type has never accepted it.
func (c Collection) IsMalformed(name string) bool {
	_, err := c.Get(name)
	return err != nil && !apierrors.IsNotFound(err) && c.IsSynced()
}

// Replay gives objects to the handlers again, as new ones. It does not wait.
func (c Collection) Replay(objs ...client.Object) { c.part.view.Replay(c.key(), objs...) }

// ReplayAll is Replay for every object. It does nothing if the kind has yet to sync, since the
// handlers will then receive its objects anyway.
func (c Collection) ReplayAll() {
	objs, _ := c.Objects()
	c.Replay(objs...)
}

// Flush blocks until the handlers have received the events so far, or ctx ends.
func (c Collection) Flush(ctx context.Context) error { return c.part.view.Flush(ctx, c.key()) }

// EachOnServer lists the metadata of the objects that the cache's selectors accept, a page at a
// time, and calls f with each.
func (c Collection) EachOnServer(ctx context.Context, f func(metav1.Object)) error {
	cache := c.informer.cache
	server, err := metadata.NewForConfigAndClient(cache.config, cache.HTTPClient)
	if err != nil {
		return err
	}
	opts := selectorsOf(c.part.config)
	opts.Limit = pageSize
	for {
		page, err := server.Resource(c.parts.resource).Namespace(c.namespace).List(ctx, opts)
		if err != nil {
			return err
		}
		for i := range page.Items {
			f(&page.Items[i])
		}
		if page.Continue == "" {
			return nil
		}
		opts.Continue = page.Continue
	}
}

// Client returns a client for the Collection on the server. It does not decode objects into their Go
// type, so it also works for malformed ones.
func (c Collection) Client() (dynamic.ResourceInterface, error) {
	untyped, err := c.informer.cache.untypedClient()
	if err != nil {
		return nil, err
	}
	return dynamic.New(untyped).Resource(c.parts.resource).Namespace(c.namespace), nil
}

// String names the Collection in status.
func (c Collection) String() string {
	if c.namespace == "" {
		return c.part.resource
	}
	return c.part.resource + " in " + c.namespace
}

// key returns the key under which the part's View holds the namespace.
func (c Collection) key() string {
	_, key := c.parts.locate(c.namespace)
	return key
}

// object returns the key of the Collection's object with that name.
func (c Collection) object(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: c.namespace, Name: name}
}

// isWatched reports whether the store will show a write to the collection. It will not in a namespace
// that is no tenant here, once that has stopped. If the namespace becomes a tenant later, its first
// list is later than the write.
func (c Collection) isWatched() bool {
	switch {
	case c.informer.IsStopped() || c.informer.parts.Load() != c.parts:
		return false
	case c.part.key != "" || c.part.readError(c.key()) == nil:
		return true
	}
	return c.informer.cache.group.lifecycle.Desire(c.namespace) == lifecycle.Desired
}

// revision returns how far the store has come.
func (c Collection) revision() uint64 { return c.part.view.Revision(c.key()) }

// cached returns the store's object, or nil if the store lacks it or it is malformed. It fails if the
// store cannot be read.
func (c Collection) cached(name string) (client.Object, error) {
	obj, err := c.part.view.Get(c.key(), c.part.nameOf(c.namespace, name))
	if err == nil || apierrors.IsNotFound(err) {
		return obj, nil
	}
	// err may be about this object alone, so ask about the store.
	return nil, c.part.readError(c.key())
}
