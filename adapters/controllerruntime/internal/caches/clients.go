package caches

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/informerset"
)

// A form is the Go shape in which a kind is cached. Each has its own watch.
type form int

const (
	typed form = iota
	unstructuredForm
	metadataOnly
)

type kindID struct {
	gvk  schema.GroupVersionKind
	form form
}

func formOf(obj runtime.Object) form {
	switch obj.(type) {
	case runtime.Unstructured:
		return unstructuredForm
	case *metav1.PartialObjectMetadata, *metav1.PartialObjectMetadataList:
		return metadataOnly
	}
	return typed
}

// requests lists and watches one kind. An empty namespace means that it has none.
type requests struct {
	// informerset looks for a field of this name, to find the server and the rate limiter.
	client rest.Interface
	list   func(ctx context.Context, namespace string, opts metav1.ListOptions) (runtime.Object, error)
	watch  func(ctx context.Context, namespace string, opts metav1.ListOptions) (watch.Interface, error)
	failed func(error)
}

func requestsOn[L runtime.Object, C informerset.Client[L]](client rest.Interface, in func(namespace string) C) requests {
	return requests{
		client: client,
		list: func(ctx context.Context, namespace string, opts metav1.ListOptions) (runtime.Object, error) {
			return in(namespace).List(ctx, opts)
		},
		watch: func(ctx context.Context, namespace string, opts metav1.ListOptions) (watch.Interface, error) {
			return in(namespace).Watch(ctx, opts)
		},
	}
}

func (s *settings) requestsFor(id kindID, resource schema.GroupVersionResource) (requests, error) {
	if id.form == typed {
		return s.typedRequests(id, resource)
	}
	untyped, err := s.untypedClient()
	if err != nil {
		return requests{}, err
	}
	if id.form == unstructuredForm {
		return requestsOn(untyped, dynamic.New(untyped).Resource(resource).Namespace), nil
	}
	// A metadata client does not give out its RESTClient, but untyped has the same server.
	c, err := metadata.NewForConfigAndClient(s.config, s.HTTPClient)
	if err != nil {
		return requests{}, err
	}
	return requestsOn(untyped, c.Resource(resource).Namespace), nil
}

func (s *settings) untypedClient() (*rest.RESTClient, error) {
	return rest.UnversionedRESTClientForConfigAndClient(dynamic.ConfigFor(s.config), s.HTTPClient)
}

func (s *settings) typedRequests(id kindID, resource schema.GroupVersionResource) (requests, error) {
	emptyList, err := s.Scheme.New(id.gvk.GroupVersion().WithKind(id.gvk.Kind + "List"))
	if err != nil {
		return requests{}, err
	}
	c, err := s.typedClient(id.gvk, emptyList)
	if err != nil {
		return requests{}, err
	}
	get := func(namespace string, opts metav1.ListOptions) *rest.Request {
		return c.Get().NamespaceIfScoped(namespace, namespace != "").Resource(resource.Resource).
			SpecificallyVersionedParams(&opts, metav1.ParameterCodec, metav1.SchemeGroupVersion)
	}
	return requests{
		client: c,
		list: func(ctx context.Context, namespace string, opts metav1.ListOptions) (runtime.Object, error) {
			list := emptyList.DeepCopyObject()
			err := get(namespace, opts).Do(ctx).Into(list)
			if apart := (*takenApart)(nil); errors.As(err, &apart) {
				return apart.list, nil
			}
			return list, err
		},
		watch: func(ctx context.Context, namespace string, opts metav1.ListOptions) (watch.Interface, error) {
			opts.Watch = true
			return get(namespace, opts).Watch(ctx)
		},
	}, nil
}

// namespaceClient is an informerset.Client.
type namespaceClient struct {
	*requests
	namespace string
	bookmarks bool
}

func (r *requests) in(namespace string, config cache.Config) namespaceClient {
	return namespaceClient{r, namespace, *config.EnableWatchBookmarks}
}

func (c namespaceClient) List(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	list, err := c.list(ctx, c.namespace, opts)
	c.note(ctx, err)
	return list, err
}

func (c namespaceClient) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	opts.AllowWatchBookmarks = c.bookmarks || opts.SendInitialEvents != nil // one ends a watch-list
	w, err := c.watch(ctx, c.namespace, opts)
	c.note(ctx, err)
	return w, err
}

func (c namespaceClient) note(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		c.failed(err)
	}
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

func (s *settings) feedOptions(id kindID, config cache.Config, optional bool) informerset.FeedOptions[client.Object] {
	selectors := selectorsOf(config)
	return informerset.FeedOptions[client.Object]{
		LabelSelector: selectors.LabelSelector, FieldSelector: selectors.FieldSelector,
		Optional:  optional,
		Transform: func(raw runtime.Object) (client.Object, error) { return transform(id, config, raw) },
		// This is only to skip a rate limit, because short lists are quicker as plain ones.
		// A watch-list turns bookmarks on.
		WatchList: s.config.RateLimiter != nil && *config.EnableWatchBookmarks,
	}
}

func isClusterScoped(mapping *meta.RESTMapping) bool {
	return mapping.Scope.Name() == meta.RESTScopeNameRoot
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
