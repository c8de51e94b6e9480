package caches

import (
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/lifecycle"
)

// A Remote reads one kind from the API server, and gives what the cache would hold if it were
// current. It starts no watch, and works before the cache's start and after its stop.
type Remote struct {
	cache         *Cache
	id            kindID
	informer      *Informer // nil unless the kind is cached
	requests      requests
	resource      string
	clusterScoped bool
}

// RemoteOf returns the Remote for the kind of obj, or of its items if it is a list.
func (c *Cache) RemoteOf(ctx context.Context, obj runtime.Object) (r *Remote, err error) {
	r = &Remote{cache: c}
	if list, isList := obj.(client.ObjectList); isList && meta.IsListType(obj) {
		r.id, err = c.identifyItems(list)
	} else {
		r.id, err = c.identify(obj)
	}
	if err != nil {
		return nil, err
	}
	r.informer = c.find(r.id)
	mapping, err := r.mapping(ctx)
	if err != nil {
		return nil, err
	}
	r.resource = mapping.Resource.GroupResource().String()
	r.clusterScoped = isClusterScoped(mapping)
	r.requests, err = c.requestsFor(r.id, mapping.Resource)
	return r, err
}

// mapping returns the kind's mapping. For an optional kind that is not watched it asks the server,
// since the RESTMapper may remember a kind that has gone.
func (r *Remote) mapping(ctx context.Context) (*meta.RESTMapping, error) {
	c := r.cache
	gvk := r.id.gvk
	isWatched := r.informer != nil && r.informer.parts.Load() != nil
	if isWatched || !c.optional[gvk.GroupKind()] {
		return c.Mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
	}
	mapping, discoveryErr := c.discover(ctx, gvk, r.informer)
	if mapping == nil {
		return nil, notServedError(gvk, discoveryErr)
	}
	return mapping, nil
}

// GetIfCurrent reports whether it has read the object from a cache that is known to be
// current. It never waits, and starts no watch.
func (c *Cache) GetIfCurrent(
	ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption,
) bool {
	// If this fails, so does the read from the server that follows.
	id, _ := c.identify(out)
	inf := c.find(id)
	if inf == nil || c.isFrozen.Load() {
		return false
	}
	parts := inf.parts.Load()
	if parts == nil {
		return false
	}
	part, viewKey := parts.locate(key.Namespace)
	if part == nil || !c.isHealthy(part, viewKey) {
		return false
	}
	return c.Get(ctx, key, out, opts...) == nil
}

// isHealthy reports whether key can be read in p, and status shows no problem that could make it
// stale. The problems of a pinned part show in the Lifecycle's Health.
func (c *Cache) isHealthy(p *part, key string) bool {
	lc := c.group.lifecycle
	if p.readError(key) != nil {
		return false
	}
	if p.key != "" {
		return lc.Health().SourceErr == nil
	}
	status, _ := lc.Status(key)
	return status.Phase == lifecycle.Active
}

// Resource names the kind as RBAC does.
func (r *Remote) Resource() string { return r.resource }

// IsClusterScoped reports whether the objects have no namespace.
func (r *Remote) IsClusterScoped() bool { return r.clusterScoped }

// Namespaces returns the namespaces that the kind is pinned in, and whether it is watched in the
// tenants too. The name "" stands for the whole cluster.
func (r *Remote) Namespaces() (pinned []string, followsTenants bool) {
	configs := r.cache.configsByNamespace(r.id.gvk)
	if r.clusterScoped || len(configs) == 0 {
		return []string{""}, false
	}
	_, followsTenants = configs[cache.AllNamespaces]
	delete(configs, cache.AllNamespaces)
	return slices.Collect(maps.Keys(configs)), followsTenants
}

// configIn returns the kind's settings in namespace. A namespace that the kind is not watched in gets
// those of a tenant.
func (r *Remote) configIn(namespace string) cache.Config {
	configs := r.cache.configsByNamespace(r.id.gvk)
	for _, name := range []string{namespace, cache.AllNamespaces} {
		if config, ok := configs[name]; ok && !r.clusterScoped {
			return config
		}
	}
	return r.cache.wholeConfig(r.id.gvk)
}

