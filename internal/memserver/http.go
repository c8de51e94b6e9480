package memserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"reflect"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/backoff"
)

const bookmarkEvery = time.Minute

// errReset asks the transport to break the stream of an answer that has begun.
var errReset = errors.New("the stream was reset")

// An endpoint is a Client without its types.
type endpoint struct {
	namespace string
	list      func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch     func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func endpointOf[T Object, L List](conn *Conn, resource, namespace string) endpoint {
	client := NewClient[T, L](conn, resource, namespace)
	list := func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, opts)
	}
	return endpoint{namespace: namespace, list: list, watch: client.Watch}
}

// endpointAt returns the endpoint for a path such as /api/v1/namespaces/blue/pods.
func (w *Wire) endpointAt(urlPath string) (endpoint, error) {
	parent, resource := path.Split(urlPath)
	namespace := metav1.NamespaceAll
	if rest, isNamespaced := strings.CutPrefix(parent, "/api/v1/namespaces/"); isNamespaced {
		namespace = strings.TrimSuffix(rest, "/")
	}
	switch resource {
	case "namespaces":
		return endpointOf[*corev1.Namespace, *corev1.NamespaceList](w.conn, resource, namespace), nil
	case "configmaps":
		return endpointOf[*corev1.ConfigMap, *corev1.ConfigMapList](w.conn, resource, namespace), nil
	case "secrets":
		return endpointOf[*corev1.Secret, *corev1.SecretList](w.conn, resource, namespace), nil
	case "services":
		return endpointOf[*corev1.Service, *corev1.ServiceList](w.conn, resource, namespace), nil
	case "serviceaccounts":
		return endpointOf[*corev1.ServiceAccount, *corev1.ServiceAccountList](w.conn, resource, namespace), nil
	case "pods":
		return endpointOf[*corev1.Pod, *corev1.PodList](w.conn, resource, namespace), nil
	}
	return endpoint{}, apierrors.NewNotFound(corev1.Resource(resource), "")
}

// ServeHTTP is serve for net/http.
func (w *Wire) ServeHTTP(out http.ResponseWriter, req *http.Request) {
	if err := w.serve(out, req); err != nil {
		panic(http.ErrAbortHandler)
	}
}

// serve answers a list or a watch, and blocks until the answer is complete or the request's context ends.
// Its only error is errReset. All others go to the client.
func (w *Wire) serve(out http.ResponseWriter, req *http.Request) error {
	x := &exchange{wire: w, out: out, codec: codecFor(req)}
	out.Header().Set("Content-Type", x.codec.contentType())

	err := x.answer(req)
	if err == nil || errors.Is(err, errReset) {
		return err
	}
	var known apierrors.APIStatus
	if !errors.As(err, &known) {
		known = apierrors.NewInternalError(err)
	}
	status := known.Status()
	out.WriteHeader(int(status.Code))
	x.codec.writeObject(out, withKind(&status))
	return nil
}

// An exchange is one request and its answer.
type exchange struct {
	wire  *Wire
	out   http.ResponseWriter
	codec codec

	endpoint endpoint
	opts     metav1.ListOptions
	box      Middlebox
}

// answer takes req through the Middlebox, and serves it. If it fails, the caller must write the status.
func (x *exchange) answer(req *http.Request) (err error) {
	ctx, query := req.Context(), req.URL.Query()
	err = metav1.Convert_url_Values_To_v1_ListOptions(&query, &x.opts, nil)
	if err != nil {
		return err
	}
	x.endpoint, err = x.wire.endpointAt(req.URL.Path)
	if err != nil {
		return err
	}
	x.box = x.wire.middlebox()
	err = x.passMiddlebox(ctx)
	if err != nil {
		return err
	}

	if x.opts.Watch {
		return x.serveWatch(ctx)
	}
	list, err := x.endpoint.list(ctx, x.opts)
	if err != nil {
		return err
	}
	x.codec.writeObject(x.out, withKind(list))
	return nil
}

// passMiddlebox counts the request, and blocks for as long as the Middlebox holds it up. It returns the
// error with which the Middlebox answers in place of the server, if any.
func (x *exchange) passMiddlebox(ctx context.Context) error {
	answered := x.wire.countRequest(x.opts)
	defer answered()

	box := x.box
	if box.Warning != "" {
		x.out.Header().Set("Warning", fmt.Sprintf("299 - %q", box.Warning))
	}
	if box.Latency > 0 {
		backoff.Sleep(ctx, box.Latency)
	}
	if !strings.HasPrefix(x.endpoint.namespace, box.OnlyPrefix) {
		return nil
	}
	if box.Hang {
		<-ctx.Done()
		return ctx.Err()
	}
	isSpared := box.OnlyWatches && !x.opts.Watch
	if box.Status == 0 || isSpared {
		return nil
	}
	if box.RetryAfter > 0 {
		x.out.Header().Set("Retry-After", strconv.Itoa(int(box.RetryAfter.Seconds())))
	}
	return apierrors.NewGenericServerResponse(box.Status, "get", schema.GroupResource{}, "", "", 0, true)
}

// serveWatch sends events and bookmarks until the watch times out or ends, or ctx does.
func (x *exchange) serveWatch(ctx context.Context) error {
	if x.opts.TimeoutSeconds == nil {
		return apierrors.NewBadRequest("a watch needs a timeout")
	}
	timeout := time.Duration(*x.opts.TimeoutSeconds) * time.Second
	ctx, cancel := context.WithTimeout(ctx, min(timeout, cmp.Or(x.box.CloseAfter, timeout)))
	defer cancel()
	events, err := x.endpoint.watch(ctx, x.opts)
	if err != nil {
		return err
	}
	defer events.Stop()
	if !x.box.HoldHeaders {
		x.flush()
	}

	var reset, bookmarks <-chan time.Time
	if x.box.ResetAfter > 0 {
		reset = time.After(x.box.ResetAfter)
	}
	if x.opts.AllowWatchBookmarks && !x.box.NoBookmarks {
		bookmarks = time.Tick(bookmarkEvery)
	}
	for {
		select {
		case <-reset:
			return errReset
		case <-bookmarks:
			if bookmark, isDue := events.(*watcher).bookmark(); isDue {
				x.send(bookmark)
			}
		case event, isOpen := <-events.ResultChan():
			if !isOpen {
				return nil
			}
			x.send(event)
		}
	}
}

func (x *exchange) send(event watch.Event) {
	x.codec.writeEvent(x.out, event.Type, withKind(event.Object))
	x.flush()
}

func (x *exchange) flush() { _ = http.NewResponseController(x.out).Flush() }

// withKind sets the apiVersion and kind of an object of the core group, and returns that object.
func withKind(obj runtime.Object) runtime.Object {
	kind := reflect.TypeOf(obj).Elem().Name()
	obj.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind))
	return obj
}
