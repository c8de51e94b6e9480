package caches

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/informerset"
)

const (
	// writeTimeout is how long reads wait for a write. It counts from the write, so that a watch
	// which is stuck does not slow down every read.
	writeTimeout = 10 * time.Second
	// askDelay lets the watch settle most doubts, before they cost a request.
	askDelay = 50 * time.Millisecond
	// maxReads bounds how often one read is repeated because the store has changed under it.
	maxReads = 5
)

// ErrBehind is the error of a read whose cache has not seen a write in time. It names no tenant.
var ErrBehind = fmt.Errorf("%w: the cache has not seen a write of this process for %v", informerset.ErrNotSynced, writeTimeout)

var errStockBarrier = errors.New("controllerruntime: controller-runtime's own EnableReadYourWritesConsistency hangs on this cache; make the client with the Tenants' NewManager or NewClient")

// isStockBarrier recognises the handler through which controller-runtime's client waits for its writes.
func isStockBarrier(h toolscache.ResourceEventHandler) bool {
	t := reflect.TypeOf(h)
	return t.Kind() == reflect.Pointer && strings.HasSuffix(t.Elem().PkgPath(), "controller-runtime/pkg/client/internal/consistencyhandler")
}

// A Read is a Get or a List that must see the writes before it.
type Read struct {
	// Of is an object of the kind, or a list.
	Of runtime.Object
	// Key has an empty name for a List, and an empty namespace for one over all namespaces.
	Key client.ObjectKey
	// AcceptsStale is asked about each namespace that is behind. It may be nil.
	AcceptsStale func(namespace string) bool
	Do           func() error
}

// ReadAfterWrites calls r.Do once the caches have the noted writes to the objects that it reads. It
// blocks until then, or until ctx ends, and fails with ErrBehind if that takes too long.
func ReadAfterWrites(ctx context.Context, caches []*Cache, r Read) error {
	var pending []pendingWrite
	for _, c := range caches {
		pending = append(pending, c.pendingFor(r)...)
	}
	// The oldest comes first, so a place that is overdue gets no more patience for a later write.
	slices.SortFunc(pending, func(a, b pendingWrite) int { return a.at.Compare(b.at) })
	open, _, err := r.awaitAll(ctx, pending)
	for reads := 1; err == nil; reads++ {
		readErr := r.Do()
		// Meanwhile a namespace may have started from an older list, or an older version turned up.
		var hasMoved bool
		open, hasMoved, err = r.awaitAll(ctx, open)
		if !hasMoved || reads == maxReads {
			return cmp.Or(err, readErr)
		}
	}
	return err
}

// awaitAll returns the writes whose barriers stay up, and whether any has had a new verdict.
func (r Read) awaitAll(ctx context.Context, pending []pendingWrite) (open []pendingWrite, hasMoved bool, err error) {
	var overdue []Collection
	for _, w := range pending {
		if slices.Contains(overdue, w.collection) {
			continue
		}
		before := w.last
		switch err := w.await(ctx); {
		case errors.Is(err, ErrBehind) && r.AcceptsStale != nil && r.AcceptsStale(w.collection.namespace):
			overdue = append(overdue, w.collection)
		case err != nil:
			return nil, false, err
		case w.last.verdict != passed:
			open = append(open, w)
		}
		hasMoved = hasMoved || w.last != before
	}
	return open, hasMoved, nil
}

// pendingFor finds none for a kind that is not watched. The read that follows has any error.
func (c *Cache) pendingFor(r Read) (pending []pendingWrite) {
	id, _ := c.identify(r.Of)
	if list, ok := r.Of.(client.ObjectList); ok && r.Key.Name == "" {
		id, _ = c.identifyItems(list)
	}
	inf := c.find(id)
	if inf == nil {
		return nil
	}
	p := inf.parts.Load()
	if p == nil {
		return nil
	}
	if p.clusterScoped {
		r.Key.Namespace = ""
	}
	for _, part := range p.all {
		part.barriers.each(r.Key, func(object client.ObjectKey, b barrier) {
			pending = append(pending, pendingWrite{collection: Collection{inf, p, part, object.Namespace}, name: object.Name, barrier: b})
		})
	}
	return pending
}

// A pendingWrite has a copy of its barrier, so later writes do not make a read wait longer.
type pendingWrite struct {
	collection Collection
	name       string
	barrier
	last look
}

// A look is a verdict, and the store's revision at the time.
type look struct {
	verdict  verdict
	revision uint64
}

// look removes the barrier if the store has passed it.
func (w *pendingWrite) look() verdict {
	revision := w.collection.revision()
	cached, unread := w.collection.cached(w.name)
	w.last = look{w.judge(revision, cached != nil), revision}
	switch {
	case unread != nil:
		w.last = look{verdict: unreadable}
	case w.last.verdict == passed:
		w.removeBarrier()
	}
	return w.last.verdict
}

func (w *pendingWrite) removeBarrier() {
	w.collection.part.barriers.replace(w.collection.object(w.name), w.barrier, nil)
}

// settle asks the server about the barrier's doubts. If that fails, they stay.
func (w *pendingWrite) askServer(ctx context.Context) (isSettled bool) {
	ctx, cancel := context.WithDeadline(ctx, w.at.Add(writeTimeout))
	defer cancel()
	answer, err := w.collection.ask(ctx, w.name)
	if err != nil {
		return false
	}
	settled := w.resolvedBy(answer)
	w.collection.part.barriers.replace(w.collection.object(w.name), w.barrier, &settled)
	w.barrier = settled
	return true
}

// await blocks until a read may go ahead, or the write is overdue, or ctx ends. It does not wait for
// a store that cannot be read.
func (w *pendingWrite) await(ctx context.Context) error {
	for {
		verdict, age := w.look(), time.Since(w.at)
		switch {
		case verdict != mustWait && verdict != mustAsk:
			return nil
		case !w.collection.part.barriers.has(w.collection.object(w.name)): // the sweep has lifted it
			w.last.verdict = passed
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case age >= writeTimeout:
			return ErrBehind
		}
		if !w.pause(ctx, verdict, age) {
			w.last = look{verdict: unreadable}
			return nil
		}
	}
}

// pause blocks until it is worth looking again. It reports false if the store has stopped.
func (w *pendingWrite) pause(ctx context.Context, v verdict, age time.Duration) bool {
	longest := min(sweepInterval, writeTimeout-age)
	if v == mustAsk && age < askDelay {
		longest = askDelay - age
	}
	if v == mustAsk && age >= askDelay && w.askServer(ctx) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	err := w.collection.part.view.WaitForChange(ctx, w.collection.key(), w.last.revision)
	return err == nil || ctx.Err() != nil
}
