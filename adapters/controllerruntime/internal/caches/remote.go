package caches

import (
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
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
	r.resource, r.clusterScoped = mapping.Resource.GroupResource().String(), isClusterScoped(mapping)
	r.requests, err = c.requestsFor(r.id, mapping.Resource)
	return r, err
}

func (r *Remote) mapping(ctx context.Context) (*meta.RESTMapping, error) {
	c, gvk := r.cache, r.id.gvk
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
func (c *Cache) GetIfCurrent(ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption) bool {
	id, _ := c.identify(out) // the caller's next read fails with the same error
	inf := c.find(id)
	if inf == nil || c.isFrozen.Load() {
		return false
	}
	p := inf.parts.Load()
	if p == nil {
		return false
	}
	part, in := p.locate(key.Namespace)
	return part != nil && c.isHealthy(part, in) && c.Get(ctx, key, out, opts...) == nil
}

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

// Resource names the kind as rights do.
func (r *Remote) Resource() string { return r.resource }

// IsClusterScoped reports whether the objects have no namespace.
func (r *Remote) IsClusterScoped() bool { return r.clusterScoped }

// Places returns the namespaces that the kind is pinned in, and whether it is watched in the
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

// configIn gives a namespace that the kind is not watched in the settings of a tenant.
func (r *Remote) configIn(namespace string) cache.Config {
	configs := r.cache.configsByNamespace(r.id.gvk)
	for _, place := range []string{namespace, cache.AllNamespaces} {
		if config, ok := configs[place]; ok && !r.clusterScoped {
			return config
		}
	}
	return r.cache.wholeConfig(r.id.gvk)
}

// Get needs only the right to list, as the cache does.
func (r *Remote) Get(ctx context.Context, key client.ObjectKey, out client.Object) error {
	if r.clusterScoped {
		key.Namespace = ""
	}
	if key.Name == "" || key.Namespace == "" && !r.clusterScoped {
		return r.id.notFound(key.Name)
	}
	config := r.configIn(key.Namespace)
	objs, _, err := r.request(ctx, key.Namespace, config, selectorsNaming(config, key.Name))
	if err != nil {
		return err
	}
	// Not every server knows field selectors.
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
	// Malformed has the namespace of each object that was left out, because it is.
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
	opts.Limit, opts.Continue = options.Limit, options.Continue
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
		switch obj, refusal := r.admit(config, raw); {
		case refusal != nil:
			page.Malformed = append(page.Malformed, raw.GetNamespace())
		case !slices.ContainsFunc(matches, func(m fieldMatch) bool { return !m.matches(obj) }):
			page.Objects = append(page.Objects, obj)
		}
	}
	return page, err
}

// A fieldMatch is a term of a field selector that is checked here.
type fieldMatch struct {
	value  string
	values client.IndexerFunc
}

func (m fieldMatch) matches(obj client.Object) bool { return slices.Contains(m.values(obj), m.value) }

// splitFields returns what can be checked here, and the selector that the server needs.
func (r *Remote) splitFields(selector fields.Selector) (matches []fieldMatch, forServer string) {
	if selector == nil {
		return nil, ""
	}
	for _, term := range selector.Requirements() {
		if isInexact(term) {
			forServer = both(forServer, fields.OneTermNotEqualSelector(term.Field, term.Value).String())
			continue
		}
		if r.informer != nil {
			if values, isIndexed := r.informer.indexes.Load(fieldIndex(term.Field)); isIndexed {
				matches = append(matches, fieldMatch{term.Value, values.(client.IndexerFunc)})
				continue
			}
		}
		forServer = both(forServer, fields.OneTermEqualSelector(term.Field, term.Value).String())
		if term.Field == "metadata.name" {
			matches = append(matches, fieldMatch{value: term.Value, values: func(obj client.Object) []string { return []string{obj.GetName()} }})
		}
	}
	return matches, forServer
}

// selectorsNaming asks for the one object with that name, if the cache's selectors accept it.
func selectorsNaming(config cache.Config, name string) metav1.ListOptions {
	opts := selectorsOf(config)
	opts.FieldSelector = both(opts.FieldSelector, fields.OneTermEqualSelector("metadata.name", name).String())
	return opts
}

// both joins two selectors, of which either may be empty.
func both(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + "," + b
}

func (r *Remote) request(ctx context.Context, namespace string, config cache.Config, opts metav1.ListOptions) (objs []client.Object, next string, err error) {
	list, err := r.requests.list(ctx, namespace, opts)
	if apierrors.IsNotFound(err) {
		return nil, "", fmt.Errorf("list %s: %w", r.id.gvk.Kind, neverNotFound(err))
	} else if err != nil {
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

// admit makes of raw what the cache would.
func (r *Remote) admit(config cache.Config, raw runtime.Object) (client.Object, error) {
	obj, err := transform(r.id, config, raw)
	if err == nil {
		obj.GetObjectKind().SetGroupVersionKind(r.id.gvk)
	}
	return obj, err
}
