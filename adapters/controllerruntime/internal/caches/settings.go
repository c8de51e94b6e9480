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
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

const defaultSyncPeriod = 10 * time.Hour

// settings are cache.Options with their defaults filled in.
type settings struct {
	cache.Options
	config      *rest.Config
	byKind      map[schema.GroupVersionKind]cache.ByObject
	optional    map[schema.GroupKind]bool // Options.OptionalKinds
	clusterWide map[schema.GroupKind]bool // Options.ClusterWideKinds
	compact     bool
	pinned      map[string]bool // the namespaces that some kind is watched in, tenants or not
}

func newSettings(config *rest.Config, opts cache.Options, own Options) (s settings, err error) {
	switch {
	case config == nil:
		return s, errors.New("the rest.Config is nil")
	case opts.NewInformer != nil:
		return s, errors.New("cache.Options.NewInformer is not supported; this cache runs no SharedIndexInformer")
	}
	s = settings{
		Options: opts,
		config:  rest.CopyConfig(config),
		byKind:  map[schema.GroupVersionKind]cache.ByObject{},
		compact: own.Compact,
		pinned:  map[string]bool{},
	}
	s.config.UserAgent = cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	// In controller-runtime QPS limits each kind in each namespace, and so never
	// binds. Here namespaces share a client, and would queue behind each other.
	s.config.QPS = -1
	s.Scheme = cmp.Or(opts.Scheme, scheme.Scheme)
	s.DefaultNamespaces = maps.Clone(opts.DefaultNamespaces)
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

// pin adds the named namespaces to s.pinned. It fails for a name that no namespace can have.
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

// addKind takes one entry of cache.Options.ByObject. Its errors are those of controller-runtime's
// cache.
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
	mapping, err := s.Mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
	if err != nil && !s.optional[gvk.GroupKind()] {
		return fmt.Errorf("failed to determine if %T is namespaced: %w", obj, err)
	}
	if err == nil && isClusterScoped(mapping) {
		return fmt.Errorf("type %T is not namespaced, but its ByObject.Namespaces setting is not nil", obj)
	}
	return s.pin(byObject.Namespaces)
}

// configsByNamespace returns the settings of a namespaced kind in each namespace that it is watched
// in, with cache.AllNamespaces for the tenants. An empty result means that one watch serves the whole
// kind. The caller may change the map.
func (s *settings) configsByNamespace(gvk schema.GroupVersionKind) map[string]cache.Config {
	named := s.byKind[gvk].Namespaces
	if named == nil && selectedNamespace(s.wholeConfig(gvk).FieldSelector) == "" {
		named = map[string]cache.Config{cache.AllNamespaces: {}}
		maps.Copy(named, s.DefaultNamespaces)
	}
	configs := map[string]cache.Config{}
	for namespace, own := range named {
		configs[namespace] = s.configOf(gvk, own, s.DefaultNamespaces[namespace])
	}
	return configs
}

// wholeConfig returns the settings of a kind that one watch serves.
func (s *settings) wholeConfig(gvk schema.GroupVersionKind) cache.Config {
	return s.configOf(gvk, cache.Config{}, cache.Config{})
}

// Config returns what to make other clients from. It has no limit on requests, unless the
// user has set a RateLimiter.
func (s *settings) Config() *rest.Config { return s.config }

// configOf merges the settings of a kind in one namespace. own is from ByObject.Namespaces, and
// ofNamespace from DefaultNamespaces. Each setting comes from the first that has it, in
// controller-runtime's order. The pointers of the result are never nil.
func (s *settings) configOf(gvk schema.GroupVersionKind, own, ofNamespace cache.Config) cache.Config {
	byObject := s.byKind[gvk]
	ofKind := cache.Config{
		LabelSelector:         byObject.Label,
		FieldSelector:         byObject.Field,
		Transform:             byObject.Transform,
		UnsafeDisableDeepCopy: byObject.UnsafeDisableDeepCopy,
		EnableWatchBookmarks:  byObject.EnableWatchBookmarks,
		SyncPeriod:            byObject.SyncPeriod,
	}
	ofCache := cache.Config{
		LabelSelector:         s.DefaultLabelSelector,
		FieldSelector:         s.DefaultFieldSelector,
		Transform:             s.DefaultTransform,
		UnsafeDisableDeepCopy: cmp.Or(s.DefaultUnsafeDisableDeepCopy, new(false)),
		EnableWatchBookmarks:  cmp.Or(s.DefaultEnableWatchBookmarks, new(true)),
		SyncPeriod:            cmp.Or(s.SyncPeriod, new(defaultSyncPeriod)),
	}
	c := own
	for _, next := range []cache.Config{ofKind, ofNamespace, ofCache} {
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
