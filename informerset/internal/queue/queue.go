// Package queue holds what the handlers of one key and kind have yet to receive,
// and calls them in order. It has a goroutine only while there is something to
// deliver, and knows nothing of feeds.
package queue

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/signals"
)

// A Handler is what a Queue needs to know of one.
type Handler interface {
	comparable
	// Topic names it in status.
	Topic() string
	// Independent says that its calls may overlap with those of the others.
	Independent() bool
}

// An Owner connects a Queue to its key.
type Owner[T metav1.Object, H Handler] interface {
	// Label marks a goroutine that is about to deliver.
	Label()
	// Clock returns the time since a fixed moment, which is half the cost of time.Now.
	Clock() time.Duration
	Call(H, Event[T]) error
	// Report is called under the Queue's lock.
	Report(topic string, err error)
}

// A Queue is ready to use once its Owner is set. Methods that take the objects must
// be called under the lock of the store that they come from, as Push is: what a
// handler has received is then always the store, less its backlog.
type Queue[T metav1.Object, H Handler] struct {
	Owner Owner[T, H]

	mu      sync.Mutex
	subs    []*Subscription[T, H]
	workers []*worker[T, H]
	panics  map[*Subscription[T, H]]*panicLog // nil until there is one
	serial  uint64
	changed signals.Change
	stopped bool
	flushes int16 // calls of Flush that wait

	bytes atomic.Int64 // of the heaviest backlog, when that was last looked at
}

// A Subscription is one handler on one Queue, whose lock guards it.
type Subscription[T metav1.Object, H Handler] struct {
	Handler H
	backlog *backlog[T] // nil while its worker is idle
	state   state
	calling bool
}

type state uint8

const (
	waiting   state = iota // for its replay
	replaying              // its first events are
	live
	leaving
	gone
)

// Subscribe adds a handler, which receives nothing before Replay. It returns nil
// if q has stopped.
func (q *Queue[T, H]) Subscribe(h H) *Subscription[T, H] {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped {
		return nil
	}
	q.subs = slices.Concat(q.subs, []*Subscription[T, H]{{Handler: h}}) // no spare room, as every key has this
	return q.subs[len(q.subs)-1]
}

// Subscriptions returns them in the order that they were added.
func (q *Queue[T, H]) Subscriptions() []*Subscription[T, H] {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clone(q.subs)
}

// Replay gives the objects to the handlers that have not had them.
func (q *Queue[T, H]) Replay(objects iter.Seq2[string, T]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, sub := range q.subs {
		if sub.state != waiting || q.stopped {
			continue
		}
		var replay []Event[T]
		for id, obj := range objects {
			replay = append(replay, Event[T]{Change: store.Change[T]{Kind: store.Added, ID: id, Object: obj}, Initial: true})
		}
		sub.state = live
		if len(replay) > 0 {
			sub.state, sub.backlog = replaying, &backlog[T]{events: replay, floor: len(replay)}
			q.wake(sub)
		}
	}
	q.changed.Notify()
}

// Push queues c for every handler that has had its replay queued.
func (q *Queue[T, H]) Push(c store.Change[T]) { q.pushToAll(Event[T]{Change: c}) }

// pushToAll reads the clock before it takes the lock, which the worker needs for each call.
func (q *Queue[T, H]) pushToAll(e Event[T]) {
	e.at = q.Owner.Clock()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.serial++
	e.serial = q.serial
	for _, sub := range q.subs {
		if sub.state == replaying || sub.state == live {
			q.push(sub, e)
		}
	}
	q.weigh()
}

// weigh takes the heaviest backlog for all, because they share their objects.
func (q *Queue[T, H]) weigh() {
	var bytes int64
	for _, sub := range q.subs {
		bytes = max(bytes, sub.backlog.bytes())
	}
	q.bytes.Store(bytes)
}

// Bytes estimates the memory that only the backlogs kept alive at the latest event, or call of Weigh
// or Shrink. It takes no lock.
func (q *Queue[T, H]) Bytes() int64 { return q.bytes.Load() }

// Weigh brings Bytes up to date.
func (q *Queue[T, H]) Weigh() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.weigh()
}

// Shrink coalesces the backlogs in which that is worth the time.
func (q *Queue[T, H]) Shrink() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, sub := range q.subs {
		if sub.backlog.isWorthCoalescing() {
			sub.backlog.coalesce()
		}
	}
	q.weigh()
}

