package caches

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/informerset"
)

// pageSize bounds the memory of a list of metadata.
const pageSize = 500

// A Slice is one kind in one namespace.
type Slice struct {
	informer       *Informer
	parts          *parts
	part           *part
	key, namespace string
}

// Slices returns one for each kind that some cache watches in namespace. The error names the
// optional kinds that are not watched, although they may be installed.
func (g *Group) Slices(namespace string) (all []Slice, unknown error) {
	for k := range g.informers {
		if s, err := k.slice(namespace); err == nil {
			all = append(all, s)
		} else if errors.Is(err, informerset.ErrNotSynced) {
			unknown = errors.Join(unknown, err)
		}
	}
	return all, unknown
}

// SlicesOf returns a Slice for each form in which kind is cached, such as typed or as metadata.
// It starts the kind's watches if there is none, and returns none for a kind that is absent.
func (c *Cache) SlicesOf(ctx context.Context, kind client.Object, namespace string) (all []Slice, err error) {
	id, err := c.identify(kind)
	if err != nil {
		return nil, err
	}
	forms := slices.DeleteFunc(c.informers(), func(k *Informer) bool { return k.id.gvk != id.gvk })
	if len(forms) == 0 {
		k, err := c.declare(ctx, id, asked)
		if err != nil {
			return nil, err
		}
		forms = append(forms, k)
	}
	for _, k := range forms {
		if s, err := k.slice(namespace); err == nil {
			all = append(all, s)
		} else if !errors.Is(err, ErrKindAbsent) {
			return nil, err
		}
	}
	return all, nil
}

func (k *Informer) slice(namespace string) (Slice, error) {
	p := k.parts.Load()
	if p == nil {
		return Slice{}, k.whyUnserved()
	}
	part, key := p.locate(namespace)
	if part == nil || p.clusterScoped {
		return Slice{}, k.outOfScope(namespace)
	}
	if only := selectedNamespace(part.config.FieldSelector); only != "" && only != namespace {
		return Slice{}, k.outOfScope(namespace)
	}
	return Slice{k, p, part, key, namespace}, nil
}

// Kind names the kind of the objects.
func (s Slice) Kind() string { return s.informer.id.gvk.Kind }

// Resource names the kind as rights do.
func (s Slice) Resource() string { return s.part.resource }

// IsAsked reports whether a controller, a handler or an index needs the kind. Otherwise it has
// only been read.
func (s Slice) IsAsked() bool { return s.informer.isAsked.Load() }

// FollowsTenant reports whether its watch starts and stops with the tenant.
func (s Slice) FollowsTenant() bool { return s.part == s.parts.tenants }

// IsPinned reports whether the kind is reconciled in the namespace even if that is no tenant.
func (s Slice) IsPinned() bool { return !s.FollowsTenant() && s.informer.cache.pinned[s.namespace] }

// IsSynced reports whether the Slice can be read.
func (s Slice) IsSynced() bool { return s.part.whyUnread(s.key) == nil }

// IsRefused reports whether the Slice cannot be read, because the server forbids its watch.
func (s Slice) IsRefused() bool { return apierrors.IsForbidden(s.part.whyUnread(s.key)) }

// Await blocks until the kind has synced or failed in a namespace that runs, or ctx ends.
func (s Slice) Await(ctx context.Context) { _ = s.part.view.Wait(ctx, s.key) }

// Objects returns the cache's own objects, which must not be changed. They may be packed, as an Event's.
func (s Slice) Objects() ([]client.Object, error) { return s.part.list(s.key, s.namespace, nil) }

// Get returns one of Objects.
func (s Slice) Get(name string) (client.Object, error) {
	return s.part.view.Get(s.key, s.part.nameOf(s.namespace, name))
}

// IsMalformed reports whether the object exists, but a transform or its Go type has never accepted it.
func (s Slice) IsMalformed(name string) bool {
	_, err := s.Get(name)
	return err != nil && !apierrors.IsNotFound(err) && s.IsSynced()
}

// Replay gives objects to the handlers again, as new ones. It does not wait.
func (s Slice) Replay(objs ...client.Object) { s.part.view.Replay(s.key, objs...) }

// ReplayAll is Replay for every object. The handlers get those of a kind that has yet to sync anyway.
func (s Slice) ReplayAll() {
	objs, _ := s.Objects()
	s.Replay(objs...)
}

// Flush blocks until the handlers have received the events so far, or ctx ends.
func (s Slice) Flush(ctx context.Context) error { return s.part.view.Flush(ctx, s.key) }

// EachOnServer lists the metadata of the objects that the cache's selectors accept, a page at a
// time, and calls f with each.
func (s Slice) EachOnServer(ctx context.Context, f func(metav1.Object)) error {
	c := s.informer.cache
	server, err := metadata.NewForConfigAndClient(c.config, c.HTTPClient)
	if err != nil {
		return err
	}
	opts := selectorsOf(s.part.config)
	opts.Limit = pageSize
	for {
		page, err := server.Resource(s.parts.resource).Namespace(s.namespace).List(ctx, opts)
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

// Client returns one for the objects, which does not decode them.
func (s Slice) Client() (dynamic.ResourceInterface, error) {
	untyped, err := s.informer.cache.untypedClient()
	if err != nil {
		return nil, err
	}
	return dynamic.New(untyped).Resource(s.parts.resource).Namespace(s.namespace), nil
}
