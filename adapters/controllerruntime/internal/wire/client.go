// Package wire opens watches and reads their bytes. client-go's own watch has a goroutine to fill
// its channel, and keeps a buffer of twice its largest event for as long as it lasts.
package wire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"mime"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

// A Client watches one resource.
type Client struct {
	client   *rest.RESTClient
	decoders runtime.ClientNegotiator
	resource string
	accept   string
}

// NewClient returns a Client that decodes objects with the serializer of config. accept is the Accept
// header of its requests, and may ask only for protobuf and JSON.
func NewClient(
	config *rest.Config, httpClient *http.Client, resource schema.GroupVersionResource, accept string,
) (*Client, error) {
	config = rest.CopyConfig(config)
	version := resource.GroupVersion()
	config.GroupVersion = &version
	config.APIPath = dynamic.LegacyAPIPathResolverFunc(version.WithKind(""))
	capturing := *httpClient
	capturing.Transport = responseCapturer{cmp.Or(httpClient.Transport, http.DefaultTransport)}
	client, err := rest.RESTClientForConfigAndClient(config, &capturing)
	if err != nil {
		return nil, err
	}
	return &Client{
		client:   client,
		decoders: runtime.NewClientNegotiator(config.NegotiatedSerializer, version),
		resource: resource.Resource,
		accept:   accept,
	}, nil
}

// Watch opens a watch in namespace, which is "" for all namespaces and for a cluster-scoped resource.
// As in client-go, it skips the rate limiter, and returns an empty watch if the connection was cut.
func (c *Client) Watch(ctx context.Context, namespace string, opts metav1.ListOptions) (watch.Interface, error) {
	opts.Watch = true
	var response *http.Response
	body, err := c.client.Get().
		NamespaceIfScoped(namespace, namespace != "").
		Resource(c.resource).
		SpecificallyVersionedParams(&opts, metav1.ParameterCodec, metav1.SchemeGroupVersion).
		SetHeader("Accept", c.accept).
		Throttle(nil).
		Stream(context.WithValue(ctx, responseKey{}, &response))
	if utilnet.IsProbableEOF(err) {
		return watch.NewEmptyWatch(), nil
	}
	if err != nil {
		return nil, err
	}
	contentType := response.Header.Get("Content-Type")
	// The transport keeps the response for as long as the watch lasts, so free its headers.
	response.Header = nil
	w := &stream{body: peeker{ReadCloser: body}}
	if err := c.chooseFormat(w, contentType); err != nil {
		return nil, errors.Join(fmt.Errorf("the watch has the content type %q: %w", contentType, err), body.Close())
	}
	return w, nil
}

// chooseFormat gives w the framing and the decoder for contentType. As in client-go, an empty one
// means JSON.
func (c *Client) chooseFormat(w *stream, contentType string) error {
	mediaType, params, err := mime.ParseMediaType(cmp.Or(contentType, runtime.ContentTypeJSON))
	if err != nil {
		return err
	}
	switch mediaType {
	case runtime.ContentTypeProtobuf:
		w.frames = protobufFrames{&w.body}
	case runtime.ContentTypeJSON:
		w.frames = &jsonFrames{body: &w.body}
	default:
		return errors.New("that is neither protobuf nor JSON")
	}
	w.objects, err = c.decoders.Decoder(mediaType, params)
	return err
}

type responseKey struct{}

// A responseCapturer is a transport that stores each response where the request's context says,
// because rest.Request.Stream returns only the body.
type responseCapturer struct{ next http.RoundTripper }

func (t responseCapturer) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if captured, ok := req.Context().Value(responseKey{}).(**http.Response); ok {
		*captured = resp
	}
	return resp, err
}
