package informerset

import (
	"context"
	"errors"
	"maps"
	"runtime/pprof"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/listwatch"
)

// ClusterWide feeds a View from one watch on all namespaces, and so needs a
// ClusterRole. It takes the same arguments as [Reflector], and calls clientFor
// with "". A key is a namespace; objects that have none reach no key.
//
// The watch runs from the first key's start to the last key's stop. In between,
// a new key makes no request, because the objects of every namespace are held,
// wanted or not. While a handler blocks, its own key's events queue up.
func ClusterWide[K ~string, T metav1.Object, L runtime.Object, C Client[L]](
	clientFor func(namespace K) C, opts FeedOptions[T],
) Feed[K, T] {
	run := func(ctx context.Context, sink listwatch.Sink) {
		listwatch.Run[L](ctx, clientFor(metav1.NamespaceAll), opts.request(), sink)
	}
	return Feed[K, T]{
		opts: opts, mode: "cluster-wide", err: required(clientFor != nil),
		newFiller: func() filler[K, T] { return &hub[K, T]{run: run} },
	}
}

// A hub shares one watch between a View's streams. Its lock comes before theirs.
type hub[K ~string, T metav1.Object] struct {
	run func(context.Context, listwatch.Sink)

	mu    sync.Mutex
	watch *sharedWatch[K, T] // nil while no stream is attached
}

// A sharedWatch is one life of a hub's watch. The hub's lock guards it.
type sharedWatch[K ~string, T metav1.Object] struct {
	hub     *hub[K, T]
	decoder decoder[T]
	cancel  context.CancelFunc
	done    chan struct{}

	taps      map[string]*tap[K, T]   // by namespace
	objects   map[string]map[string]T // by namespace and name
	malformed map[objectID]item[T]
	synced    bool
	err       error
}

// A tap queues one stream's news, and has a goroutine only while there is some.
type tap[K ~string, T metav1.Object] struct {
	stream   *stream[K, T]
	backlog  []item[T]
	draining bool
	synced   bool // the stream has been told
}

func (h *hub[K, T]) Fill(s *stream[K, T]) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.watch == nil {
		h.watch = h.start(s.view.decoder)
	}
	w, namespace := h.watch, string(s.run.key)
	t := &tap[K, T]{stream: s}
	w.taps[namespace] = t
	for name, obj := range w.objects[namespace] {
		t.backlog = append(t.backlog, item[T]{id: objectID{namespace, name}, uid: obj.GetUID(), obj: obj, decoded: true})
	}
	for id, it := range w.malformed {
		if id.namespace == namespace {
			t.backlog = append(t.backlog, it)
		}
	}
	if w.err != nil {
		w.tell(t)
	}
	w.wake(t)
	return nil
}

func (h *hub[K, T]) start(d decoder[T]) *sharedWatch[K, T] {
	ctx, cancel := context.WithCancel(context.Background()) //nolint:gosec // the last Release cancels it
	w := &sharedWatch[K, T]{
		hub: h, decoder: d, cancel: cancel, done: make(chan struct{}),
		taps: map[string]*tap[K, T]{}, objects: map[string]map[string]T{}, malformed: map[objectID]item[T]{},
	}
	go func() {
		defer close(w.done)
		pprof.SetGoroutineLabels(ctx) // it belongs to no one key
		keepTrying(ctx, w.Trouble, func() error {
			h.run(ctx, w)
			return nil
		})
	}()
	return w
}

// Release blocks until the watch has ended, if s was its last stream.
func (h *hub[K, T]) Release(s *stream[K, T]) {
	h.mu.Lock()
	w, namespace := h.watch, string(s.run.key)
	if w == nil || w.taps[namespace] == nil || w.taps[namespace].stream != s {
		h.mu.Unlock()
		return
	}
	delete(w.taps, namespace)
	last := len(w.taps) == 0
	if last {
		h.watch = nil
	}
	h.mu.Unlock()
	if last {
		w.cancel()
		<-w.done
	}
}

func (w *sharedWatch[K, T]) Put(obj runtime.Object)    { w.apply(w.decoder.decode(obj, false)) }
func (w *sharedWatch[K, T]) Delete(obj runtime.Object) { w.apply(w.decoder.decode(obj, true)) }

func (w *sharedWatch[K, T]) apply(it item[T]) {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	w.change(it)
}

func (w *sharedWatch[K, T]) Replace(objs []runtime.Object) {
	items := w.decoder.decodeAll(objs)
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	for _, id := range missingFrom(items, w.ids, maps.Keys(w.malformed)) {
		w.change(item[T]{id: id, gone: true})
	}
	for _, it := range items {
		if old, ok := w.objects[it.id.namespace][it.id.name]; !ok || !unchanged(old, it) {
			w.change(it)
		}
	}
}

func (w *sharedWatch[K, T]) ids(yield func(objectID) bool) {
	for namespace, objects := range w.objects {
		for name := range objects {
			if !yield(objectID{namespace, name}) {
				return
			}
		}
	}
}

func (w *sharedWatch[K, T]) change(it item[T]) {
	namespace, objects := it.id.namespace, w.objects[it.id.namespace]
	if delete(w.malformed, it.id); it.err != nil && !it.gone {
		w.malformed[it.id] = it
	}
	switch old, had := objects[it.id.name]; {
	case it.decoded && !it.gone && objects == nil:
		w.objects[namespace] = map[string]T{it.id.name: it.obj}
	case it.decoded && !it.gone:
		objects[it.id.name] = it.obj
	case had && (it.gone || replaced(old, it)):
		if delete(objects, it.id.name); len(objects) == 0 {
			delete(w.objects, namespace)
		}
	}
	if t := w.taps[namespace]; t != nil {
		t.backlog = append(t.backlog, it)
		w.wake(t)
	}
}

func (w *sharedWatch[K, T]) Watching() { w.setHealth(nil) }

func (w *sharedWatch[K, T]) Trouble(err error) { w.setHealth(err) }

func (w *sharedWatch[K, T]) setHealth(err error) {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	w.synced, w.err = w.synced || err == nil, err
	for _, t := range w.taps {
		if w.wake(t); t.synced || err != nil { // drain clears the others' trouble
			w.tell(t)
		}
	}
}

// tell passes the watch's health on at once, ahead of any backlog. Once it has
// synced, a key can start from the cache even during an outage.
func (w *sharedWatch[K, T]) tell(t *tap[K, T]) {
	t.stream.trouble(w.err, !w.synced && !errors.Is(w.err, listwatch.ErrSlow))
}

func (w *sharedWatch[K, T]) wake(t *tap[K, T]) {
	if !t.draining && w.synced && (len(t.backlog) > 0 || !t.synced) {
		t.draining = true
		t.stream.spawn(func() { w.drain(t) })
	}
}

// drain blocks while the stream's handlers do, without the hub's lock.
func (w *sharedWatch[K, T]) drain(t *tap[K, T]) {
	for batch := w.take(t); len(batch) > 0; batch = w.take(t) {
		for _, it := range batch {
			t.stream.apply(it)
		}
	}
}

func (w *sharedWatch[K, T]) take(t *tap[K, T]) (batch []item[T]) {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	if !t.synced { // no handler runs before markSynced, so this cannot block
		for _, it := range t.backlog {
			t.stream.apply(it)
		}
		t.backlog, t.synced = nil, true
		t.stream.markSynced()
		w.tell(t)
	}
	batch, t.backlog = t.backlog, nil
	t.draining = len(batch) > 0
	return batch
}
