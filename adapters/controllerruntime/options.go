package controllerruntime

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

const defaultSyncPeriod = 10 * time.Hour

// settings are cache.Options with their defaults filled in.
type settings struct {
	cache.Options
	config *rest.Config
	byKind map[schema.GroupVersionKind]cache.ByObject
}

func newSettings(config *rest.Config, opts cache.Options) (s settings, err error) {
	switch {
	case config == nil:
		return s, errors.New("the rest.Config is nil")
	case len(opts.DefaultNamespaces) > 0:
		return s, errors.New("cache.Options.DefaultNamespaces is not supported; pin namespaces with resolver.Static in Options.Source")
	case opts.DefaultWatchErrorHandler != nil:
		return s, errors.New("cache.Options.DefaultWatchErrorHandler is not supported; watch errors are in the Lifecycle's status")
	case opts.NewInformer != nil:
		return s, errors.New("cache.Options.NewInformer is not supported; this cache runs no SharedIndexInformer")
	}
	s = settings{Options: opts, config: rest.CopyConfig(config), byKind: map[schema.GroupVersionKind]cache.ByObject{}}
	s.config.UserAgent = cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	// In controller-runtime QPS limits each kind in each namespace, and so never
	// binds. Here namespaces share a client, and would queue behind each other.
	s.config.QPS = -1
	s.Scheme = cmp.Or(opts.Scheme, scheme.Scheme)
	for obj, byObject := range opts.ByObject {
		gvk, err := apiutil.GVKForObject(obj, s.Scheme)
		if err != nil {
			return s, fmt.Errorf("cache.Options.ByObject: %w", err)
		}
		// Even an empty map means something: all namespaces.
		if byObject.Namespaces != nil {
			return s, fmt.Errorf("cache.Options.ByObject.Namespaces is not supported, and is set for %s", gvk.Kind)
		}
		s.byKind[gvk] = byObject
	}
	if s.HTTPClient == nil {
		if s.HTTPClient, err = rest.HTTPClientFor(s.config); err != nil {
			return s, err
		}
	}
	if s.Mapper == nil {
		s.Mapper, err = apiutil.NewDynamicRESTMapper(s.config, s.HTTPClient)
	}
	return s, err
}

// of returns a kind's settings. Its pointers are never nil.
func (s *settings) of(gvk schema.GroupVersionKind) cache.ByObject {
	k := s.byKind[gvk]
	if k.Label == nil {
		k.Label = s.DefaultLabelSelector
	}
	if k.Field == nil {
		k.Field = s.DefaultFieldSelector
	}
	if k.Transform == nil {
		k.Transform = s.DefaultTransform
	}
	k.UnsafeDisableDeepCopy = cmp.Or(k.UnsafeDisableDeepCopy, s.DefaultUnsafeDisableDeepCopy, ptr.To(false))
	k.EnableWatchBookmarks = cmp.Or(k.EnableWatchBookmarks, s.DefaultEnableWatchBookmarks, ptr.To(true))
	k.SyncPeriod = cmp.Or(k.SyncPeriod, s.SyncPeriod, ptr.To(defaultSyncPeriod))
	return k
}
