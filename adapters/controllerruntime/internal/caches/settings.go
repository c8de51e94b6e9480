package caches

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

const defaultSyncPeriod = 10 * time.Hour

// settings are cache.Options with their defaults filled in.
type settings struct {
	cache.Options
	config                *rest.Config
	byKind                map[schema.GroupVersionKind]cache.ByObject
	optional, clusterWide map[schema.GroupKind]bool
	compact               bool

	pinned map[string]bool // namespaces that some kind is watched in, tenants or not
}

func newSettings(config *rest.Config, opts cache.Options, own Options) (s settings, err error) {
	switch {
	case config == nil:
		return s, errors.New("the rest.Config is nil")
	case opts.NewInformer != nil:
		return s, errors.New("cache.Options.NewInformer is not supported; this cache runs no SharedIndexInformer")
	}
	s = settings{Options: opts, config: rest.CopyConfig(config), byKind: map[schema.GroupVersionKind]cache.ByObject{}, pinned: map[string]bool{}}
	s.compact = own.Compact
	s.config.UserAgent = cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	// In controller-runtime QPS limits each kind in each namespace, and so never
	// binds. Here namespaces share a client, and would queue behind each other.
	s.config.QPS = -1
	s.Scheme, s.DefaultNamespaces = cmp.Or(opts.Scheme, scheme.Scheme), maps.Clone(opts.DefaultNamespaces)
	if s.HTTPClient == nil {
		s.HTTPClient, err = rest.HTTPClientFor(s.config)
		if err != nil {
			return s, err
		}
	}
	if s.Mapper == nil {
		s.Mapper, err = apiutil.NewDynamicRESTMapper(s.config, s.HTTPClient)
		if err != nil {
			return s, err
		}
	}
	s.optional, err = s.kindsOf(own.OptionalKinds)
	if err != nil {
		return s, fmt.Errorf("Options.OptionalKinds: %w", err)
	}
	s.clusterWide, err = s.kindsOf(own.ClusterWideKinds)
	if err != nil {
		return s, fmt.Errorf("Options.ClusterWideKinds: %w", err)
	}
	if err := s.pin(s.DefaultNamespaces); err != nil {
		return s, fmt.Errorf("cache.Options.DefaultNamespaces: %w", err)
	}
	s.pinSelected(opts.DefaultFieldSelector)
	for obj, byObject := range opts.ByObject {
		if err := s.addKind(obj, byObject); err != nil {
			return s, fmt.Errorf("cache.Options.ByObject: %w", err)
		}
	}
	return s, nil
}

func (s *settings) kindsOf(objs []client.Object) (map[schema.GroupKind]bool, error) {
	kinds := map[schema.GroupKind]bool{}
	for _, obj := range objs {
		gvk, err := apiutil.GVKForObject(obj, s.Scheme)
		if err != nil {
			return nil, err
		}
		kinds[gvk.GroupKind()] = true
	}
	return kinds, nil
}

func (s *settings) pin(namespaces map[string]cache.Config) error {
	for name := range namespaces {
		if name == cache.AllNamespaces {
			continue
		}
		if len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("%q is not a valid name for a namespace", name)
		}
		s.pinned[name] = true
	}
	return nil
}

// pinSelected pins the one namespace that a field selector allows, if it has such a term.
func (s *settings) pinSelected(selector fields.Selector) {
	if namespace := selectedNamespace(selector); namespace != "" {
		s.pinned[namespace] = true
	}
}

// selectedNamespace returns "" unless selector allows the objects of only one namespace.
func selectedNamespace(selector fields.Selector) string {
	if selector == nil {
		return ""
	}
	namespace, _ := selector.RequiresExactMatch("metadata.namespace")
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return ""
	}
	return namespace
}

func (s *settings) addKind(obj client.Object, byObject cache.ByObject) error {
	gvk, err := apiutil.GVKForObject(obj, s.Scheme)
	if err != nil {
		return err
	}
	byObject.Namespaces = maps.Clone(byObject.Namespaces)
	s.byKind[gvk] = byObject
	s.pinSelected(byObject.Field)
	if byObject.Namespaces == nil {
		return nil
	}
	switch mapping, err := s.Mapper.RESTMapping(gvk.GroupKind(), gvk.Version); {
	case err != nil && s.optional[gvk.GroupKind()]:
	case err != nil:
		return fmt.Errorf("failed to determine if %T is namespaced: %w", obj, err)
	case isClusterScoped(mapping):
		return fmt.Errorf("type %T is not namespaced, but its ByObject.Namespaces setting is not nil", obj)
	}
	return s.pin(byObject.Namespaces)
}

// configsByNamespace returns where a namespaced kind is watched, by namespace, with
// cache.AllNamespaces for the tenants. None means that one watch serves all.
func (s *settings) configsByNamespace(gvk schema.GroupVersionKind) map[string]cache.Config {
	named, configs := s.byKind[gvk].Namespaces, map[string]cache.Config{}
	if named == nil && selectedNamespace(s.wholeConfig(gvk).FieldSelector) == "" {
		named = map[string]cache.Config{cache.AllNamespaces: {}}
		maps.Copy(named, s.DefaultNamespaces)
	}
	for namespace, own := range named {
		configs[namespace] = s.configOf(gvk, own, s.DefaultNamespaces[namespace])
	}
	return configs
}

// wholeConfig is that of a kind which one watch serves.
func (s *settings) wholeConfig(gvk schema.GroupVersionKind) cache.Config {
	return s.configOf(gvk, cache.Config{}, cache.Config{})
}

// Config returns what to make other clients from. It has no limit on requests, unless the
// user has set a RateLimiter.
func (s *settings) Config() *rest.Config { return s.config }

// configOf takes each setting from the first that has it, in controller-runtime's
// order. Its pointers are never nil.
func (s *settings) configOf(gvk schema.GroupVersionKind, own, ofNamespace cache.Config) cache.Config {
	inf, c := s.byKind[gvk], own
	for _, next := range []cache.Config{
		{
			LabelSelector: inf.Label, FieldSelector: inf.Field, Transform: inf.Transform,
			UnsafeDisableDeepCopy: inf.UnsafeDisableDeepCopy, EnableWatchBookmarks: inf.EnableWatchBookmarks, SyncPeriod: inf.SyncPeriod,
		},
		ofNamespace,
		{
			LabelSelector: s.DefaultLabelSelector, FieldSelector: s.DefaultFieldSelector, Transform: s.DefaultTransform,
			UnsafeDisableDeepCopy: s.DefaultUnsafeDisableDeepCopy, EnableWatchBookmarks: s.DefaultEnableWatchBookmarks, SyncPeriod: s.SyncPeriod,
		},
		{UnsafeDisableDeepCopy: ptr.To(false), EnableWatchBookmarks: ptr.To(true), SyncPeriod: ptr.To(defaultSyncPeriod)},
	} {
		if c.LabelSelector == nil {
			c.LabelSelector = next.LabelSelector
		}
		if c.FieldSelector == nil {
			c.FieldSelector = next.FieldSelector
		}
		if c.Transform == nil {
			c.Transform = next.Transform
		}
		c.UnsafeDisableDeepCopy = cmp.Or(c.UnsafeDisableDeepCopy, next.UnsafeDisableDeepCopy)
		c.EnableWatchBookmarks = cmp.Or(c.EnableWatchBookmarks, next.EnableWatchBookmarks)
		c.SyncPeriod = cmp.Or(c.SyncPeriod, next.SyncPeriod)
	}
	return c
}
