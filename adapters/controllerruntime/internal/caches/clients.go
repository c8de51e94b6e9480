package caches

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/wire"
	"github.com/tenure/tenure/informerset"
)

// requests lists and watches one kind. An empty namespace means that it has none.
type requests struct {
	// informerset looks for a field of this name, to find the server and the rate limiter.
	client  rest.Interface
	list    listFunc
	watches *wire.Client
	// failed is called with the error of each list or watch that a View makes.
	failed func(error)
}

type listFunc func(ctx context.Context, namespace string, opts metav1.ListOptions) (runtime.Object, error)

const (
	protobufOrJSON = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON

	asMetadata     = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	metadataAccept = runtime.ContentTypeProtobuf + asMetadata + "," +
		runtime.ContentTypeJSON + asMetadata + "," +
		runtime.ContentTypeJSON
)

// requestsFor makes the clients for one kind in one form.
func (s *settings) requestsFor(id kindID, resource schema.GroupVersionResource) (requests, error) {
	if id.form == typed {
		return s.typedRequests(id, resource)
	}
	untyped, err := s.untypedClient()
	if err != nil {
		return requests{}, err
	}
	if id.form == unstructuredForm {
		r := requests{client: untyped, list: listsOf(dynamic.New(untyped).Resource(resource).Namespace)}
		return s.withWatches(r, dynamic.ConfigFor(s.config), resource, runtime.ContentTypeJSON)
	}
	// A metadata client does not give out its RESTClient, but untyped has the same server.
	c, err := metadata.NewForConfigAndClient(s.config, s.HTTPClient)
	if err != nil {
		return requests{}, err
	}
	r := requests{client: untyped, list: listsOf(c.Resource(resource).Namespace)}
	return s.withWatches(r, metadata.ConfigFor(s.config), resource, metadataAccept)
}

// listsOf adapts the Namespace method of a dynamic or metadata client to a listFunc.
func listsOf[L runtime.Object, C informerset.Client[L]](in func(namespace string) C) listFunc {
	return func(ctx context.Context, namespace string, opts metav1.ListOptions) (runtime.Object, error) {
		return in(namespace).List(ctx, opts)
	}
}

// withWatches returns r with a client for its watches, which send accept as their Accept header.
func (s *settings) withWatches(
	r requests, config *rest.Config, resource schema.GroupVersionResource, accept string,
) (_ requests, err error) {
	r.watches, err = wire.NewClient(config, s.HTTPClient, resource, accept)
	return r, err
}

// untypedClient returns a client that speaks JSON, for use by a dynamic client.
func (s *settings) untypedClient() (*rest.RESTClient, error) {
	return rest.UnversionedRESTClientForConfigAndClient(dynamic.ConfigFor(s.config), s.HTTPClient)
}

// typedRequests makes the clients for a kind that is cached as its Go type. An object that does not
// fit that type arrives as a malformed.
func (s *settings) typedRequests(id kindID, resource schema.GroupVersionResource) (requests, error) {
	emptyList, err := s.Scheme.New(id.gvk.GroupVersion().WithKind(id.gvk.Kind + "List"))
	if err != nil {
		return requests{}, err
	}
	config := s.typedConfig(id.gvk, emptyList)
	c, err := rest.RESTClientForConfigAndClient(config, s.HTTPClient)
	if err != nil {
		return requests{}, err
	}
	r := requests{client: c}
	r.list = func(ctx context.Context, namespace string, opts metav1.ListOptions) (runtime.Object, error) {
		list := emptyList.DeepCopyObject()
		err := c.Get().
			NamespaceIfScoped(namespace, namespace != "").
			Resource(resource.Resource).
			SpecificallyVersionedParams(&opts, metav1.ParameterCodec, metav1.SchemeGroupVersion).
			Do(ctx).
			Into(list)
		if partly, ok := errors.AsType[*partlyDecodedList](err); ok {
			return partly.list, nil
		}
		return list, err
	}
	if asksForProtobuf(config) {
		return s.withWatches(r, config, resource, protobufOrJSON)
	}
	return s.withWatches(r, config, resource, runtime.ContentTypeJSON)
}

// A namespaceClient is the informerset.Client of one kind in one namespace.
type namespaceClient struct {
	*requests
	namespace string
	bookmarks bool
}

func (r *requests) in(namespace string, config cache.Config) namespaceClient {
	return namespaceClient{requests: r, namespace: namespace, bookmarks: *config.EnableWatchBookmarks}
}

func (c namespaceClient) List(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	list, err := c.list(ctx, c.namespace, opts)
	c.reportFailure(ctx, err)
	return list, err
}

func (c namespaceClient) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	// A watch-list always needs bookmarks, because one marks the end of its initial events.
	opts.AllowWatchBookmarks = c.bookmarks || opts.SendInitialEvents != nil
	w, err := c.watches.Watch(ctx, c.namespace, opts)
	c.reportFailure(ctx, err)
	return w, err
}

// reportFailure passes err to c.failed, unless it is nil or the request was cancelled.
func (c namespaceClient) reportFailure(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		c.failed(err)
	}
}

func isClusterScoped(mapping *meta.RESTMapping) bool {
	return mapping.Scope.Name() == meta.RESTScopeNameRoot
}
