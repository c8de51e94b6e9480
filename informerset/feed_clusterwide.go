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
//
// A namespace that was deleted and created again waits for a new list if objects
// from its last run are still held, since the watch may have missed their end.
func ClusterWide[K ~string, T metav1.Object, L runtime.Object, C Client[L]](
	clientFor func(namespace K) C, opts FeedOptions[T],
) Feed[K, T] {
	run := func(ctx context.Context, sink listwatch.Sink, current bool) {
		request := opts.request()
		request.Current = current
		listwatch.Run[L](ctx, clientFor(metav1.NamespaceAll), request, sink)
	}
	return Feed[K, T]{
		opts: opts, mode: "cluster-wide", err: required(clientFor != nil),
		newFiller: func() filler[K, T] { return &hub[K, T]{run: run} },
	}
}

// A hub shares one watch between a View's streams. Its lock comes before theirs.
type hub[K ~string, T metav1.Object] struct {
	run func(ctx context.Context, sink listwatch.Sink, current bool)

	mu    sync.Mutex
	watch *sharedWatch[K, T] // nil while no stream is attached
}

// A sharedWatch is one life of a hub's watch. The hub's lock guards it.
type sharedWatch[K ~string, T metav1.Object] struct {
	hub    *hub[K, T]
	view   *View[K, T]
	cancel context.CancelFunc
	done   chan struct{}

	attached  int // streams whose tap is on this watch
	objects   byNamespace[T]
	malformed byNamespace[item[T]]
	synced    bool
	err       error

	versions map[string]string // of each namespace's last run, while objects of it are held
	outdated map[string]bool   // namespaces that wait for a new list; true once it has begun
	listed   bool              // the current call of run has got as far as watching
	relist   context.CancelFunc
}

// A tap queues one stream's news, and has a goroutine only while there is some.
// It hangs on the stream, and the hub's lock guards it.
type tap[T metav1.Object] struct {
	backlog  []item[T]
	draining bool
	synced   bool // the stream has been told
}

func (h *hub[K, T]) Fill(s *stream[K, T]) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.watch == nil {
		h.watch = h.start(s.view)
	}
	w, namespace := h.watch, string(s.run.key)
	t := &tap[T]{}
	s.tap = t
	w.attached++
	if last, now := w.versions[namespace], s.run.version; last != "" && now != "" && last != now {
		delete(w.versions, namespace)
		w.outdated[namespace] = false
		w.relistIfDue()
	}
	for name, obj := range w.objects[namespace] {
		t.backlog = append(t.backlog, item[T]{id: objectID{namespace, name}, uid: obj.GetUID(), obj: obj, decoded: true})
	}
	for _, it := range w.malformed[namespace] {
		t.backlog = append(t.backlog, it)
	}
	if w.err != nil {
		w.tell(s)
	}
	w.wake(s)
	return nil
}

func (h *hub[K, T]) start(v *View[K, T]) *sharedWatch[K, T] {
	ctx, cancel := context.WithCancel(context.Background()) //nolint:gosec // the last Release cancels it
	w := &sharedWatch[K, T]{
		hub: h, view: v, cancel: cancel, done: make(chan struct{}),
		objects: byNamespace[T]{}, malformed: byNamespace[item[T]]{},
		versions: map[string]string{}, outdated: map[string]bool{},
	}
	go func() {
		defer close(w.done)
		pprof.SetGoroutineLabels(ctx) // it belongs to no one key
		keepTrying(ctx, w.Trouble, func() error {
			for ctx.Err() == nil {
				w.listAndWatch(ctx)
			}
			return nil
		})
	}()
	return w
}

// listAndWatch blocks until ctx ends or relist is called.
func (w *sharedWatch[K, T]) listAndWatch(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w.hub.mu.Lock()
	w.listed, w.relist = false, cancel
	for namespace := range w.outdated {
		w.outdated[namespace] = true
	}
	again := w.synced
	w.hub.mu.Unlock()
	w.hub.run(ctx, w, again)
}

// relistIfDue lets a list in flight finish, or a run of re-created namespaces
// would keep cancelling it while no key hears anything.
func (w *sharedWatch[K, T]) relistIfDue() {
	if w.listed && len(w.outdated) > 0 {
		w.relist()
	}
}

// holds reports whether a new run in namespace would start with anything.
func (w *sharedWatch[K, T]) holds(namespace string) bool {
	return w.objects[namespace] != nil || w.malformed[namespace] != nil
}

// Release blocks until the watch has ended, if s was its last stream.
func (h *hub[K, T]) Release(s *stream[K, T]) {
	h.mu.Lock()
	if s.tap == nil {
		h.mu.Unlock()
		return
	}
	w := h.watch
	s.tap = nil
	w.attached--
	if namespace := string(s.run.key); s.run.version != "" && w.holds(namespace) {
		w.versions[namespace] = s.run.version
	}
	last := w.attached == 0
	if last {
		h.watch = nil
	}
	h.mu.Unlock()
	if last {
		w.cancel()
		<-w.done
	}
}

