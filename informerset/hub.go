package informerset

import (
	"cmp"
	"context"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/watchdog"
)

// A hub shares one watch between a View's keys. The watch itself lists no objects. Each namespace
// is a member, which a listing brings up to date when it joins and after each gap in the watch.
// hub_plan.go decides which members share a listing.
type hub[K ~string, T metav1.Object] struct {
	view     *View[K, T]
	server   hubServer[K, T]
	requests listwatch.Options
	pulse    watchdog.Pulse

	// mu guards the watch, its members and its listings. It comes before the locks of streams.
	mu    sync.Mutex
	watch *sharedWatch[K, T] // nil while no key is attached
}

// A sharedWatch is one life of a hub's watch.
type sharedWatch[K ~string, T metav1.Object] struct {
	*hub[K, T]
	ctx     context.Context // the last detach ends it
	cancel  context.CancelFunc
	running sync.WaitGroup

	members    map[string]*member[K, T]
	attached   int           // the members that are not reserved
	gaps       int           // how often the watch has begun at a new revision; zero until it has one
	listedAt   atomic.Uint64 // the highest revision of a list since then
	hasWatched bool
	err        error

	// These are for hub_plan.go.
	total       int64 // objects in all namespaces, when the watch last began; -1 if unknown
	requestCost int64
	alone       map[*member[K, T]]bool // the members that have a listing to themselves
	respite     int                    // the keys that must attach before the next plan
	lapse       *time.Timer            // ends the reservations; nil until there has been one
}

func (h *hub[K, T]) attach(to sink[K, T]) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.watch == nil {
		h.watch = h.start(to.shared())
	}
	w, namespace := h.watch, string(to.key())
	w.attached++
	m := w.members[namespace]
	if m != nil && m.version == to.version() {
		m.claim(to)
		w.renewReservations()
	} else {
		// A reservation for another version may hold objects of a namespace that is gone.
		w.drop(m)
		m = w.newMember(namespace)
		m.to = to
		w.planNewcomer(m)
	}
	w.tell(m)
}

// detach blocks until the watch has ended, if that was its last key.
func (h *hub[K, T]) detach(to sink[K, T]) {
	h.mu.Lock()
	w := h.watch
	w.drop(w.members[string(to.key())])
	w.attached--
	isLast := w.attached == 0
	if isLast {
		h.watch = nil
		w.cancel()
		w.endReservations()
	}
	h.mu.Unlock()
	if isLast {
		w.running.Wait()
	}
}

func (h *hub[K, T]) start(ctx context.Context) *sharedWatch[K, T] {
	w := &sharedWatch[K, T]{hub: h, members: map[string]*member[K, T]{}}
	w.ctx, w.cancel = context.WithCancel(ctx) //nolint:gosec // the last detach cancels it
	opts := h.sharedRequests()
	opts.HeadOnly = true
	opts.Summarized = w.noteTotal
	opts.Seen = w.listedAt.Load
	w.spawn(w.ctx, w.Trouble, func() { h.server.watch(w.ctx, opts, w) })
	return w
}

// sharedRequests returns the options for a request that many keys wait for.
func (h *hub[K, T]) sharedRequests() listwatch.Options {
	opts := h.requests
	opts.Class = gate.Urgent
	opts.Pulse = &h.pulse
	opts.MaxBytes = h.view.set.maxBytes
	return opts
}

// spawn calls f on a goroutine that belongs to no one key, and again if it panics.
func (w *sharedWatch[K, T]) spawn(ctx context.Context, failed func(error), f func()) {
	w.running.Go(func() {
		pprof.SetGoroutineLabels(ctx)
		keepTrying(ctx, failed, func() error {
			f()
			return nil
		})
	})
}

// drop forgets m, which may be nil.
func (w *sharedWatch[K, T]) drop(m *member[K, T]) {
	if m != nil {
		m.leaveListing()
		m.catchUp = nil
		m.objects = nil
		delete(w.members, m.namespace)
	}
}

// recipientOf returns nil for an object that no key wants. The lock is not held.
func (w *sharedWatch[K, T]) recipientOf(obj runtime.Object) *member[K, T] {
	about, err := meta.Accessor(obj)
	if err != nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if m := w.members[about.GetNamespace()]; m != nil && m.isListening() {
		return m
	}
	return nil
}

// The methods below make w a listwatch.Sink.

func (w *sharedWatch[K, T]) Put(obj runtime.Object)    { w.receive(obj, false) }
func (w *sharedWatch[K, T]) Delete(obj runtime.Object) { w.receive(obj, true) }

// receive loses nothing for a key that attaches meanwhile, because its list is later than obj.
func (w *sharedWatch[K, T]) receive(obj runtime.Object, deleted bool) {
	m := w.recipientOf(obj)
	if m == nil {
		return
	}
	event := w.view.decodeEvent(obj, deleted)
	w.mu.Lock()
	defer w.mu.Unlock()
	if m.isListening() {
		m.receive(event)
	}
}

// Keep is never called, because the watch asks only for the head of a list.
func (w *sharedWatch[K, T]) Keep(runtime.Object) struct{} { return struct{}{} }

// Replace says that the watch begins at a new revision, and may have missed events.
func (w *sharedWatch[K, T]) Replace([]struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.gaps++
	w.listedAt.Store(0)
	var waiting []*member[K, T]
	for _, m := range w.members {
		m.err = cmp.Or(m.err, w.lastingErr(m))
		if m.catchUp == nil {
			m.catchUp = &catchUp[K, T]{}
		}
		// A list in flight may finish, or a watch that keeps failing would starve it.
		if m.catchUp.listing == nil {
			waiting = append(waiting, m)
		}
	}
	w.plan(waiting)
}

// lastingErr keeps a key Degraded after an outage, until its objects are current again.
func (w *sharedWatch[K, T]) lastingErr(m *member[K, T]) error {
	if m.hasListed {
		return w.err
	}
	return nil
}

func (w *sharedWatch[K, T]) Watching() { w.Trouble(nil) }

func (w *sharedWatch[K, T]) Trouble(err error) {
	err = problems.Keep(err)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hasWatched = w.hasWatched || err == nil
	w.err = err
	for _, m := range w.members {
		w.tell(m)
	}
}

// tell passes the health of the watch and of m's list on. Once there has been a watch, a key that
// gets its list starts even if the watch is failing.
func (w *sharedWatch[K, T]) tell(m *member[K, T]) {
	switch err := cmp.Or(w.err, m.err); {
	case m.isReserved():
	case w.hasWatched && m.hasListed && err == nil:
		m.to.Watching()
	case w.hasWatched && m.hasListed:
		m.to.report(err, false)
		m.to.synced()
	case w.hasWatched:
		m.to.troubleIf(m.err)
	default:
		m.to.troubleIf(err)
	}
}
