package informerset

import (
	"cmp"
	"context"
	"maps"
	"runtime/pprof"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/watchdog"
)

// ClusterWide feeds a View from one watch on all namespaces, and so needs a
// ClusterRole. It takes the same arguments as [Reflector], and calls clientFor
// with "". A key is a namespace; objects that have none reach no key.
//
// The watch runs from the first key's start to the last key's stop. In between,
// a new key makes no request, because the objects of every namespace are held,
// wanted or not. A key that starts during an outage is served from what the watch
// last held, and is Degraded.
//
// A namespace that was deleted and created again waits for a new list if objects
// from its last run are still held, since the watch may have missed their end.
// The other keys receive no events until that list is in.
func ClusterWide[K ~string, T metav1.Object, L runtime.Object, C Client[L]](
	clientFor func(namespace K) C, opts FeedOptions[T],
) Feed[K, T] {
	run := func(ctx context.Context, requests listwatch.Options, sink listwatch.Sink[store.Item[T]]) {
		listwatch.Run[L](ctx, clientFor(metav1.NamespaceAll), requests, sink)
	}
	return Feed[K, T]{opts: opts, mode: "cluster-wide", clients: clientsOf[K, L](clientFor), err: required(clientFor != nil), newFeeder: func(d *decoder[T]) feeder[K, T] {
		h := &hub[K, T]{run: run, decoder: d, requests: opts.request()}
		return feeder[K, T]{attach: h.attach, detach: h.detach, pulse: &h.pulse}
	}}
}

// A hub shares one watch between a View's keys. Its lock comes before theirs.
type hub[K ~string, T metav1.Object] struct {
	*decoder[T]
	requests listwatch.Options
	run      func(context.Context, listwatch.Options, listwatch.Sink[store.Item[T]])
	pulse    watchdog.Pulse

	mu    sync.Mutex
	watch *sharedWatch[K, T] // nil while no key is attached
}

// A sharedWatch is one life of a hub's watch. It keeps a store for each namespace,
// which that key reads directly. The hub's lock guards it.
type sharedWatch[K ~string, T metav1.Object] struct {
	*hub[K, T]
	cancel context.CancelFunc
	done   chan struct{}

	keys   map[string]sink[K, T]
	stores map[string]*store.Store[T] // those that are not empty
	synced bool
	err    error

	versions map[string]string // of each namespace's last run, while objects of it are held
	outdated map[string]bool   // namespaces that wait for a new list; true once it has begun
	listed   bool              // the current call of run has got as far as watching
	relist   context.CancelFunc
}

func (h *hub[K, T]) attach(to sink[K, T]) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.watch == nil {
		h.watch = h.start(to.shared())
	}
	w, namespace := h.watch, string(to.key())
	w.keys[namespace] = to
	if last, now := w.versions[namespace], to.version(); last != "" && now != "" && last != now {
		delete(w.versions, namespace)
		w.outdated[namespace] = false
		w.relistIfDue()
	}
	if objects := w.stores[namespace]; objects != nil {
		to.share(objects)
	}
	w.tell(namespace, to)
}

// detach blocks until the watch has ended, if that was its last key.
func (h *hub[K, T]) detach(to sink[K, T]) {
	h.mu.Lock()
	w, namespace := h.watch, string(to.key())
	delete(w.keys, namespace)
	if to.version() != "" && w.stores[namespace] != nil {
		w.versions[namespace] = to.version()
	}
	last := len(w.keys) == 0
	if last {
		h.watch = nil
	}
	h.mu.Unlock()
	if last {
		w.cancel()
		<-w.done
	}
}

func (h *hub[K, T]) start(ctx context.Context) *sharedWatch[K, T] {
	ctx, cancel := context.WithCancel(ctx) //nolint:gosec // the last detach cancels it
	w := &sharedWatch[K, T]{
		hub: h, cancel: cancel, done: make(chan struct{}),
		keys: map[string]sink[K, T]{}, stores: map[string]*store.Store[T]{},
		versions: map[string]string{}, outdated: map[string]bool{},
	}
	requests := h.requests
	requests.Class = gate.Urgent // every key waits for it
	requests.Pulse = &h.pulse
	go func() {
		defer close(w.done)
		pprof.SetGoroutineLabels(ctx) // it belongs to no one key
		keepTrying(ctx, w.Trouble, func() error {
			for ctx.Err() == nil {
				w.listAndWatch(ctx, requests)
			}
			return nil
		})
	}()
	return w
}

// listAndWatch blocks until ctx ends or relist is called.
func (w *sharedWatch[K, T]) listAndWatch(ctx context.Context, requests listwatch.Options) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w.mu.Lock()
	w.listed, w.relist = false, cancel
	for namespace := range w.outdated {
		w.outdated[namespace] = true
	}
	w.mu.Unlock()
	w.run(ctx, requests, w)
}

// relistIfDue lets a list in flight finish, or a run of re-created namespaces
// would keep cancelling it while no key receives anything.
func (w *sharedWatch[K, T]) relistIfDue() {
	if w.listed && len(w.outdated) > 0 {
		w.relist()
	}
}

func (w *sharedWatch[K, T]) Keep(obj runtime.Object) store.Item[T] {
	it := w.decode(obj, false)
	w.mu.Lock()
	held := w.stores[it.Namespace]
	w.mu.Unlock()
	return held.Reuse(it)
}

func (w *sharedWatch[K, T]) Put(obj runtime.Object)    { w.apply(w.decode(obj, false)) }
func (w *sharedWatch[K, T]) Delete(obj runtime.Object) { w.apply(w.decode(obj, true)) }

func (w *sharedWatch[K, T]) apply(it store.Item[T]) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.storeOf(it.Namespace).Apply(it)
	if it.Gone {
		w.dropIfEmpty(it.Namespace)
	}
}

func (w *sharedWatch[K, T]) Replace(list []store.Item[T]) {
	lists := map[string][]store.Item[T]{}
	for _, it := range list {
		lists[it.Namespace] = append(lists[it.Namespace], it)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for namespace := range lists {
		w.storeOf(namespace)
	}
	for namespace, objects := range w.stores {
		objects.Replace(lists[namespace])
		w.dropIfEmpty(namespace)
	}
	maps.DeleteFunc(w.outdated, func(_ string, begun bool) bool { return begun })
}

func (w *sharedWatch[K, T]) storeOf(namespace string) *store.Store[T] {
	objects := w.stores[namespace]
	if objects == nil {
		if to, attached := w.keys[namespace]; attached {
			objects = to.store()
		}
		objects = cmp.Or(objects, &store.Store[T]{})
		w.stores[namespace] = objects
	}
	return objects
}

func (w *sharedWatch[K, T]) dropIfEmpty(namespace string) {
	if w.stores[namespace].Empty() { // no lock: the hub alone changes what this reads
		delete(w.stores, namespace)
		delete(w.versions, namespace)
	}
}

func (w *sharedWatch[K, T]) Watching() { w.Trouble(nil) }

func (w *sharedWatch[K, T]) Trouble(err error) {
	err = problems.Keep(err)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.synced, w.listed, w.err = w.synced || err == nil, w.listed || err == nil, err
	w.relistIfDue()
	for namespace, to := range w.keys {
		w.tell(namespace, to)
	}
}

// tell passes the watch's health on. Once it has synced, a key can start from the
// cache even during an outage.
func (w *sharedWatch[K, T]) tell(namespace string, to sink[K, T]) {
	if _, outdated := w.outdated[namespace]; w.synced && !outdated {
		to.synced()
		to.report(w.err, false)
	} else if w.err != nil {
		to.Trouble(w.err)
	}
}
