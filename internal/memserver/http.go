package memserver

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

const bookmarkEvery = time.Minute

// A kind is a Client without its types.
type kind struct {
	name  string
	list  func(context.Context, metav1.ListOptions) (objects []Object, version string, err error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func (w *Wire) kindAt(path string) kind {
	namespace, isNamespaced := strings.CutPrefix(path, "/api/v1/namespaces/")
	if !strings.HasSuffix(path, "/configmaps") {
		c := w.conn.Namespaces()
		return kind{"Namespace", c.snapshot, c.Watch}
	}
	c := w.conn.ConfigMaps("")
	if isNamespaced {
		c = w.conn.ConfigMaps(strings.TrimSuffix(namespace, "/configmaps"))
	}
	return kind{"ConfigMap", c.snapshot, c.Watch}
}

// An exchange is one request and its answer.
type exchange struct {
	kind
	http.ResponseWriter
	box  Middlebox
	opts metav1.ListOptions
}

func (w *Wire) serve(out http.ResponseWriter, req *http.Request) {
	x := &exchange{kind: w.kindAt(req.URL.Path), ResponseWriter: out}
	query := req.URL.Query()
	err := metav1.Convert_url_Values_To_v1_ListOptions(&query, &x.opts, nil)
	x.box = w.count(x.countIn)
	out.Header().Set("Content-Type", runtime.ContentTypeJSON)
	if x.box.Warning != "" {
		out.Header().Set("Warning", fmt.Sprintf("299 - %q", x.box.Warning))
	}
	switch {
	case err != nil:
	case x.box.Hang:
		<-req.Context().Done()
	case x.box.Status != 0 && (x.opts.Watch || !x.box.OnlyWatches):
		if x.box.RetryAfter > 0 {
			out.Header().Set("Retry-After", strconv.Itoa(int(x.box.RetryAfter.Seconds())))
		}
		err = apierrors.NewGenericServerResponse(x.box.Status, "get", schema.GroupResource{}, "", "", 0, true)
	case x.opts.Watch:
		err = x.serveWatch(req.Context())
	default:
		err = w.serveList(req.Context(), x)
	}
	if err != nil {
		status := apierrors.NewInternalError(err).ErrStatus
		if known, ok := err.(apierrors.APIStatus); ok {
			status = known.Status()
		}
		out.WriteHeader(int(status.Code))
		x.encode(typed(&status, "Status"))
	}
}

func (x *exchange) countIn(t *Traffic) {
	switch {
	case x.opts.Continue != "":
	case x.opts.Watch && x.opts.SendInitialEvents == nil:
		t.Watches++
	case x.opts.Limit == 1:
		t.Checks++
	default:
		t.Lists++
	}
}

func typed[T runtime.Object](obj T, kind string) T {
	obj.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind))
	return obj
}

// encode ignores errors, because the client may have left.
func (x *exchange) encode(value any) { _ = json.NewEncoder(x).Encode(value) }

// pages holds the rest of each list that has a continue token.
type pages struct {
	issued int
	rest   map[string][]Object
}

func (w *Wire) serveList(ctx context.Context, x *exchange) error {
	objects, version, err := x.list(ctx, x.opts)
	if err != nil {
		return err
	}
	about := metav1.ListMeta{ResourceVersion: version}
	w.mu.Lock()
	if token := x.opts.Continue; token != "" {
		objects = w.pages.rest[token]
		about.ResourceVersion, _, _ = strings.Cut(token, "/")
		delete(w.pages.rest, token)
	}
	// As on a real server, a list from the cache ignores its limit.
	if limit := int(x.opts.Limit); limit > 0 && limit < len(objects) && x.opts.ResourceVersion != "0" {
		w.pages.issued++
		about.Continue = fmt.Sprint(about.ResourceVersion, "/", w.pages.issued)
		w.pages.rest[about.Continue] = objects[limit:]
		objects = objects[:limit]
	}
	w.mu.Unlock()

	// The items are written one by one, so that tests can lay the memory to the client.
	metadata, _ := json.Marshal(about)
	_, _ = fmt.Fprintf(x, `{"apiVersion":"v1","kind":"%sList","metadata":%s,"items":[`, x.name, metadata)
	for i, obj := range objects {
		if i > 0 {
			_, _ = fmt.Fprint(x, ",")
		}
		x.encode(obj)
	}
	_, _ = fmt.Fprint(x, "]}")
	return nil
}

func (x *exchange) serveWatch(ctx context.Context) error {
	if x.opts.TimeoutSeconds == nil {
		return apierrors.NewBadRequest("a watch needs a timeout")
	}
	timeout := time.Duration(*x.opts.TimeoutSeconds) * time.Second
	ctx, cancel := context.WithTimeout(ctx, min(timeout, cmp.Or(x.box.CloseAfter, timeout)))
	defer cancel()
	if x.opts.SendInitialEvents != nil {
		if err := x.sendInitialEvents(ctx); err != nil {
			return err
		}
	}
	events, err := x.watch(ctx, x.opts)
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
			panic(http.ErrAbortHandler)
		case <-bookmarks:
			if version, isAhead := events.(*watcher).progress(); isAhead {
				x.sendBookmark(metav1.ObjectMeta{ResourceVersion: version})
			}
		case event, isOpen := <-events.ResultChan():
			switch {
			case !isOpen:
				return nil
			case event.Type == watch.Error:
				x.send(event.Type, typed(event.Object, "Status"))
			default:
				x.send(event.Type, typed(event.Object, x.name))
			}
		}
	}
}

func (x *exchange) sendInitialEvents(ctx context.Context) error {
	objects, version, err := x.list(ctx, x.opts)
	if err != nil {
		return err
	}
	for _, obj := range objects {
		x.send(watch.Added, typed(clone(obj), x.name))
	}
	x.sendBookmark(metav1.ObjectMeta{ResourceVersion: version, Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}})
	x.opts.ResourceVersion = version
	return nil
}

func (x *exchange) sendBookmark(about metav1.ObjectMeta) {
	x.send(watch.Bookmark, typed(&metav1.PartialObjectMetadata{ObjectMeta: about}, x.name))
}

func (x *exchange) send(eventType watch.EventType, obj runtime.Object) {
	x.encode(struct {
		Type   watch.EventType `json:"type"`
		Object runtime.Object  `json:"object"`
	}{eventType, obj})
	x.flush()
}

func (x *exchange) flush() { _ = http.NewResponseController(x.ResponseWriter).Flush() }
