package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/informerset"
)

// parts are the Views of one kind. No two of them hold the same namespace.
type parts struct {
	all           []*part
	tenants       *part
	pinned        map[string]*part
	whole         *part // if set, it is the only one
	clusterScoped bool
	requests      *requests
	uninstalled   atomic.Bool // the kind is gone, and its objects with it
}

// A part is one View, and its settings.
type part struct {
	view     *informerset.View[string, client.Object]
	config   cache.Config
	spanning bool                  // its one key holds several namespaces
	left     atomic.Pointer[still] // set when the cache stops
}

// A still is what a part held when its cache stopped. A manager stops its webhooks
// after its caches, and they expect to read to the end.
type still struct {
	objects map[string]map[string]client.Object // by key and name; nil for a key that had not synced
	partial error                               // of ListAll
}

// watch starts id's kind wherever the settings place it.
func (k *informer) watch(mapping *meta.RESTMapping, onlyRead bool) (_ *parts, err error) {
	c, resource := k.cache, mapping.Resource.GroupResource().String()
	requests, err := c.requestsFor(k.id, mapping.Resource)
	if err != nil {
		return nil, err
	}
	requests.failed = k.requestFailed(resource)
	p := &parts{clusterScoped: isClusterScoped(mapping), pinned: map[string]*part{}, requests: &requests}
	places := c.placesOf(k.id.gvk)
	add := func(set *informerset.Set[string], name string, config cache.Config, feed informerset.Feed[string, client.Object]) *part {
		view, watchErr := informerset.Watch(set, name, feed)
		if err = errors.Join(err, watchErr); watchErr != nil {
			return nil
		}
		p.all = append(p.all, &part{view: view, config: config, spanning: !p.clusterScoped && len(places) == 0})
		return p.all[len(p.all)-1]
	}
	fixed := func(key, namespace, name string, config cache.Config) *part {
		feed := informerset.Reflector(func(string) namespaceClient { return requests.in(namespace, config) }, c.feedOptions(k.id, config, true))
		return add(c.tenants.fixed.set, name, config, feed.Only(func(other string) bool { return other == key }))
	}
	if p.clusterScoped || len(places) == 0 {
		p.whole = fixed(clusterKey, "", resource, c.configOf(k.id.gvk, cache.Config{}, cache.Config{}))
		return p, err
	}
	for namespace, config := range places {
		if namespace != cache.AllNamespaces {
			p.pinned[namespace] = fixed(namespace, namespace, resource+" in "+namespace, config)
			continue
		}
		clientFor := func(namespace string) namespaceClient { return requests.in(namespace, config) }
		opts := c.feedOptions(k.id, config, onlyRead || c.optional[k.id.gvk.GroupKind()])
		feed := informerset.Reflector(clientFor, opts)
		if c.tenants.opts.ClusterWide || c.clusterWide[k.id.gvk.GroupKind()] {
			feed = informerset.ClusterWide(clientFor, opts)
		}
		p.tenants = add(c.tenants.set, resource, config, feed.Only(func(namespace string) bool {
			_, pinned := places[namespace]
			return !pinned
		}))
	}
	if err != nil {
		p.close(context.Background())
		return nil, err
	}
	return p, nil
}

// close blocks until the handlers have returned.
func (p *parts) close(ctx context.Context) {
	for _, part := range p.all {
		_ = part.view.Close(ctx) // a handler's panic on an object that is gone has nowhere to show
	}
}

// locate returns the part that holds namespace and its key there, or nil.
func (p *parts) locate(namespace string) (*part, string) {
	if p.whole != nil {
		return p.whole, clusterKey
	}
	if pinned := p.pinned[namespace]; pinned != nil {
		return pinned, namespace
	}
	return p.tenants, namespace
}

// keep makes a still of each part. tenants are those that are desired.
func (p *parts) keep(tenants []string) {
	if p.whole != nil {
		p.whole.keep(clusterKey)
	}
	for namespace, part := range p.pinned {
		part.keep(namespace)
	}
	if p.tenants != nil {
		p.tenants.keep(tenants...)
	}
}

func (p *part) keep(keys ...string) {
	s := &still{objects: map[string]map[string]client.Object{}}
	_, s.partial = p.view.ListAll()
	for _, key := range keys {
		objs, err := p.view.List(key)
		if s.objects[key] = nil; err == nil {
			s.objects[key] = make(map[string]client.Object, len(objs))
		}
		for _, obj := range objs {
			s.objects[key][p.nameOf(obj.GetNamespace(), obj.GetName())] = obj
		}
	}
	p.left.Store(s)
}

func (p *part) nameOf(namespace, name string) string {
	if p.spanning {
		return namespace + "/" + name
	}
	return name
}

// kept answers for a read that failed with err, if that is because of the stop.
func (p *part) kept(key string, err error) (map[string]client.Object, error) {
	left := p.left.Load()
	if left == nil || !isUnread(err) {
		return nil, err
	}
	objects, desired := left.objects[key]
	switch {
	case !desired:
		return nil, err
	case objects == nil:
		return nil, fmt.Errorf("namespace %s: %w when the cache stopped", key, informerset.ErrNotSynced)
	}
	return objects, nil
}

func isUnread(err error) bool {
	return errors.Is(err, informerset.ErrNotWatched) || errors.Is(err, informerset.ErrNotSynced)
}

func (p *part) get(key, name string) (client.Object, error) {
	obj, err := p.view.Get(key, name)
	if err == nil {
		return obj, nil
	}
	objects, err := p.kept(key, err)
	if err == nil && objects[name] == nil {
		err = apierrors.NewNotFound(schema.GroupResource{}, name)
	}
	return objects[name], err
}

// list returns key's objects, or those that match has indexed.
func (p *part) list(key string, match *fieldMatch) (objs []client.Object, err error) {
	if match == nil {
		objs, err = p.view.List(key)
	} else {
		objs, err = p.view.ByIndex(key, match.index, match.value)
	}
	if err == nil {
		return objs, nil
	}
	objects, err := p.kept(key, err)
	for _, obj := range objects {
		if match == nil || slices.Contains(match.values(obj), match.value) {
			objs = append(objs, obj)
		}
	}
	return objs, err
}

// checkWhole asks ListAll, which alone knows of objects that a transform has refused.
func (p *part) checkWhole() error {
	_, err := p.view.ListAll()
	if left := p.left.Load(); left != nil {
		return left.partial
	}
	return err
}

// wait blocks until key has synced, or is known to be in trouble. A nil error asks
// for another read.
func (p *part) wait(ctx context.Context, key string) error {
	err := p.view.Wait(ctx, key)
	switch {
	case p.left.Load() != nil:
		return nil
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		return fmt.Errorf("%w: %w", apierrors.NewTimeoutError("gave up waiting for the cache to sync", 0), err)
	}
	return err
}
