package controllerruntime

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/lifecycle"
)

// A webhook has ten seconds by default.
const (
	waitForCache  = time.Second
	waitForRights = 2 * time.Second // the server's authorizer lags a new RoleBinding
)

// Reader returns a reader for webhooks, and for references across namespaces. It reads
// from the manager's cache where that is healthy, and waits up to a second for a
// namespace that is starting. Otherwise it asks the API server: for another replica's
// tenant, a namespace that is no tenant, before the start and during shutdown. It also
// asks before it returns NotFound, as the object may have been created just now.
//
// The server's answers follow the cache's selectors, transforms and indexes, and need
// only the right to list. A List over all namespaces is strict, takes a Degraded
// tenant's objects from the cache, and needs that right in the whole cluster when the
// cache cannot answer.
func (t *Tenants) Reader() client.Reader { return fallbackReader{t} }

type fallbackReader struct{ tenants *Tenants }

func (r fallbackReader) Get(ctx context.Context, key client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	c, err := r.tenants.firstCache()
	if err != nil {
		return err
	}
	if c.tryCache(ctx, out, key.Namespace, func(ctx context.Context) error { return c.Get(ctx, key, out, opts...) }) {
		return nil
	}
	k, p, err := c.partsFor(out)
	if err != nil {
		return err
	}
	if key.Name == "" || key.Namespace == "" && !p.clusterScoped {
		return k.id.notFound(key.Name)
	}
	if p.clusterScoped {
		key.Namespace = ""
	}
	config := k.configIn(p, key.Namespace)
	found, err := k.askServer(ctx, p, key.Namespace, config, key.Name)
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return k.id.notFound(key.Name)
	}
	obj, err := k.admit(config, found[0])
	if err != nil {
		return err
	}
	return assign(out, obj)
}

func (r fallbackReader) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) error {
	c, err := r.tenants.firstCache()
	if err != nil {
		return err
	}
	var q query
	q.ApplyOptions(opts)
	strict := append(slices.Clone(opts), Strict{})
	if c.tryCache(ctx, out, q.Namespace, func(ctx context.Context) error { return c.List(ctx, out, strict...) }) {
		return nil
	}
	if q.informer, q.parts, err = c.partsFor(out); err != nil {
		return err
	}
	if err := q.parse(); err != nil {
		return err
	}
	if err := q.collectFromServer(ctx); err != nil {
		return err
	}
	return meta.SetList(out, q.found)
}

// tryCache reports whether read has succeeded on a cache that is current.
func (c *tenantCache) tryCache(ctx context.Context, obj runtime.Object, namespace string, read func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(ctx, waitForCache)
	defer cancel()
	lc := c.tenants.lifecycle
	id, _ := c.identifyItem(obj) // read fails with the same error
	if k := c.find(id); k != nil {
		if p := k.parts.Load(); p != nil {
			if part, key := p.locate(namespace); part != p.tenants {
				lc, namespace = c.tenants.fixed.lifecycle, key
			}
		}
	}
	for pause := shortestRequeue; ; pause *= 2 {
		before, _ := lc.Status(namespace)
		if before.Phase == lifecycle.Degraded {
			return false
		}
		err := read(ctx)
		starting := before.Phase == lifecycle.Pending || before.Phase == lifecycle.Starting
		if !isUnread(err) || !starting || !sleep(ctx, pause) {
			return err == nil && c.left.Load() == nil
		}
	}
}

func (c *tenantCache) identifyItem(obj runtime.Object) (kindID, error) {
	id, err := c.identify(obj)
	if _, isItem := obj.(client.Object); !isItem {
		id.gvk.Kind = strings.TrimSuffix(id.gvk.Kind, "List")
	}
	return id, err
}

// partsFor works before the start and after the stop too.
func (c *tenantCache) partsFor(obj runtime.Object) (*informer, *parts, error) {
	id, err := c.identifyItem(obj)
	if err != nil {
		return nil, nil, err
	}
	k := c.find(id)
	if k == nil { // a stand-in, which watches nothing
		mapping, err := c.Mapper.RESTMapping(id.gvk.GroupKind(), id.gvk.Version)
		if err != nil {
			return nil, nil, err
		}
		requests, err := c.requestsFor(id, mapping.Resource)
		return &informer{cache: c, id: id}, &parts{clusterScoped: isClusterScoped(mapping), requests: &requests}, err
	}
	if p := k.parts.Load(); p != nil {
		return k, p, nil
	}
	return nil, nil, k.whyAbsent()
}

// configIn gives a namespace that the kind is not watched in the settings of a tenant.
func (k *informer) configIn(p *parts, namespace string) cache.Config {
	places := k.cache.placesOf(k.id.gvk)
	for _, place := range []string{namespace, cache.AllNamespaces} {
		if config, ok := places[place]; ok && !p.clusterScoped {
			return config
		}
	}
	return k.cache.configOf(k.id.gvk, cache.Config{}, cache.Config{})
}

// askServer lists a namespace, or the cluster for "". name may be empty too.
func (k *informer) askServer(ctx context.Context, p *parts, namespace string, config cache.Config, name string) ([]runtime.Object, error) {
	opts := selectorsOf(config)
	if name != "" {
		opts.FieldSelector = strings.TrimPrefix(opts.FieldSelector+","+fields.OneTermEqualSelector("metadata.name", name).String(), ",")
	}
	list, err := p.requests.list(ctx, namespace, opts)
	giveUp := time.Now().Add(waitForRights)
	for pause := shortestRequeue; apierrors.IsForbidden(err) && namespace != "" && sleep(ctx, min(pause, time.Until(giveUp))); pause *= 2 {
		list, err = p.requests.list(ctx, namespace, opts)
	}
	if err != nil {
		return nil, err
	}
	return meta.ExtractList(list)
}

// admit makes of raw what the cache would.
func (k *informer) admit(config cache.Config, raw runtime.Object) (client.Object, error) {
	obj, err := transform(k.id, config, raw)
	if err != nil {
		return nil, fmt.Errorf("a %s is malformed: %w", k.id.gvk.Kind, err)
	}
	obj.GetObjectKind().SetGroupVersionKind(k.id.gvk)
	return obj, nil
}

// collectFromServer finds what the caches of all replicas hold together.
func (q *query) collectFromServer(ctx context.Context) error {
	k, p := q.informer, q.parts
	if p.clusterScoped && q.Namespace != "" {
		return nil
	}
	places := k.cache.placesOf(k.id.gvk)
	byPlace := q.Namespace == "" && !p.clusterScoped && len(places) > 0
	if !byPlace {
		places = map[string]cache.Config{q.Namespace: k.configIn(p, q.Namespace)}
	}
	for place, config := range places {
		objs, err := k.askServer(ctx, p, place, config, "")
		if err != nil {
			return err
		}
		for _, raw := range objs {
			if item, ok := raw.(metav1.Object); ok && byPlace && place == cache.AllNamespaces {
				isTenant, err := k.cache.tenants.Has(item.GetNamespace())
				if err != nil {
					return err
				}
				if _, pinned := places[item.GetNamespace()]; pinned || !isTenant {
					continue
				}
			}
			switch obj, err := k.admit(config, raw); {
			case err != nil && q.Namespace == "": // as a strict List would
				return err
			case err == nil && q.matches(obj, q.fields) && !q.isFull():
				q.found = append(q.found, obj)
			}
		}
	}
	return nil
}

// sleep reports false if ctx ends first, or d is not positive.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return d > 0 && ctx.Err() == nil
}