// Resync queues an Updated for each object, unless an earlier resync has not begun.
func (q *Queue[T, H]) Resync(sub *Subscription[T, H], objects iter.Seq2[string, T]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if sub.state != live || q.stopped || sub.backlog.len() > 0 && sub.backlog.resync != 0 {
		return
	}
	q.serial++
	at, first := q.Owner.Clock(), true
	for id, obj := range objects {
		q.push(sub, Event[T]{Change: store.Change[T]{Kind: store.Updated, ID: id, Object: obj, Old: obj}, serial: q.serial, at: at})
		if first && sub.backlog.events[len(sub.backlog.events)-1].serial == q.serial {
			sub.backlog.resync = q.serial
		}
		first = false
	}
}

// Repeat queues an Updated that changes nothing, for every handler.
func (q *Queue[T, H]) Repeat(id string, obj T) {
	q.pushToAll(Event[T]{Change: store.Change[T]{Kind: store.Updated, ID: id, Object: obj, Old: obj}, Replayed: true})
}

// Flush blocks until the events so far have been received or never will be, or ctx ends.
func (q *Queue[T, H]) Flush(ctx context.Context) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.flushes++
	defer func() { q.flushes-- }()
	last := q.serial
	awaits := func(sub *Subscription[T, H]) bool { return sub.backlog.len() > 0 && sub.backlog.first().serial <= last }
	delivers := func(w *worker[T, H]) bool { return w.calling != nil && w.serial <= last }
	return q.changed.Await(ctx, &q.mu, func() bool {
		return q.stopped || !slices.ContainsFunc(q.subs, awaits) && !slices.ContainsFunc(q.workers, delivers)
	})
}

func (q *Queue[T, H]) push(sub *Subscription[T, H], e Event[T]) {
	if sub.backlog == nil {
		sub.backlog = &backlog[T]{}
		defer q.wake(sub)
	}
	sub.backlog.push(e)
}

// Stop ends the calls, but for those in flight. Backlogs are kept for Leave.
func (q *Queue[T, H]) Stop() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopped = true
	q.changed.Notify()
}

// Replayed blocks until sub has received its replay or never will, or ctx ends.
func (q *Queue[T, H]) Replayed(ctx context.Context, sub *Subscription[T, H]) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.changed.Await(ctx, &q.mu, func() bool { return sub.state >= live || q.stopped })
}

// HasReplayed reports whether Replayed would return at once.
func (q *Queue[T, H]) HasReplayed(sub *Subscription[T, H]) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return sub.state >= live || q.stopped
}

// Leave ends sub's events. If it is the first to, it returns true and the objects
// that the handler believes to exist, and the caller must call Drop.
func (q *Queue[T, H]) Leave(sub *Subscription[T, H], objects iter.Seq2[string, T]) (received []T, first bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if sub.state >= leaving {
		return nil, false
	}
	if sub.state != waiting && objects != nil {
		held := maps.Collect(objects)
		sub.backlog.undo(held)
		received = slices.Collect(maps.Values(held))
	}
	sub.state, sub.backlog = leaving, nil
	q.changed.Notify()
	return received, true
}

// Drop forgets sub. It does not wait for a call in flight.
func (q *Queue[T, H]) Drop(sub *Subscription[T, H]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	sub.state, sub.backlog = gone, nil
	q.subs = slices.DeleteFunc(q.subs, func(other *Subscription[T, H]) bool { return other == sub })
	if q.panics[sub] != nil {
		delete(q.panics, sub)
		q.Owner.Report(sub.Handler.Topic(), nil)
	}
	q.changed.Notify()
}

// Calling reports whether sub has a call in flight.
func (q *Queue[T, H]) Calling(sub *Subscription[T, H]) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return sub.calling
}

// AwaitCall blocks until it has none. With dropped, it also waits for Drop.
func (q *Queue[T, H]) AwaitCall(sub *Subscription[T, H], dropped bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	_ = q.changed.Await(context.Background(), &q.mu, func() bool { return !sub.calling && (!dropped || sub.state == gone) })
}

// AwaitIdle follows Stop, and blocks until the goroutines have returned. It passes
// each handler that it waits for to waitingFor, under the lock.
func (q *Queue[T, H]) AwaitIdle(waitingFor func(H)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	_ = q.changed.Await(context.Background(), &q.mu, func() bool {
		if len(q.workers) > 0 && q.workers[0].calling != nil {
			waitingFor(q.workers[0].calling.Handler)
		}
		return len(q.workers) == 0
	})
}

// CalledAt returns when the worker that serves sub last began a call, or the zero time.
func (q *Queue[T, H]) CalledAt(sub *Subscription[T, H]) time.Time {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, w := range q.workers {
		if w.serves(sub) {
			return time.Now().Add(w.calledAt - q.Owner.Clock())
		}
	}
	return time.Time{}
}
