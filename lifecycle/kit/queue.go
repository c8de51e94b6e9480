package kit

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/lifecycle"
)

// A Queue handles named items on the scope's goroutines, and has none while it
// is idle. An item is never handled twice at once, and repeats collapse. One
// that fails or panics shows in the scope's status, and is retried with backoff
// unless the error is lifecycle.Permanent. Each item that waits has a goroutine.
type Queue[K, I comparable] struct {
	scope  *lifecycle.Scope[K]
	kind   string
	limit  int
	handle func(ctx context.Context, name I) error

	mu      sync.Mutex
	items   map[I]*item
	ready   []I
	workers int
	untried int           // items whose first attempt is not over
	tried   chan struct{} // nil until someone waits
}

type item struct {
	dirty, tried bool
	backoff      backoff.Backoff
	hurry        chan struct{}      // set while it waits for a retry
	dueAt        time.Time          // of that retry
	again        time.Duration      // set by AddAfter
	interrupt    context.CancelFunc // set while it runs
}

// NewQueue returns a Queue that handles up to workers items at once, and at least
// one. kind prefixes their names in status.
func NewQueue[K, I comparable](scope *lifecycle.Scope[K], kind string, workers int, handle func(ctx context.Context, name I) error) *Queue[K, I] {
	return &Queue[K, I]{scope: scope, kind: kind, limit: max(workers, 1), handle: handle, items: map[I]*item{}}
}

// Add asks for name to be handled, cutting its backoff short. It never blocks.
func (q *Queue[K, I]) Add(name I) {
	q.mu.Lock()
	defer q.mu.Unlock()
	it := q.items[name]
	if it == nil {
		it = &item{}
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
		q.items[name] = &item{tried: true}
		q.later(name, q.items[name], d)
	case it.interrupt != nil:
		it.again = max(min(cmp.Or(it.again, d), d), time.Nanosecond)
	case it.hurry != nil && time.Until(it.dueAt) > d:
		close(it.hurry)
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

func (q *Queue[K, I]) markDirty(name I, it *item) {
	if it.hurry != nil {
		close(it.hurry)
		it.hurry = nil
	}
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
		if q.untried--; q.untried == 0 && q.tried != nil {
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
	case retry:
		q.later(name, it, it.backoff.Next())
	case it.again > 0:
		q.later(name, it, it.again)
	default:
		delete(q.items, name)
	}
}

func (q *Queue[K, I]) later(name I, it *item, delay time.Duration) {
	hurry := make(chan struct{})
	it.hurry, it.dueAt = hurry, time.Now().Add(delay)
	q.scope.Go(func(ctx context.Context) error {
		timer := time.NewTimer(delay)
		defer timer.Stop()
		select {
		case <-ctx.Done():
		case <-hurry:
		case <-timer.C:
			q.mu.Lock()
			defer q.mu.Unlock()
			if it.hurry == hurry {
				q.markDirty(name, it)
			}
		}
		return nil
	})
}