// Get reads one object into out. It uses a list, so that it needs no more rights than the cache has.
func (r *Remote) Get(ctx context.Context, key client.ObjectKey, out client.Object) error {
	if r.clusterScoped {
		key.Namespace = ""
	}
	lacksNamespace := key.Namespace == "" && !r.clusterScoped
	if key.Name == "" || lacksNamespace {
		return r.id.notFound(key.Name)
	}
	config := r.configIn(key.Namespace)
	objs, _, err := r.request(ctx, key.Namespace, config, selectorsNaming(config, key.Name))
	if err != nil {
		return err
	}
	// The name is checked again, because not every server knows field selectors.
	i := slices.IndexFunc(objs, func(obj client.Object) bool { return obj.GetName() == key.Name })
	if i < 0 {
		return r.id.notFound(key.Name)
	}
	obj, err := r.admit(config, objs[i])
	if err != nil {
		return fmt.Errorf("%s %s is malformed: %w", r.id.gvk.Kind, key.Name, err)
	}
	return assign(out, obj)
}

// A Page is one answer to a list.
type Page struct {
	Objects []client.Object
	// Malformed has the namespace of each object that was left out for being malformed.
	Malformed []string
	// Continue is the server's token for the next page.
	Continue string
}

// List returns one page of a namespace, or of the cluster for "". The cache's indexes answer for
// the fields that they cover, and the server for the others.
func (r *Remote) List(ctx context.Context, namespace string, options client.ListOptions) (Page, error) {
	config := r.configIn(namespace)
	if namespace == "" && !r.clusterScoped {
		namespace = selectedNamespace(config.FieldSelector)
	}
	opts := selectorsOf(config)
	opts.Limit = options.Limit
	opts.Continue = options.Continue
	if options.LabelSelector != nil {
		opts.LabelSelector = both(opts.LabelSelector, options.LabelSelector.String())
	}
	matches, forServer := r.splitFields(options.FieldSelector)
	opts.FieldSelector = both(opts.FieldSelector, forServer)

	objs, next, err := r.request(ctx, namespace, config, opts)
	page := Page{Continue: next}
	for _, raw := range objs {
		if options.LabelSelector != nil && !options.LabelSelector.Matches(labels.Set(raw.GetLabels())) {
			continue
		}
		obj, refusal := r.admit(config, raw)
		switch {
		case refusal != nil:
			page.Malformed = append(page.Malformed, raw.GetNamespace())
		case !slices.ContainsFunc(matches, func(m fieldMatch) bool { return !m.matches(obj) }):
			page.Objects = append(page.Objects, obj)
		}
	}
	return page, err
}

// request makes one list, and returns the objects that the cache's label selector accepts, and the
// continue token.
func (r *Remote) request(
	ctx context.Context, namespace string, config cache.Config, opts metav1.ListOptions,
) (objs []client.Object, next string, err error) {
	list, err := r.requests.list(ctx, namespace, opts)
	if apierrors.IsNotFound(err) {
		return nil, "", fmt.Errorf("list %s: %w", r.id.gvk.Kind, neverNotFound(err))
	}
	if err != nil {
		return nil, "", err
	}
	err = meta.EachListItemWithAlloc(list, func(item runtime.Object) error {
		obj, ok := item.(client.Object)
		if !ok {
			return fmt.Errorf("a %T is not a client.Object", item)
		}
		if config.LabelSelector == nil || config.LabelSelector.Matches(labels.Set(obj.GetLabels())) {
			objs = append(objs, obj)
		}
		return nil
	})
	if err != nil {
		return nil, "", err
	}
	page, err := meta.ListAccessor(list)
	if err != nil {
		return nil, "", err
	}
	return objs, page.GetContinue(), nil
}

// admit transforms raw as the cache would, and sets its kind as a read of the cache does.
func (r *Remote) admit(config cache.Config, raw runtime.Object) (client.Object, error) {
	obj, err := transform(r.id, config, raw)
	if err == nil {
		obj.GetObjectKind().SetGroupVersionKind(r.id.gvk)
	}
	return obj, err
}
