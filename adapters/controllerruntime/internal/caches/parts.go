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

// parts are the Views of one kind. No two of them hold the same namespace.
type partSet struct {
	all           []*part
	tenants       *part
	pinned        map[string]*part
	whole         *part // if set, it is the only one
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

// watch starts the kind wherever the settings place it.
func (inf *Informer) watch(mapping *meta.RESTMapping, u use) (_ *partSet, err error) {
	c, g, resource := inf.cache, inf.cache.group, mapping.Resource.GroupResource().String()
	requests, err := c.requestsFor(inf.id, mapping.Resource)
	if err != nil {
		return nil, err
	}
	requests.failed = inf.requestFailed(resource)
	p := &partSet{resource: mapping.Resource, requests: requests, clusterScoped: isClusterScoped(mapping), pinned: map[string]*part{}}
	add := func(set *informerset.Set[string], key string, config cache.Config, feed informerset.Feed[string, client.Object]) *part {
		view, watchErr := informerset.Watch(set, resource, feed)
		err = errors.Join(err, watchErr)
		added := &part{view: view, config: config, resource: resource, key: key}
		if watchErr == nil {
			p.all = append(p.all, added)
		}
		return added
	}
	pin := func(key, namespace string, config cache.Config) *part {
		feed := informerset.Reflector(func(string) namespaceClient { return requests.in(namespace, config) }, c.feedOptions(inf.id, config, true))
		return add(g.pinned, key, config, feed.Only(func(other string) bool { return other == key }))
	}

	configs := c.configsByNamespace(inf.id.gvk)
	switch config := c.wholeConfig(inf.id.gvk); {
	case p.clusterScoped:
		p.whole = pin(clusterKey, "", config)
		return p, err
	case len(configs) == 0:
		p.whole = pin(clusterKey, selectedNamespace(config.FieldSelector), config)
		p.whole.spanning = true
		return p, err
	}
	for namespace, config := range configs {
		if namespace != cache.AllNamespaces {
			p.pinned[namespace] = pin(namespace, namespace, config)
			continue
		}
		clientFor := func(namespace string) namespaceClient { return requests.in(namespace, config) }
		opts := c.feedOptions(inf.id, config, u == onlyRead || inf.isOptional())
		feed := informerset.Reflector(clientFor, opts)
		if g.opts.ClusterWide || c.clusterWide[inf.id.gvk.GroupKind()] {
			feed = informerset.ClusterWide(clientFor, opts)
		}
		p.tenants = add(g.tenants, "", config, feed.Only(func(namespace string) bool {
			_, pinned := configs[namespace]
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
func (p *partSet) close(ctx context.Context) {
	for _, part := range p.all {
		_ = part.view.Close(ctx) // a handler's panic on an object that is gone has nowhere to show
	}
}

// pinnedParts returns all but the tenants'. p may be nil.
func (p *partSet) pinnedParts() []*part {
	if p == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(p.all), func(part *part) bool { return part == p.tenants })
}

// locate returns the part that holds namespace and its key there, or nil.
func (p *partSet) locate(namespace string) (*part, string) {
	if p.whole != nil {
		return p.whole, clusterKey
	}
	if pinned := p.pinned[namespace]; pinned != nil {
		return pinned, namespace
	}
	return p.tenants, namespace
}

func (p *part) nameOf(namespace, name string) string {
	if p.spanning {
		return namespace + "/" + name
	}
	return name
}

// readError returns nil if key can be read.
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

// wait blocks until key has synced, or is known to be in trouble. A nil error asks
// for another read.
func (p *part) wait(ctx context.Context, key string) error {
	err := p.view.Wait(ctx, key)
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return fmt.Errorf("%w: %w", apierrors.NewTimeoutError("gave up waiting for the cache to sync", 0), err)
	}
	return err
}
