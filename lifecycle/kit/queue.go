package kit

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/lifecycle"
)

// A Queue handles named items on the scope's goroutines, and has none while it
// is idle. An item is never handled twice at once, and repeats collapse. One
// that fails or panics shows in the scope's status, and is retried with backoff
// unless the error is lifecycle.Permanent. Items that wait share one timer.
//
// A Queue is safe for concurrent use. It handles nothing more once its scope has stopped.
type Queue[K, I comparable] struct {
	scope      *lifecycle.Scope[K]
	kind       string
	maxWorkers int
	handle     func(ctx context.Context, name I) error

	// mu guards the rest. The unexported methods are called with it held, unless they take it
	// themselves. work runs without it.
	mu       sync.Mutex
	items    map[I]*item[I]          // those that are ready, waiting or being handled
	ready    []I                     // those that wait only for a worker, oldest first
	waiting  due.Queue[I, time.Time] // those that wait for a retry or for the time of AddAfter
	timer    *time.Timer             // for the first that waits; nil until one has
	workers  int
	untried  int           // items whose first attempt is not over
	allTried chan struct{} // closed when untried reaches zero; nil unless WaitTried waits
}

// An item is the state of one name in a Queue.
type item[I comparable] struct {
	dirty      bool // it is ready, or will be again when its present attempt ends
	tried      bool // WaitTried does not wait for it
	backoff    backoff.Backoff
	due        *due.Entry[I, time.Time] // set while it is in Queue.waiting
	againAfter time.Duration            // set by an AddAfter during its present attempt
	interrupt  context.CancelFunc       // set while it is being handled
}

func (it *item[I]) isBeingHandled() bool { return it.interrupt != nil }

// NewQueue returns a Queue that calls handle for up to workers items at once, and at least
// one. The context of handle ends when the scope stops. kind prefixes the items' names in
// status, as in "letter 7: mailbox is full".
func NewQueue[K, I comparable](
	scope *lifecycle.Scope[K], kind string, workers int, handle func(ctx context.Context, name I) error,
) *Queue[K, I] {
	return &Queue[K, I]{scope: scope, kind: kind, maxWorkers: max(workers, 1), handle: handle, items: map[I]*item[I]{}}
}

// Add asks for name to be handled, cutting its backoff short. If name is being handled, it
// is handled again afterwards. Add never blocks.
func (q *Queue[K, I]) Add(name I) {
	q.mu.Lock()
	defer q.mu.Unlock()
	it := q.items[name]
	if it == nil {
		it = &item[I]{}
		q.items[name] = it
		q.untried++
	}
	q.markDirty(name, it)
}

// AddAfter asks for name to be handled after d, unless an Add or a retry comes
// sooner. If name is being handled, d counts from when that ends.
func (q *Queue[K, I]) AddAfter(name I, d time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	it := q.items[name]
	switch {
	case it == nil:
		it = &item[I]{tried: true}
		q.items[name] = it
		q.startWaiting(name, it, d)
	case it.isBeingHandled():
		// Zero means that there has been no call, so the least delay is a nanosecond.
		d = max(d, time.Nanosecond)
		if it.againAfter == 0 || d < it.againAfter {
			it.againAfter = d
		}
	case it.due != nil && time.Until(it.due.At) > d:
		q.stopWaiting(it)
		q.startWaiting(name, it, d)
	}
}

// Interrupt cancels the context of name's handler, if that is running.
func (q *Queue[K, I]) Interrupt(name I) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if it := q.items[name]; it != nil && it.isBeingHandled() {
		it.interrupt()
	}
}

