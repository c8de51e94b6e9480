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
	"k8s.io/client-go/rest"
)

// A Client watches one resource.
type Client struct {
	client   *rest.RESTClient
	decoders runtime.ClientNegotiator
	resource string
	accept   string
}

// NewClient takes the objects' decoders from config. accept is the header of that name, and may
// ask for protobuf and JSON only.
func NewClient(config *rest.Config, httpClient *http.Client, resource schema.GroupVersionResource, accept string) (*Client, error) {
	config = rest.CopyConfig(config)
	version := resource.GroupVersion()
	config.GroupVersion = &version
	config.APIPath = APIPath(resource.Group)
	noting := *httpClient
	noting.Transport = answerNoter{cmp.Or(httpClient.Transport, http.DefaultTransport)}
	client, err := rest.RESTClientForConfigAndClient(config, &noting)
	if err != nil {
		return nil, err
	}
	return &Client{client, runtime.NewClientNegotiator(config.NegotiatedSerializer, version), resource.Resource, accept}, nil
}

// APIPath returns the path under which a server has group.
func APIPath(group string) string {
	if group == "" {
		return "/api"
	}
	return "/apis"
}

// Watch takes "" for all namespaces, or none. As in client-go, it skips the rate limiter, and
// answers a connection that was cut with an empty watch.
func (c *Client) Watch(ctx context.Context, namespace string, opts metav1.ListOptions) (watch.Interface, error) {
	opts.Watch = true
	var answer *http.Response
	body, err := c.client.Get().
		NamespaceIfScoped(namespace, namespace != "").
		Resource(c.resource).
		SpecificallyVersionedParams(&opts, metav1.ParameterCodec, metav1.SchemeGroupVersion).
		SetHeader("Accept", c.accept).
		Throttle(nil).
		Stream(context.WithValue(ctx, answerKey{}, &answer))
	if utilnet.IsProbableEOF(err) {
		return watch.NewEmptyWatch(), nil
	} else if err != nil {
		return nil, err
	}
	contentType := answer.Header.Get("Content-Type")
	answer.Header = nil // the transport keeps the answer for as long as the watch lasts
	w := &stream{body: peeker{ReadCloser: body}}
	if err := c.chooseFormat(w, contentType); err != nil {
		return nil, errors.Join(fmt.Errorf("the watch has the content type %q: %w", contentType, err), body.Close())
	}
	return w, nil
}

func (c *Client) chooseFormat(w *stream, contentType string) error {
	mediaType, params, err := mime.ParseMediaType(cmp.Or(contentType, runtime.ContentTypeJSON)) // as in client-go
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

type answerKey struct{}

// An answerNoter passes on the whole answer, of which rest.Request.Stream gives only the body.
type answerNoter struct{ next http.RoundTripper }

func (t answerNoter) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if noted, ok := req.Context().Value(answerKey{}).(**http.Response); ok {
		*noted = resp
	}
	return resp, err
}
