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
	view        *View[K, T]
	server      hubServer[K, T]
	loopOptions listwatch.Options // what all its requests have in common
	pulse       watchdog.Pulse    // the progress of the requests that many keys wait for

	// mu guards the watch, its members and its listings, and comes before the locks of streams. The
	// methods of those three need it held, except for those that a listwatch loop or a timer calls,
	// which take it.
	mu    sync.Mutex
	watch *sharedWatch[K, T] // nil while no key is attached
}

// A sharedWatch is one life of a hub's watch, from the first key's start to the last key's stop. It
// is the listwatch.Sink of that watch.
type sharedWatch[K ~string, T metav1.Object] struct {
	*hub[K, T]
	ctx     context.Context // the last detach ends it
	cancel  context.CancelFunc
	running sync.WaitGroup // the goroutines of the watch and of shared listings

	members    map[string]*member[K, T] // by namespace
	attached   int                      // the number of members that are not reserved
	gaps       int                      // how often the watch has begun at a new revision; zero until it has one
	listedAt   atomic.Uint64            // the highest revision of a list since the last gap
	hasWatched bool                     // the watch has been open at some time
	err        error                    // what is wrong with the watch

	// These are for hub_plan.go.
	total             int64                  // objects in all namespaces at the last gap; -1 if unknown
	requestCost       int64                  // the objects that are worth reading to save one request
	alone             map[*member[K, T]]bool // the members that have a listing to themselves
	attachesUntilPlan int                    // the keys that must attach before the next plan

	expiry *time.Timer // drops the reservations when their time is over; may be nil
}

// attach makes a stream's namespace a member, and starts the watch if it is the first. It does not
// block.
func (h *hub[K, T]) attach(to sink[K, T]) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.watch == nil {
		h.watch = h.start(to.sharedContext())
	}
	w := h.watch
	w.attached++
	namespace := string(to.key())
	m := w.members[namespace]
	if m != nil && m.isReservedFor(to.version()) {
		m.claim(to)
		w.renewReservations()
	} else {
		// A reservation for another version may hold objects of a namespace that is gone.
		w.drop(m)
		m = w.newMember(namespace)
		m.to = to
		w.planNewcomer(m)
	}
	w.reportTo(m)
}

// detach drops a stream's member. If that was the last key, it blocks until the watch has ended.
func (h *hub[K, T]) detach(to sink[K, T]) {
	h.mu.Lock()
	w := h.watch
	w.drop(w.members[string(to.key())])
	w.attached--
	isLast := w.attached == 0
	if isLast {
		h.watch = nil
		w.cancel()
		w.stopExpiry()
	}
	h.mu.Unlock()
	if isLast {
		w.running.Wait()
	}
}

// start starts a watch that has no members yet. h.mu is held.
func (h *hub[K, T]) start(ctx context.Context) *sharedWatch[K, T] {
	w := &sharedWatch[K, T]{hub: h, members: map[string]*member[K, T]{}}
	w.ctx, w.cancel = context.WithCancel(ctx) //nolint:gosec // the last detach cancels it
	opts := h.sharedOptions()
	opts.HeadOnly = true
	opts.Summarized = w.noteTotal
	opts.Seen = w.listedAt.Load
	w.spawn(w.ctx, w.Trouble, func() { h.server.watch(w.ctx, opts, w) })
	return w
}

// sharedOptions returns the options for a request that many keys wait for.
func (h *hub[K, T]) sharedOptions() listwatch.Options {
	opts := h.loopOptions
	opts.Class = gate.Urgent
	opts.Pulse = &h.pulse
	opts.MaxBytes = h.view.set.maxBytes
	return opts
}

// spawn calls f on a goroutine that belongs to no one key. If f panics, that is passed to failed,
// and f is called again with backoff until ctx ends.
func (w *sharedWatch[K, T]) spawn(ctx context.Context, failed func(error), f func()) {
	w.running.Go(func() {
		// The goroutine would otherwise inherit the profiler labels of the key that started it.
		pprof.SetGoroutineLabels(ctx)
		keepTrying(ctx, failed, func() error {
			f()
			return nil
		})
	})
}

// drop forgets m, which may be nil. It frees m's objects at once, because a list in flight may
// still refer to m.
func (w *sharedWatch[K, T]) drop(m *member[K, T]) {
	if m == nil {
		return
	}
	m.leaveListing()
	m.catchUp = nil
	if m.isReserved() {
		m.reservation.objects = nil
	}
	delete(w.members, m.namespace)
}

// memberFor returns the active member of obj's namespace, or nil. It takes the lock.
func (w *sharedWatch[K, T]) memberFor(obj runtime.Object) *member[K, T] {
	metadata, err := meta.Accessor(obj)
	if err != nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if m := w.members[metadata.GetNamespace()]; m != nil && m.isActive() {
		return m
	}
	return nil
}

func (w *sharedWatch[K, T]) Put(obj runtime.Object)    { w.receive(obj, false) }
func (w *sharedWatch[K, T]) Delete(obj runtime.Object) { w.receive(obj, true) }

// receive passes an event to the member of its namespace. It decodes the object without the lock,
// because that calls the user's Transform. A key that attaches meanwhile loses nothing, because its
// list is later than obj.
func (w *sharedWatch[K, T]) receive(obj runtime.Object, isDeleted bool) {
	m := w.memberFor(obj)
	if m == nil {
		return
	}
	event := w.view.decodeEvent(obj, isDeleted)
	w.mu.Lock()
	defer w.mu.Unlock()
	if m.isActive() {
		m.receive(event)
	}
}

// Keep is never called, because the watch asks only for the head of a list.
func (w *sharedWatch[K, T]) Keep(runtime.Object) struct{} { return struct{}{} }

// Replace records a gap: the watch begins at a new revision, and may have missed events. So every
// member needs a list.
func (w *sharedWatch[K, T]) Replace([]struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.gaps++
	w.listedAt.Store(0)
	var waiting []*member[K, T]
	for _, m := range w.members {
		// After an outage, a key stays Degraded until its objects are current again.
		if m.hasListed && m.err == nil {
			m.err = w.err
		}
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

func (w *sharedWatch[K, T]) Watching() { w.Trouble(nil) }

// Trouble passes the watch's health on to every member. err is nil if the watch is open.
func (w *sharedWatch[K, T]) Trouble(err error) {
	err = problems.Keep(err)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hasWatched = w.hasWatched || err == nil
	w.err = err
	for _, m := range w.members {
		w.reportTo(m)
	}
}

// reportTo gives m's stream the health of the watch and of m's list. Once there has been a watch, a
// key that gets its list starts even if the watch is failing.
func (w *sharedWatch[K, T]) reportTo(m *member[K, T]) {
	if m.isReserved() {
		return
	}
	err := cmp.Or(w.err, m.err)
	hasSynced := w.hasWatched && m.hasListed
	switch {
	case hasSynced && err == nil:
		m.to.Watching()
	case hasSynced:
		m.to.reportHealth(err, false)
		m.to.markSynced()
	case w.hasWatched && m.err != nil:
		m.to.Trouble(m.err)
	case !w.hasWatched && err != nil:
		m.to.Trouble(err)
	}
}
