package caches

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

// A partSet is the parts of one kind. No two of them hold the same namespace.
type partSet struct {
	all []*part
	// tenants has a key for each tenant. It is nil if the kind is not watched in them.
	tenants *part
	// pinned has a part for each namespace that cache.Options name for the kind.
	pinned map[string]*part
	// whole is set if one watch serves the whole kind, as for a cluster-scoped one. It is then the
	// only part.
	whole *part

	resource      schema.GroupVersionResource
	requests      requests
	clusterScoped bool
	uninstalled   atomic.Bool // the kind is gone, and its objects with it
}

// A part is one View, and its settings.
type part struct {
	view     *informerset.View[string, client.Object]
	config   cache.Config
	resource string
	key      string // its one key, or "" for the part that has a key for each tenant
	spanning bool   // its one key holds several namespaces
	barriers barriers
}

// watch starts the kind's watches wherever the settings place it.
func (inf *Informer) watch(mapping *meta.RESTMapping, u use) (_ *partSet, err error) {
	c, g := inf.cache, inf.cache.group
	resource := mapping.Resource.GroupResource().String()
	requests, err := c.requestsFor(inf.id, mapping.Resource)
	if err != nil {
		return nil, err
	}
	requests.failed = inf.requestFailed(resource)
	parts := &partSet{
		pinned:        map[string]*part{},
		resource:      mapping.Resource,
		requests:      requests,
		clusterScoped: isClusterScoped(mapping),
	}

	// add starts a View. If that fails, it adds the error to err, and leaves the part out of parts.all.
	add := func(set *informerset.Set[string], key string, config cache.Config, feed objectFeed) *part {
		view, watchErr := informerset.Watch(set, resource, feed)
		err = errors.Join(err, watchErr)
		added := &part{view: view, config: config, resource: resource, key: key}
		if watchErr == nil {
			parts.all = append(parts.all, added)
		}
		return added
	}
	// pin starts a View that watches namespace, and runs in only one key of the pinned Set.
	pin := func(key, namespace string, config cache.Config) *part {
		clientFor := func(string) namespaceClient { return requests.in(namespace, config) }
		feed := informerset.Reflector(clientFor, c.feedOptions(inf.id, config, true))
		return add(g.pinned, key, config, feed.Only(func(other string) bool { return other == key }))
	}

	if parts.clusterScoped {
		parts.whole = pin(clusterKey, "", c.wholeConfig(inf.id.gvk))
		return parts, err
	}
	configs := c.configsByNamespace(inf.id.gvk)
	if len(configs) == 0 {
		config := c.wholeConfig(inf.id.gvk)
		parts.whole = pin(clusterKey, selectedNamespace(config.FieldSelector), config)
		parts.whole.spanning = true
		return parts, err
	}
	isNotPinned := func(namespace string) bool {
		_, isPinned := configs[namespace]
		return !isPinned
	}
	for namespace, config := range configs {
		if namespace == cache.AllNamespaces {
			feed := inf.tenantsFeed(&requests, config, u)
			parts.tenants = add(g.tenants, "", config, feed.Only(isNotPinned))
		} else {
			parts.pinned[namespace] = pin(namespace, namespace, config)
		}
	}
	if err != nil {
		parts.close(context.Background())
		return nil, err
	}
	return parts, nil
}

type objectFeed = informerset.Feed[string, client.Object]

// tenantsFeed returns the feed for the kind in the tenants: a watch in each, or one on the whole
// cluster.
func (inf *Informer) tenantsFeed(r *requests, config cache.Config, u use) objectFeed {
	c := inf.cache
	clientFor := func(namespace string) namespaceClient { return r.in(namespace, config) }
	opts := c.feedOptions(inf.id, config, u == onlyRead || inf.isOptional())
	if c.group.opts.ClusterWide || c.clusterWide[inf.id.gvk.GroupKind()] {
		return informerset.ClusterWide(clientFor, opts)
	}
	return informerset.Reflector(clientFor, opts)
}

// close stops the Views, and blocks until the handlers have returned.
func (p *partSet) close(ctx context.Context) {
	for _, part := range p.all {
		// The error would be a handler's panic on an object that is gone, and no status is left to
		// show it.
		_ = part.view.Close(ctx)
	}
}

// pinnedParts returns all parts but that of the tenants. p may be nil.
func (p *partSet) pinnedParts() []*part {
	if p == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(p.all), func(part *part) bool { return part == p.tenants })
}

// locate returns the part that holds namespace, and the View's key for it. The part is nil if the kind
// is not watched there.
func (p *partSet) locate(namespace string) (*part, string) {
	if p.whole != nil {
		return p.whole, clusterKey
	}
	if pinned := p.pinned[namespace]; pinned != nil {
		return pinned, namespace
	}
	return p.tenants, namespace
}

// nameOf returns the name under which the View holds an object.
func (p *part) nameOf(namespace, name string) string {
	if p.spanning {
		return namespace + "/" + name
	}
	return name
}

// readError returns why key cannot be read, or nil if it can. It gets a name that no object has.
func (p *part) readError(key string) error {
	_, err := p.view.Get(key, p.nameOf("", ""))
	return client.IgnoreNotFound(err)
}

// list returns the objects of namespace, or of all for "", that match all of the terms.
func (p *part) list(key, namespace string, terms []informerset.Term) ([]client.Object, error) {
	switch {
	case !p.spanning || namespace == "":
		return p.view.ByIndexes(key, terms...)
	case len(terms) == 0:
		return p.view.ByIndex(key, namespaceIndex, namespace)
	}
	narrowed := make([]informerset.Term, len(terms))
	for i, term := range terms {
		narrowed[i] = informerset.Term{Index: inNamespace + term.Index, Value: namespace + "/" + term.Value}
	}
	return p.view.ByIndexes(key, narrowed...)
}

// wait blocks until key has synced or failed, or ctx ends. If it returns nil, the caller should read
// again.
func (p *part) wait(ctx context.Context, key string) error {
	err := p.view.Wait(ctx, key)
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return fmt.Errorf("%w: %w", apierrors.NewTimeoutError("gave up waiting for the cache to sync", 0), err)
	}
	return err
}

// isEmpty reports whether no object is cached. p may be nil.
func (p *partSet) isEmpty() bool {
	return p == nil || !slices.ContainsFunc(p.all, func(part *part) bool {
		objs, _ := part.view.ListSynced()
		return len(objs) > 0
	})
}