// WaitTried blocks until every item that was given to Add has been tried once, with or without
// success. It returns ctx's error if that ends first. Call it in Start, so that a key is Active
// only once its initial work has been tried.
func (q *Queue[K, I]) WaitTried(ctx context.Context) error {
	q.mu.Lock()
	if q.untried == 0 {
		q.mu.Unlock()
		return nil
	}
	if q.allTried == nil {
		q.allTried = make(chan struct{})
	}
	allTried := q.allTried
	q.mu.Unlock()
	select {
	case <-allTried:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// markDirty makes an item ready, and starts a worker for it if there is room for one. An item that is
// being handled becomes ready only when that ends.
func (q *Queue[K, I]) markDirty(name I, it *item[I]) {
	q.stopWaiting(it)
	if !it.dirty && !it.isBeingHandled() {
		q.ready = append(q.ready, name)
		if q.workers < q.maxWorkers {
			q.workers++
			q.scope.Go(q.work)
		}
	}
	it.dirty = true
}

// work is one worker. It handles items until none is ready or the scope stops.
func (q *Queue[K, I]) work(ctx context.Context) error {
	for {
		itemCtx, interrupt := context.WithCancel(ctx)
		name, ok := q.beginAttempt(ctx, interrupt)
		if !ok {
			interrupt()
			return nil
		}
		err := panics.Catch(func() error { return q.handle(itemCtx, name) })
		interrupt()
		if ctx.Err() == nil {
			q.scope.Report(fmt.Sprint(q.kind, " ", name), err)
		}
		retry := err != nil && !lifecycle.IsPermanent(err)
		q.endAttempt(name, retry)
	}
}

// beginAttempt takes the next item that is ready, and marks it as being handled. If there is none or
// ctx has ended, it reports false, and the worker no longer counts.
func (q *Queue[K, I]) beginAttempt(ctx context.Context, interrupt context.CancelFunc) (name I, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.ready) == 0 || ctx.Err() != nil {
		q.ready = nil
		q.workers--
		return name, false
	}
	name = q.ready[0]
	q.ready = q.ready[1:]
	it := q.items[name]
	it.dirty = false
	it.againAfter = 0
	it.interrupt = interrupt
	return name, true
}

// endAttempt schedules the item's next attempt, or forgets the item if it needs none.
func (q *Queue[K, I]) endAttempt(name I, retry bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	it := q.items[name]
	it.interrupt = nil
	q.markTried(it)
	if !retry {
		it.backoff = 0
	}
	switch {
	case it.dirty:
		// No worker need be started, because the caller is about to look for the next item.
		q.ready = append(q.ready, name)
	case retry && it.againAfter > 0:
		q.startWaiting(name, it, min(it.againAfter, it.backoff.Next()))
	case retry:
		q.startWaiting(name, it, it.backoff.Next())
	case it.againAfter > 0:
		q.startWaiting(name, it, it.againAfter)
	default:
		delete(q.items, name)
	}
}

// markTried notes that an attempt is over, and wakes WaitTried if it was the last first attempt.
func (q *Queue[K, I]) markTried(it *item[I]) {
	if it.tried {
		return
	}
	it.tried = true
	q.untried--
	if q.untried == 0 && q.allTried != nil {
		close(q.allTried)
		q.allTried = nil
	}
}

// startWaiting has an item become ready after delay.
func (q *Queue[K, I]) startWaiting(name I, it *item[I], delay time.Duration) {
	it.due = q.waiting.Add(name, time.Now().Add(delay))
	if q.waiting.First() == it.due {
		q.setTimer()
	}
}

// stopWaiting undoes startWaiting, if the item waits. While others wait, the timer is left as it is,
// because it does no harm by firing early.
func (q *Queue[K, I]) stopWaiting(it *item[I]) {
	if it.due == nil {
		return
	}
	q.waiting.Remove(it.due)
	it.due = nil
	if q.waiting.First() == nil {
		q.setTimer()
	}
}

// setTimer sets the timer for the first item that waits. It stops the timer if none waits, or the scope
// has stopped.
func (q *Queue[K, I]) setTimer() {
	first := q.waiting.First()
	switch {
	case first == nil || q.scope.Context().Err() != nil:
		if q.timer != nil {
			q.timer.Stop()
		}
	case q.timer != nil:
		q.timer.Reset(time.Until(first.At))
	default:
		timer := time.AfterFunc(time.Until(first.At), q.onTimer)
		q.timer = timer
		q.scope.Defer(func(context.Context) error {
			timer.Stop()
			return nil
		})
	}
}

// onTimer makes the items ready whose time has come.
func (q *Queue[K, I]) onTimer() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.waiting.Len() > 0 {
		first := q.waiting.First()
		if first.At.After(time.Now()) {
			break
		}
		q.markDirty(first.Value, q.items[first.Value])
	}
	q.setTimer()
}