func (w *sharedWatch[K, T]) Put(obj runtime.Object)    { w.apply(w.view.decode(obj, false)) }
func (w *sharedWatch[K, T]) Delete(obj runtime.Object) { w.apply(w.view.decode(obj, true)) }

func (w *sharedWatch[K, T]) apply(it item[T]) {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	w.change(it)
}

func (w *sharedWatch[K, T]) Replace(objs []runtime.Object) {
	items := w.view.decodeAll(objs)
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	for _, id := range missingFrom(items, w.objects.ids, w.malformed.ids) {
		w.change(item[T]{id: id, gone: true})
	}
	for _, it := range items {
		if old, ok := w.objects[it.id.namespace][it.id.name]; !ok || !unchanged(old, it) {
			w.change(it)
		}
	}
	maps.DeleteFunc(w.outdated, func(_ string, begun bool) bool { return begun })
}

// byNamespace holds values by namespace and name, and no empty namespace.
type byNamespace[V any] map[string]map[string]V

func (m byNamespace[V]) put(id objectID, value V) {
	if names := m[id.namespace]; names != nil {
		names[id.name] = value
	} else {
		m[id.namespace] = map[string]V{id.name: value}
	}
}

func (m byNamespace[V]) remove(id objectID) {
	if delete(m[id.namespace], id.name); len(m[id.namespace]) == 0 {
		delete(m, id.namespace)
	}
}

func (m byNamespace[V]) ids(yield func(objectID) bool) {
	for namespace, objects := range m {
		for name := range objects {
			if !yield(objectID{namespace, name}) {
				return
			}
		}
	}
}

func (w *sharedWatch[K, T]) change(it item[T]) {
	namespace := it.id.namespace
	if w.malformed.remove(it.id); it.err != nil && !it.gone {
		w.malformed.put(it.id, it)
	}
	if it.decoded && !it.gone {
		w.objects.put(it.id, it.obj)
	} else if old, had := w.objects[namespace][it.id.name]; had && (it.gone || replaced(old, it)) {
		w.objects.remove(it.id)
	}
	if it.gone && !w.holds(namespace) {
		delete(w.versions, namespace)
	}
	if s := w.view.stream(K(namespace)); w.feeds(s) {
		s.tap.backlog = append(s.tap.backlog, it)
		w.wake(s)
	}
}

// feeds is false for all streams once w is ending, because a successor may run.
func (w *sharedWatch[K, T]) feeds(s *stream[K, T]) bool {
	return s != nil && s.tap != nil && w.hub.watch == w
}

func (w *sharedWatch[K, T]) Watching() { w.setHealth(nil) }

func (w *sharedWatch[K, T]) Trouble(err error) { w.setHealth(err) }

func (w *sharedWatch[K, T]) setHealth(err error) {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	w.synced, w.listed, w.err = w.synced || err == nil, w.listed || err == nil, err
	w.relistIfDue()
	for s := range w.view.allStreams() {
		if !w.feeds(s) {
			continue
		}
		if w.wake(s); s.tap.synced || err != nil { // drain clears the others' trouble
			w.tell(s)
		}
	}
}

// tell passes the watch's health on at once, ahead of any backlog. Once it has
// synced, a key can start from the cache even during an outage.
func (w *sharedWatch[K, T]) tell(s *stream[K, T]) {
	s.trouble(w.err, !w.syncedFor(s) && !errors.Is(w.err, listwatch.ErrSlow))
}

func (w *sharedWatch[K, T]) syncedFor(s *stream[K, T]) bool {
	_, outdated := w.outdated[string(s.run.key)]
	return w.synced && !outdated
}

func (w *sharedWatch[K, T]) wake(s *stream[K, T]) {
	if t := s.tap; !t.draining && w.syncedFor(s) && (len(t.backlog) > 0 || !t.synced) {
		t.draining = true
		s.spawn(func() { w.drain(s) })
	}
}

// drain blocks while the stream's handlers do, without the hub's lock.
func (w *sharedWatch[K, T]) drain(s *stream[K, T]) {
	for batch := w.take(s); len(batch) > 0; batch = w.take(s) {
		for _, it := range batch {
			s.apply(it)
		}
	}
}

func (w *sharedWatch[K, T]) take(s *stream[K, T]) (batch []item[T]) {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	t := s.tap
	if !t.synced { // no handler runs before markSynced, so this cannot block
		for _, it := range t.backlog {
			s.apply(it)
		}
		t.backlog, t.synced = nil, true
		s.markSynced()
		w.tell(s)
	}
	batch, t.backlog = t.backlog, nil
	t.draining = len(batch) > 0
	return batch
}
