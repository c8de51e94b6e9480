package informerset

import (
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/problems"
)

// A listing brings members up to date: one from a list of its namespace, or many from a list of
// all. It is a listwatch.Sink, and tries until it has a whole list or no member is left.
type listing[K ~string, T metav1.Object] struct {
	watch    *sharedWatch[K, T]
	members  map[*member[K, T]]bool
	cancel   context.CancelFunc
	isShared bool // it lists all namespaces

	// These are about the present attempt.
	gaps     int    // the watch's count when the attempt began
	waste    int64  // the cost of the objects that it has read for no member
	revision uint64 // of the list, once that is complete; zero if unknown
}

// An itemRef refers to a listed object, which its member holds. So a member that leaves takes its
// objects with it. It is the zero value for an object of no member.
type itemRef[K ~string, T metav1.Object] struct {
	member *member[K, T]
	index  int // in the member's catchUp.listed
}

// newListing moves members into a new listing. The context for its requests ends with ctx, or when
// the last member has left.
func (w *sharedWatch[K, T]) newListing(
	ctx context.Context, members ...*member[K, T],
) (*listing[K, T], context.Context) {
	l := &listing[K, T]{watch: w, members: map[*member[K, T]]bool{}}
	ctx, l.cancel = context.WithCancel(ctx) //nolint:gosec // remove cancels it
	for _, m := range members {
		m.leaveListing()
		m.catchUp.listing = l
		l.members[m] = true
	}
	return l, ctx
}

// listAlone starts a list of m's namespace, on a goroutine of its key. A reservation is not worth a
// request of its own, and is dropped instead.
func (w *sharedWatch[K, T]) listAlone(m *member[K, T]) {
	if m.isReserved() {
		w.drop(m)
		return
	}
	to := m.to
	l, ctx := w.newListing(to.s.context(), m)
	opts := l.withCallbacks(w.loopOptions)
	if m.hasListed {
		opts = to.forRepair(opts)
	} else {
		opts = to.forFirstList(opts)
	}
	if w.alone == nil {
		w.alone = map[*member[K, T]]bool{}
	}
	w.alone[m] = true
	to.spawn(func() {
		keepTrying(ctx, l.Trouble, func() error {
			w.server.list(ctx, m.namespace, opts, l)
			return nil
		})
	})
}

// listTogether starts one list of all namespaces for members.
func (w *sharedWatch[K, T]) listTogether(members []*member[K, T]) {
	l, ctx := w.newListing(w.ctx, members...)
	l.isShared = true
	opts := l.withCallbacks(w.sharedOptions())
	opts.OnlyPages = true
	w.spawn(ctx, l.Trouble, func() { w.server.list(ctx, metav1.NamespaceAll, opts, l) })
}

// withCallbacks makes the loop tell l when each attempt begins, and the revision of its list.
func (l *listing[K, T]) withCallbacks(opts listwatch.Options) listwatch.Options {
	opts.Listing = l.begin
	opts.Summarized = func(summary listwatch.Summary) { l.revision = summary.Revision }
	return opts
}

// begin drops what the members have gathered, when an attempt begins. That includes their events,
// because a consistent list will be later than those.
func (l *listing[K, T]) begin() {
	l.watch.mu.Lock()
	defer l.watch.mu.Unlock()
	l.gaps = l.watch.gaps
	l.waste = 0
	for m := range l.members {
		m.startOver()
	}
}

// remove forgets m, and cancels the listing if no member is left.
func (l *listing[K, T]) remove(m *member[K, T]) {
	w := l.watch
	delete(l.members, m)
	if len(l.members) == 0 {
		l.cancel()
	}
	delete(w.alone, m)
	// A map never shrinks, so an empty one is dropped.
	if len(w.alone) == 0 {
		w.alone = nil
	}
}

// split gives each member a list of its own.
func (l *listing[K, T]) split() {
	l.watch.listEach(slices.Collect(maps.Keys(l.members)))
}

// Keep gives a listed object to the member of its namespace. It decodes the object without the
// lock, because that calls the user's Transform.
func (l *listing[K, T]) Keep(obj runtime.Object) itemRef[K, T] {
	w := l.watch
	m := w.memberFor(obj)
	objects, isMember := l.storeOf(m)
	if !isMember {
		l.noteWaste(costOf(obj))
		return itemRef[K, T]{}
	}
	item := objects.Reuse(w.view.decode(obj, false))
	w.mu.Lock()
	defer w.mu.Unlock()
	if !l.members[m] {
		return itemRef[K, T]{}
	}
	c := m.catchUp
	ref := itemRef[K, T]{member: m, index: len(c.listed)}
	c.listed = append(c.listed, item)
	c.listedBytes += item.Weight()
	m.enforceLimit()
	return ref
}

// storeOf returns m's store, which may be nil, and whether m is a member of l. It takes the lock.
func (l *listing[K, T]) storeOf(m *member[K, T]) (objects *store.Store[T], isMember bool) {
	l.watch.mu.Lock()
	defer l.watch.mu.Unlock()
	if !l.members[m] {
		return nil, false
	}
	return m.destination().CurrentStore(), true
}

// noteWaste counts an object of no member. It splits a shared list once those have cost more than
// the requests that it would save. It takes the lock.
func (l *listing[K, T]) noteWaste(cost int64) {
	w := l.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	l.waste += cost
	if l.isShared && l.waste > int64(len(l.members))*w.requestCost {
		l.split()
	}
}

// Replace gives each member its part of the complete list. If the watch has had a gap meanwhile, it
// plans another list for them.
func (l *listing[K, T]) Replace(refs []itemRef[K, T]) {
	w := l.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	lists := map[*member[K, T]][]store.Item[T]{}
	for _, r := range refs {
		if l.members[r.member] {
			lists[r.member] = append(lists[r.member], r.member.catchUp.listed[r.index])
		}
	}
	members := slices.Collect(maps.Keys(l.members))
	hadGap := l.gaps != w.gaps
	if !hadGap {
		w.listedAt.Store(max(w.listedAt.Load(), l.revision))
	}
	for _, m := range members {
		m.install(lists[m], l.revision, hadGap)
		w.reportTo(m)
	}
	switch {
	case hadGap && l.isShared:
		w.plan(members)
	case hadGap:
		w.listEach(members)
	case l.isShared:
		w.renewReservations()
	}
}

// Trouble passes err on to the members. But if a shared list fails while the server is available,
// as on an object that the server cannot read, the cause may lie in a namespace of no member. That
// list is split instead.
func (l *listing[K, T]) Trouble(err error) {
	isOutage := listwatch.IsOutage(err)
	err = problems.Keep(err)
	w := l.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	if l.isShared && !isOutage {
		l.split()
		return
	}
	for m := range l.members {
		m.err = err
		w.reportTo(m)
	}
}

// No watch follows a listing, so the rest of a listwatch.Sink has nothing to do.

func (l *listing[K, T]) Put(runtime.Object)    {}
func (l *listing[K, T]) Delete(runtime.Object) {}
func (l *listing[K, T]) Watching()             {}
