package caches

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/informerset"
)

const (
	// writeTimeout is how long reads wait for a write. It counts from the write, so that a watch
	// which is stuck does not slow down every read.
	writeTimeout = 10 * time.Second
	// askDelay is how long after a write a read waits before it asks the server about it. By then the
	// watch has answered most such questions, at no cost.
	askDelay = 50 * time.Millisecond
	// maxReads bounds how often one read is repeated because the store has changed under it.
	maxReads = 5
)

// ErrBehind is the error of a read whose cache has not seen a write in time. It names no tenant.
var ErrBehind = fmt.Errorf("%w: the cache has not seen a write of this process for %v",
	informerset.ErrNotSynced, writeTimeout)

// A Read is a Get or a List that must see the writes before it.
type Read struct {
	// Of is an object of the kind, or a list.
	Of runtime.Object
	// Key has an empty name for a List, and an empty namespace for one over all namespaces.
	Key client.ObjectKey
	// AcceptsStale reports whether the read may go ahead although the cache is behind in namespace.
	// Nil means that it may not.
	AcceptsStale func(namespace string) bool
	// Do reads from the cache. It may be called more than once.
	Do func() error
}

// ReadAfterWrites calls r.Do once the caches have the tracked writes to the objects that it reads. It
// blocks until then, or until ctx ends, and fails with ErrBehind if that takes too long.
func ReadAfterWrites(ctx context.Context, caches []*Cache, r Read) error {
	var pending []pendingWrite
	for _, c := range caches {
		pending = append(pending, c.pendingFor(r)...)
	}
	// The oldest write comes first, so that a collection which is overdue is not waited for again on
	// account of a later write.
	slices.SortFunc(pending, func(a, b pendingWrite) int { return a.at.Compare(b.at) })
	pending, _, err := r.awaitAll(ctx, pending)
	for reads := 1; err == nil; reads++ {
		readErr := r.Do()
		// During the read a namespace may have started from an older list, or an older version of an
		// object may have arrived. The read is then repeated.
		var hasChanged bool
		pending, hasChanged, err = r.awaitAll(ctx, pending)
		if !hasChanged || reads == maxReads {
			return cmp.Or(err, readErr)
		}
	}
	return err
}

// awaitAll blocks until the read may go ahead of each write. It returns the writes whose barriers
// remain, and whether the store has changed for any write since it was last checked.
func (r Read) awaitAll(
	ctx context.Context, pending []pendingWrite,
) (remaining []pendingWrite, hasChanged bool, err error) {
	var overdue []Collection
	for _, w := range pending {
		if slices.Contains(overdue, w.collection) {
			continue
		}
		before := w.last
		err := w.await(ctx)
		switch {
		case errors.Is(err, ErrBehind) && r.AcceptsStale != nil && r.AcceptsStale(w.collection.namespace):
			overdue = append(overdue, w.collection)
		case err != nil:
			return nil, false, err
		case w.last.verdict != passed:
			remaining = append(remaining, w)
		}
		hasChanged = hasChanged || w.last != before
	}
	return remaining, hasChanged, nil
}

// pendingFor returns the writes that r must see in this cache. It returns none for a kind that is not
// watched or not known, and leaves the error to the read itself.
func (c *Cache) pendingFor(r Read) (pending []pendingWrite) {
	id, _ := c.identify(r.Of)
	if list, ok := r.Of.(client.ObjectList); ok && r.Key.Name == "" {
		id, _ = c.identifyItems(list)
	}
	inf := c.find(id)
	if inf == nil {
		return nil
	}
	parts := inf.parts.Load()
	if parts == nil {
		return nil
	}
	if parts.clusterScoped {
		r.Key.Namespace = ""
	}
	for _, part := range parts.all {
		part.barriers.each(r.Key, func(object client.ObjectKey, b barrier) {
			collection := Collection{informer: inf, parts: parts, part: part, namespace: object.Namespace}
			pending = append(pending, pendingWrite{collection: collection, name: object.Name, barrier: b})
		})
	}
	return pending
}

// A pendingWrite is an object whose writes a store may lack. It has a copy of the object's barrier, so
// later writes do not make a read wait longer.
type pendingWrite struct {
	collection Collection
	name       string
	barrier
	last observation
}

// An observation is the verdict of one check, and the store's revision at the time.
type observation struct {
	verdict  verdict
	revision uint64
}

// check compares the store with the barrier, and keeps the result in w.last. It removes the barrier if
// the store has passed it.
func (w *pendingWrite) check() verdict {
	revision := w.collection.revision()
	cached, err := w.collection.cached(w.name)
	if err != nil {
		w.last = observation{verdict: unreadable}
		return unreadable
	}
	w.last = observation{verdict: w.judge(revision, cached != nil), revision: revision}
	if w.last.verdict == passed {
		w.removeBarrier()
	}
	return w.last.verdict
}

// removeBarrier removes the object's barrier, unless a later write has changed it.
func (w *pendingWrite) removeBarrier() {
	w.collection.part.barriers.replace(w.collection.object(w.name), w.barrier, nil)
}

// askServer resolves what only the server knows about the barrier, and reports whether it has
// answered. It blocks until then, or until the write is overdue.
func (w *pendingWrite) askServer(ctx context.Context) (hasAnswered bool) {
	ctx, cancel := context.WithDeadline(ctx, w.at.Add(writeTimeout))
	defer cancel()
	state, err := w.collection.stateOnServer(ctx, w.name)
	if err != nil {
		return false
	}
	resolved := w.resolvedBy(state)
	w.collection.part.barriers.replace(w.collection.object(w.name), w.barrier, &resolved)
	w.barrier = resolved
	return true
}

// await blocks until a read may go ahead, or the write is overdue, or ctx ends. It does not wait for
// a store that cannot be read.
func (w *pendingWrite) await(ctx context.Context) error {
	for {
		verdict := w.check()
		age := time.Since(w.at)
		switch {
		case !verdict.blocks():
			return nil
		case !w.collection.part.barriers.has(w.collection.object(w.name)):
			// The sweep has removed the barrier.
			w.last.verdict = passed
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case age >= writeTimeout:
			return ErrBehind
		}
		isRunning := w.pause(ctx, verdict, age)
		if !isRunning {
			w.last = observation{verdict: unreadable}
			return nil
		}
	}
}

// pause blocks until it is worth checking again: the store has changed, the server has answered, or
// some time has passed. It reports false if the store has stopped.
func (w *pendingWrite) pause(ctx context.Context, v verdict, age time.Duration) (isRunning bool) {
	longest := min(sweepInterval, writeTimeout-age)
	if v == mustAsk {
		if age < askDelay {
			longest = askDelay - age
		} else if w.askServer(ctx) {
			return true
		}
	}
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	err := w.collection.part.view.WaitForChange(ctx, w.collection.key(), w.last.revision)
	return err == nil || ctx.Err() != nil
}
