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
	client  rest.Interface
	list    listFunc
	watches *wire.Client
	failed  func(error)
}

type listFunc func(ctx context.Context, namespace string, opts metav1.ListOptions) (runtime.Object, error)

const (
	protobufOrJSON = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON

	asMetadata     = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	metadataAccept = runtime.ContentTypeProtobuf + asMetadata + "," + runtime.ContentTypeJSON + asMetadata + "," + runtime.ContentTypeJSON
)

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

func listsOf[L runtime.Object, C informerset.Client[L]](in func(namespace string) C) listFunc {
	return func(ctx context.Context, namespace string, opts metav1.ListOptions) (runtime.Object, error) {
		return in(namespace).List(ctx, opts)
	}
}

func (s *settings) withWatches(r requests, config *rest.Config, resource schema.GroupVersionResource, accept string) (_ requests, err error) {
	r.watches, err = wire.NewClient(config, s.HTTPClient, resource, accept)
	return r, err
}

func (s *settings) untypedClient() (*rest.RESTClient, error) {
	return rest.UnversionedRESTClientForConfigAndClient(dynamic.ConfigFor(s.config), s.HTTPClient)
}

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
		err := c.Get().NamespaceIfScoped(namespace, namespace != "").Resource(resource.Resource).
			SpecificallyVersionedParams(&opts, metav1.ParameterCodec, metav1.SchemeGroupVersion).Do(ctx).Into(list)
		if apart := (*partlyDecodedList)(nil); errors.As(err, &apart) {
			return apart.list, nil
		}
		return list, err
	}
	if asksForProtobuf(config) {
		return s.withWatches(r, config, resource, protobufOrJSON)
	}
	return s.withWatches(r, config, resource, runtime.ContentTypeJSON)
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
	w, err := c.watches.Watch(ctx, c.namespace, opts)
	c.note(ctx, err)
	return w, err
}

func (c namespaceClient) note(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		c.failed(err)
	}
}

func isClusterScoped(mapping *meta.RESTMapping) bool {
	return mapping.Scope.Name() == meta.RESTScopeNameRoot
}
