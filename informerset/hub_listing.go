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
	isShared bool

	// These are about the present attempt.
	gaps     int   // of the watch, when it began
	waste    int64 // the cost of the objects that it has read for nobody
	revision uint64
}

// A receipt stands for a listed object, which its member holds. So a member that leaves takes its
// objects with it. It is the zero value for an object that nobody wants.
type receipt[K ~string, T metav1.Object] struct {
	member *member[K, T]
	index  int
}

// newListing returns a context that ends with ctx, or when the last member has left.
func (w *sharedWatch[K, T]) newListing(ctx context.Context, members ...*member[K, T]) (*listing[K, T], context.Context) {
	l := &listing[K, T]{watch: w, members: map[*member[K, T]]bool{}}
	ctx, l.cancel = context.WithCancel(ctx) //nolint:gosec // remove cancels it
	for _, m := range members {
		m.leaveListing()
		m.catchUp.listing = l
		l.members[m] = true
	}
	return l, ctx
}

// listAlone lists m's namespace, on a goroutine of its key. It ends a reservation instead.
func (w *sharedWatch[K, T]) listAlone(m *member[K, T]) {
	if m.isReserved() {
		w.drop(m)
		return
	}
	to := m.to
	l, ctx := w.newListing(to.s.context(), m)
	takingTurns := to.requests
	if m.hasListed {
		takingTurns = to.repairs
	}
	opts := l.follow(takingTurns(w.requests))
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

// listTogether lists all namespaces.
func (w *sharedWatch[K, T]) listTogether(members []*member[K, T]) {
	l, ctx := w.newListing(w.ctx, members...)
	l.isShared = true
	opts := l.follow(w.sharedRequests())
	opts.OnlyPages = true
	w.spawn(ctx, l.Trouble, func() { w.server.list(ctx, metav1.NamespaceAll, opts, l) })
}

func (l *listing[K, T]) follow(opts listwatch.Options) listwatch.Options {
	opts.Listing = l.begin
	opts.Summarized = func(summary listwatch.Summary) { l.revision = summary.Revision }
	return opts
}

// begin drops the events so far, because a consistent list will be later than they are.
func (l *listing[K, T]) begin() {
	l.watch.mu.Lock()
	defer l.watch.mu.Unlock()
	l.gaps = l.watch.gaps
	l.waste = 0
	for m := range l.members {
		m.startOver()
	}
}

func (l *listing[K, T]) remove(m *member[K, T]) {
	w := l.watch
	delete(l.members, m)
	if len(l.members) == 0 {
		l.cancel()
	}
	delete(w.alone, m)
	if len(w.alone) == 0 { // a map never shrinks
		w.alone = nil
	}
}

// disband gives each member a list of its own.
func (l *listing[K, T]) disband() {
	l.watch.listEach(slices.Collect(maps.Keys(l.members)))
}

func (l *listing[K, T]) Keep(obj runtime.Object) receipt[K, T] {
	w := l.watch
	m := w.recipientOf(obj)
	held, isWanted := l.heldBy(m)
	if !isWanted {
		l.noteWaste(costOf(obj))
		return receipt[K, T]{}
	}
	it := held.Reuse(w.view.decode(obj, false))
	w.mu.Lock()
	defer w.mu.Unlock()
	if !l.members[m] {
		return receipt[K, T]{}
	}
	c := m.catchUp
	kept := receipt[K, T]{m, len(c.listed)}
	c.listed = append(c.listed, it)
	c.listedBytes += it.Weight()
	m.enforceLimit()
	return kept
}

func (l *listing[K, T]) heldBy(m *member[K, T]) (held *store.Store[T], isMember bool) {
	l.watch.mu.Lock()
	defer l.watch.mu.Unlock()
	if !l.members[m] {
		return nil, false
	}
	return m.held(), true
}

// noteWaste gives up a shared list once it has cost more than the requests that it would save.
func (l *listing[K, T]) noteWaste(cost int64) {
	w := l.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	l.waste += cost
	if l.isShared && l.waste > int64(len(l.members))*w.requestCost {
		l.disband()
	}
}

func (l *listing[K, T]) Replace(receipts []receipt[K, T]) {
	w := l.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	lists := map[*member[K, T]][]store.Item[T]{}
	for _, r := range receipts {
		if l.members[r.member] {
			lists[r.member] = append(lists[r.member], r.member.catchUp.listed[r.index])
		}
	}
	members, hadGap := slices.Collect(maps.Keys(l.members)), l.gaps != w.gaps
	if !hadGap {
		w.listedAt.Store(max(w.listedAt.Load(), l.revision))
	}
	for _, m := range members {
		m.install(lists[m], l.revision, hadGap)
		w.tell(m)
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

// Trouble disbands a shared list that fails for a reason of its own, such as an object that the
// server cannot read, because that may lie in a namespace of no member.
func (l *listing[K, T]) Trouble(err error) {
	isItsOwn := !listwatch.IsOutage(err)
	err = problems.Keep(err)
	w := l.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	if l.isShared && isItsOwn {
		l.disband()
		return
	}
	for m := range l.members {
		m.err = err
		w.tell(m)
	}
}

// No watch follows a listing, so the rest of a listwatch.Sink has nothing to do.

func (l *listing[K, T]) Put(runtime.Object)    {}
func (l *listing[K, T]) Delete(runtime.Object) {}
func (l *listing[K, T]) Watching()             {}
