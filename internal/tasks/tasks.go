// Package tasks is a work queue that lives and dies with a lifecycle.Scope.
package tasks

import (
	"context"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/lifecycle"
)

// A Queue handles named items on the scope's goroutines, and has none while it
// is idle. An item is never handled twice at once, and repeats collapse. One
// that fails or panics shows in the scope's status, and is retried with backoff
// unless the error is lifecycle.Permanent.
type Queue[K comparable] struct {
	scope  *lifecycle.Scope[K]
	kind   string
	limit  int
	handle func(ctx context.Context, name string) error

	mu      sync.Mutex
	items   map[string]*item
	ready   []string
	workers int
	untried int           // items whose first attempt is not over
	tried   chan struct{} // nil until someone waits
}

type item struct {
	dirty, tried bool
	backoff      backoff.Backoff
	hurry        chan struct{}      // set while it waits for a retry
	again        time.Duration      // set by AddAfter
	interrupt    context.CancelFunc // set while it runs
}

// New returns a Queue that handles up to workers items at once. kind prefixes
// their names in status.
func New[K comparable](scope *lifecycle.Scope[K], kind string, workers int, handle func(ctx context.Context, name string) error) *Queue[K] {
	return &Queue[K]{scope: scope, kind: kind, limit: workers, handle: handle, items: map[string]*item{}}
}

// Add asks for name to be handled, cutting its backoff short. It never blocks.
func (q *Queue[K]) Add(name string) {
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

// AddAfter is for the handler of name: it asks to be called again after d, unless
// an Add comes sooner.
func (q *Queue[K]) AddAfter(name string, d time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if it := q.items[name]; it != nil {
		it.again = max(d, time.Nanosecond)
	}
}

// Interrupt cancels the context of name's handler, if that is running.
func (q *Queue[K]) Interrupt(name string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if it := q.items[name]; it != nil && it.interrupt != nil {
		it.interrupt()
	}
}

// WaitTried blocks until every item has been tried once, or ctx ends.
func (q *Queue[K]) WaitTried(ctx context.Context) error {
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

func (q *Queue[K]) markDirty(name string, it *item) {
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

func (q *Queue[K]) work(ctx context.Context) error {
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
			q.scope.Report(q.kind+" "+name, err)
		}
		q.done(name, err != nil && !lifecycle.IsPermanent(err))
	}
}

func (q *Queue[K]) next(ctx context.Context, interrupt context.CancelFunc) (string, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.ready) == 0 || ctx.Err() != nil {
		q.ready = nil
		q.workers--
		return "", false
	}
	name := q.ready[0]
	q.ready = q.ready[1:]
	it := q.items[name]
	it.dirty, it.again, it.interrupt = false, 0, interrupt
	return name, true
}

func (q *Queue[K]) done(name string, retry bool) {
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

func (q *Queue[K]) later(name string, it *item, delay time.Duration) {
	hurry := make(chan struct{})
	it.hurry = hurry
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
