package informerset_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/backoff"
)

var (
	errForbidden = apierrors.NewForbidden(corev1.Resource("configmaps"), "", errors.New("no rights"))
	errNoKind    = apierrors.NewNotFound(corev1.Resource("configmaps"), "")
	errRefused   = fmt.Errorf("dial: %w", syscall.ECONNREFUSED)
	errThrottled = apierrors.NewTooManyRequests("slow down", 0)
)

// A server serves one kind from memory. Unlike the fake clientset it has
// resource versions, watch-lists, gaps and faults. As in Kubernetes, the
// namespace "" stands for all. It ignores selectors, and records them.
type server struct {
	kind runtime.Object // its identity in an informer factory

	mu       sync.Mutex
	objects  map[string]*object
	history  []watch.Event // the event at index i has version i+2
	oldest   int           // a watch from before this version has expired
	watchers []*watcher
	faults   map[string]error
	holds    map[string]chan struct{}
	requests []metav1.ListOptions
	scopes   []string // of the lists

	listTime  time.Duration // that a list's answer is on its way
	isLagging bool          // watches hold their events back
}

func newServer(kind runtime.Object) *server {
	return &server{kind: kind, objects: map[string]*object{}, faults: map[string]error{}, holds: map[string]chan struct{}{}}
}

func covers(scope, namespace string) bool {
	return scope == "" || namespace == "" || scope == namespace
}

func (s *server) version() int { return len(s.history) + 1 }

// put creates or updates "namespace/name". The value is also its label "value".
func (s *server) put(id, value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	obj, event := newObject(id, value), watch.Added
	obj.UID = types.UID("uid-" + strconv.Itoa(s.version()))
	if old := s.objects[id]; old != nil {
		obj.UID, event = old.UID, watch.Modified
	}
	s.objects[id] = obj
	s.record(event, obj)
}

func (s *server) delete(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record(watch.Deleted, s.objects[id].DeepCopy())
	delete(s.objects, id)
}

func (s *server) record(event watch.EventType, obj *object) {
	obj.ResourceVersion = strconv.Itoa(s.version() + 1)
	s.history = append(s.history, watch.Event{Type: event, Object: obj})
	for _, w := range s.watchers {
		w.send(event, obj)
	}
}

// gap makes changes that no watch hears of, then ends all watches with a 410.
func (s *server) gap(change func()) {
	s.mu.Lock()
	deaf := s.watchers
	s.watchers = nil
	s.mu.Unlock()
	change()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.oldest = s.version()
	for _, w := range deaf {
		w.events <- watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old").ErrStatus}
	}
}

// fail ends a namespace's watches, and answers its requests with err until heal.
func (s *server) fail(namespace string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[namespace] = err
	s.watchers = slices.DeleteFunc(s.watchers, func(w *watcher) bool {
		if covers(namespace, w.namespace) {
			close(w.events)
		}
		return covers(namespace, w.namespace)
	})
}

func (s *server) heal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.faults)
	s.listTime, s.isLagging = 0, false
	for _, w := range s.watchers {
		w.release(len(w.held))
	}
}

// slowDown makes lists take d to arrive, so that they are out of date by then.
func (s *server) slowDown(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listTime = d
}

// lag holds the events of watches back until heal, but lets each pass on n of those that it holds.
func (s *server) lag(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isLagging = true
	for _, w := range s.watchers {
		w.release(min(n, len(w.held)))
	}
}

// listed returns the namespace of each list since the last call, in order. It leaves out those that
// ask for a single object, and has "*" for all namespaces.
func (s *server) listed() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	scopes := s.scopes
	s.scopes = nil
	return slices.Sorted(slices.Values(scopes))
}

// hold keeps a namespace's requests waiting until release is called.
func (s *server) hold(namespace string) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := make(chan struct{})
	s.holds[namespace] = held
	return func() { close(held) }
}

// watching counts the open watches that see namespace.
func (s *server) watching(namespace string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := 0
	for _, w := range s.watchers {
		if covers(w.namespace, namespace) {
			n++
		}
	}
	return n
}

func (s *server) seen() []metav1.ListOptions {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func (s *server) client(namespace string) client { return client{s, namespace} }

type client struct {
	*server
	namespace string
}

func (c client) admit(ctx context.Context, opts metav1.ListOptions) error {
	c.mu.Lock()
	c.requests = append(c.requests, opts)
	var err error
	var holds []chan struct{}
	for namespace, fault := range c.faults {
		if covers(namespace, c.namespace) {
			err = fault
		}
	}
	for namespace, held := range c.holds {
		if covers(namespace, c.namespace) {
			holds = append(holds, held)
		}
	}
	c.mu.Unlock()
	for _, held := range holds {
		select {
		case <-held:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

func (c client) List(ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
	if err := c.admit(ctx, opts); err != nil {
		return nil, err
	}
	// The answer is traced as a transport's is, because only then do its versions count.
	if trace := httptrace.ContextClientTrace(ctx); trace != nil && trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	list, takes := c.snapshot(opts)
	if takes > 0 && !backoff.Sleep(ctx, takes) {
		return nil, ctx.Err()
	}
	return list, nil
}

func (c client) snapshot(opts metav1.ListOptions) (_ *corev1.ConfigMapList, takes time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if opts.Limit != 1 {
		c.scopes = append(c.scopes, cmp.Or(c.namespace, "*"))
	}
	list := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(c.version())}}
	for _, obj := range c.objects {
		if covers(c.namespace, obj.Namespace) {
			list.Items = append(list.Items, *obj.DeepCopy())
		}
	}
	return list, c.listTime
}

func (c client) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if err := c.admit(ctx, opts); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	w := &watcher{client: c, events: make(chan watch.Event, 256)}
	from, err := strconv.Atoi(opts.ResourceVersion)
	switch {
	case opts.SendInitialEvents != nil:
		for _, obj := range c.objects {
			w.send(watch.Added, obj)
		}
		w.send(watch.Bookmark, &object{ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: strconv.Itoa(c.version()),
			Annotations:     map[string]string{metav1.InitialEventsAnnotationKey: "true"},
		}})
		w.release(len(w.held))
	case err != nil:
		return nil, err
	case from < c.oldest:
		return nil, apierrors.NewResourceExpired("too old")
	default:
		for _, event := range c.history[from-1:] {
			w.send(event.Type, event.Object.(*object))
		}
	}
	c.watchers = append(c.watchers, w)
	return w, nil
}

type watcher struct {
	client
	events chan watch.Event
	held   []watch.Event
}

func (w *watcher) send(event watch.EventType, obj *object) {
	if covers(w.namespace, obj.Namespace) {
		w.held = append(w.held, watch.Event{Type: event, Object: obj.DeepCopy()})
	}
	if !w.isLagging {
		w.release(len(w.held))
	}
}

func (w *watcher) release(n int) {
	for _, event := range w.held[:n] {
		w.events <- event
	}
	w.held = w.held[n:]
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.events }

func (w *watcher) Stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watchers = slices.DeleteFunc(w.watchers, func(other *watcher) bool { return other == w })
}
