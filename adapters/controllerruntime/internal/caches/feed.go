package caches

import (
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/packed"
	"github.com/tenure/tenure/informerset"
)

func (s *settings) feedOptions(id kindID, config cache.Config, optional bool) informerset.FeedOptions[client.Object] {
	selectors, packer := selectorsOf(config), s.packerFor(id, config)
	return informerset.FeedOptions[client.Object]{
		LabelSelector: selectors.LabelSelector,
		FieldSelector: selectors.FieldSelector,
		Optional:      optional,
		Transform: func(raw runtime.Object) (client.Object, error) {
			obj, err := transform(id, config, raw)
			if err != nil {
				return nil, err
			}
			return packer.Pack(obj), nil
		},
		// This is only to skip a rate limit, because short lists are quicker as plain ones.
		// A watch-list turns bookmarks on.
		WatchList: s.config.RateLimiter != nil && *config.EnableWatchBookmarks,
	}
}

// packerFor returns nil for a kind whose reads make no copy that a decoding could replace.
func (s *settings) packerFor(id kindID, config cache.Config) *packed.Packer {
	if !s.compact || *config.UnsafeDisableDeepCopy {
		return nil
	}
	isUntouched := config.Transform == nil
	switch id.form {
	case unstructuredForm:
		return packed.New(&unstructured.Unstructured{}, false) // a raw field may have 1.0, which would come back as an integer
	case metadataOnly:
		return packed.New(&metav1.PartialObjectMetadata{}, isUntouched)
	}
	made, _ := s.Scheme.New(id.gvk) // a kind that it lacks has failed before
	empty, ok := made.(client.Object)
	if !ok {
		return nil
	}
	isBuiltIn := strings.HasPrefix(reflect.TypeOf(empty).Elem().PkgPath(), "k8s.io/api/")
	return packed.New(empty, isUntouched && isBuiltIn && asksForProtobuf(s.typedConfig(id.gvk, empty)))
}

func selectorsOf(config cache.Config) (opts metav1.ListOptions) {
	if config.LabelSelector != nil {
		opts.LabelSelector = config.LabelSelector.String()
	}
	if config.FieldSelector != nil {
		opts.FieldSelector = config.FieldSelector.String()
	}
	return opts
}

func transform(id kindID, config cache.Config, raw runtime.Object) (_ client.Object, err error) {
	if bad, ok := raw.(*malformed); ok {
		return nil, bad.err
	}
	if id.form == metadataOnly { // the server calls them all PartialObjectMetadata
		raw.GetObjectKind().SetGroupVersionKind(id.gvk)
	}
	var out any = raw
	if config.Transform != nil {
		out, err = config.Transform(raw)
		if err != nil {
			return nil, err
		}
	}
	obj, ok := out.(client.Object)
	if !ok {
		return nil, fmt.Errorf("a %T is not a client.Object", out)
	}
	return obj, nil
}
