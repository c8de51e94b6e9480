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

// feedOptions returns the options of one View's feed. An optional feed does not hold up the start of
// its namespace.
func (s *settings) feedOptions(id kindID, config cache.Config, optional bool) informerset.FeedOptions[client.Object] {
	selectors := selectorsOf(config)
	packer := s.packerFor(id, config)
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
		// A watch-list is used only to get round a rate limiter, because a short list is quicker as a
		// plain one. It needs bookmarks, so it is not used if the user has turned those off.
		WatchList: s.config.RateLimiter != nil && *config.EnableWatchBookmarks,
	}
}

// packerFor returns the Packer for Options.Compact, or nil if the kind's objects stay whole. They do
// if reads make no copy that a decoding could replace.
func (s *settings) packerFor(id kindID, config cache.Config) *packed.Packer {
	if !s.compact || *config.UnsafeDisableDeepCopy {
		return nil
	}
	isUntouched := config.Transform == nil
	switch id.form {
	case unstructuredForm:
		// These are never exact, as a raw field may have 1.0, which would come back as an integer.
		return packed.New(&unstructured.Unstructured{}, false)
	case metadataOnly:
		return packed.New(&metav1.PartialObjectMetadata{}, isUntouched)
	}
	// A kind that the Scheme lacks has been refused before.
	made, _ := s.Scheme.New(id.gvk)
	empty, ok := made.(client.Object)
	if !ok {
		return nil
	}
	isBuiltIn := strings.HasPrefix(reflect.TypeOf(empty).Elem().PkgPath(), "k8s.io/api/")
	return packed.New(empty, isUntouched && isBuiltIn && asksForProtobuf(s.typedConfig(id.gvk, empty)))
}

// transform turns what the server has sent into what the cache holds. It fails for a malformed object,
// and for one that the user's Transform refuses.
func transform(id kindID, config cache.Config, raw runtime.Object) (_ client.Object, err error) {
	if bad, ok := raw.(*malformed); ok {
		return nil, bad.err
	}
	if id.form == metadataOnly {
		// The server gives them all the kind PartialObjectMetadata.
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
