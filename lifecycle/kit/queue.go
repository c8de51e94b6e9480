package kit

import (
	"cmp"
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
type Queue[K, I comparable] struct {
	scope  *lifecycle.Scope[K]
	kind   string
	limit  int
	handle func(ctx context.Context, name I) error

	mu      sync.Mutex
	items   map[I]*item[I]
	ready   []I
	waiting due.Queue[I, time.Time]
	timer   *time.Timer // for the first that waits; nil until one has
	workers int
	untried int           // items whose first attempt is not over
	tried   chan struct{} // nil until someone waits
}

type item[I comparable] struct {
	dirty, tried bool
	backoff      backoff.Backoff
	due          *due.Entry[I, time.Time] // set while it waits
	again        time.Duration            // set by AddAfter
	interrupt    context.CancelFunc       // set while it runs
}

// NewQueue returns a Queue that handles up to workers items at once, and at least
// one. kind prefixes their names in status.
func NewQueue[K, I comparable](scope *lifecycle.Scope[K], kind string, workers int, handle func(ctx context.Context, name I) error) *Queue[K, I] {
	return &Queue[K, I]{scope: scope, kind: kind, limit: max(workers, 1), handle: handle, items: map[I]*item[I]{}}
}

// Add asks for name to be handled, cutting its backoff short. It never blocks.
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
	switch it := q.items[name]; {
	case it == nil:
		q.items[name] = &item[I]{tried: true}
		q.later(name, q.items[name], d)
	case it.interrupt != nil:
		it.again = max(min(cmp.Or(it.again, d), d), time.Nanosecond)
	case it.due != nil && time.Until(it.due.At) > d:
		q.stopWaiting(it)
		q.later(name, it, d)
	}
}

// Interrupt cancels the context of name's handler, if that is running.
func (q *Queue[K, I]) Interrupt(name I) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if it := q.items[name]; it != nil && it.interrupt != nil {
		it.interrupt()
	}
}

// WaitTried blocks until every item has been tried once, or ctx ends.
func (q *Queue[K, I]) WaitTried(ctx context.Context) error {
	q.mu.Lock()
	if q.untried == 0 {
		q.mu.Unlock()
		return nil
	}
	if q.tried == nil {
		q.tried = make(chan struct{})
	}
	tried := q.tried
	q.mu.Unlock()
	select {
	case <-tried:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (q *Queue[K, I]) markDirty(name I, it *item[I]) {
	q.stopWaiting(it)
	if !it.dirty && it.interrupt == nil {
		q.ready = append(q.ready, name)
		if q.workers < q.limit {
			q.workers++
			q.scope.Go(q.work)
		}
	}
	it.dirty = true
}

func (q *Queue[K, I]) work(ctx context.Context) error {
	for {
		itemCtx, interrupt := context.WithCancel(ctx)
		name, ok := q.next(ctx, interrupt)
		if !ok {
			interrupt()
			return nil
		}
		err := panics.Catch(func() error { return q.handle(itemCtx, name) })
		interrupt()
		if ctx.Err() == nil {
			q.scope.Report(fmt.Sprint(q.kind, " ", name), err)
		}
		q.done(name, err != nil && !lifecycle.IsPermanent(err))
	}
}

func (q *Queue[K, I]) next(ctx context.Context, interrupt context.CancelFunc) (name I, ok bool) {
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
	it.dirty, it.again, it.interrupt = false, 0, interrupt
	return name, true
}

func (q *Queue[K, I]) done(name I, retry bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	it := q.items[name]
	it.interrupt = nil
	if !it.tried {
		it.tried = true
		q.untried--
		if q.untried == 0 && q.tried != nil {
			close(q.tried)
			q.tried = nil
		}
	}
	if !retry {
		it.backoff = 0
	}
	switch {
	case it.dirty:
		q.ready = append(q.ready, name) // this worker is about to look
	case retry && it.again > 0:
		q.later(name, it, min(it.again, it.backoff.Next()))
	case retry:
		q.later(name, it, it.backoff.Next())
	case it.again > 0:
		q.later(name, it, it.again)
	default:
		delete(q.items, name)
	}
}

// later makes an item wait for delay.
func (q *Queue[K, I]) later(name I, it *item[I], delay time.Duration) {
	it.due = q.waiting.Add(name, time.Now().Add(delay))
	if q.waiting.First() == it.due {
		q.setTimer()
	}
}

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

// setTimer leaves no timer running while nothing waits, nor once the scope has stopped.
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
		timer := time.AfterFunc(time.Until(first.At), q.wake)
		q.timer = timer
		q.scope.Defer(func(context.Context) error {
			timer.Stop()
			return nil
		})
	}
}

// wake makes the items ready whose time has come.
func (q *Queue[K, I]) wake() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for first := q.waiting.First(); first != nil && !first.At.After(time.Now()); first = q.waiting.First() {
		q.markDirty(first.Value, q.items[first.Value])
	}
	q.setTimer()
}
