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

// A Handler is what a Queue needs to know of a user's handler.
type Handler interface {
	comparable
	// Topic names the handler in status.
	Topic() string
	// Independent reports whether its calls may overlap with those of the other handlers.
	Independent() bool
}

// An Owner connects a Queue to its key.
type Owner[T metav1.Object, H Handler] interface {
	// Label gives the calling goroutine the key's profiler labels.
	Label()
	// Clock returns the time since a fixed moment, which is half the cost of time.Now.
	Clock() time.Duration
	// Call passes an event to a handler, under no lock. It may block or panic.
	Call(H, Event[T]) error
	// Report shows a problem in status, or clears it for nil. It is called under the Queue's lock.
	Report(topic string, err error)
}

// A Queue delivers one store's changes to its handlers. It is ready to use once its Owner is set.
//
// Push, and the methods that take objects, must be called under the lock of that store. What a
// handler has received is then always the store, less its backlog.
type Queue[T metav1.Object, H Handler] struct {
	Owner Owner[T, H]

	mu      sync.Mutex
	subs    []*Subscription[T, H]
	workers []*worker[T, H]
	panics  map[*Subscription[T, H]]*panicLog // nil until a handler has panicked
	serial  uint64                            // of the latest event
	changed signals.Change
	stopped bool
	flushes int16 // the number of calls of Flush that wait

	bytes atomic.Int64 // of the heaviest backlog, at the last call of weigh
}

// A Subscription is one handler on one Queue, whose lock guards it.
type Subscription[T metav1.Object, H Handler] struct {
	Handler H
	backlog *backlog[T] // nil while its worker is idle
	state   state
	calling bool // a call of the handler is in flight
}

// A state is how far a Subscription has come. It only moves down the list.
type state uint8

const (
	waiting   state = iota // its replay has yet to be queued, and it receives nothing
	replaying              // it is receiving the objects that were there before it
	live                   // it has received those
	leaving                // Leave has been called
	gone                   // Drop has been called
)

// Subscribe adds a handler, which receives nothing before Replay. It returns nil
// if q has stopped.
func (q *Queue[T, H]) Subscribe(h H) *Subscription[T, H] {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped {
		return nil
	}
	sub := &Subscription[T, H]{Handler: h}
	// Unlike append, Concat leaves no spare room, which every key would pay for.
	q.subs = slices.Concat(q.subs, []*Subscription[T, H]{sub})
	return sub
}

// Subscriptions returns a copy of the subscriptions, in the order in which they were added.
func (q *Queue[T, H]) Subscriptions() []*Subscription[T, H] {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clone(q.subs)
}

// Replay queues an initial Added event of each object, for the handlers that have had no replay yet.
func (q *Queue[T, H]) Replay(objects iter.Seq2[string, T]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, sub := range q.subs {
		if sub.state != waiting || q.stopped {
			continue
		}
		var replay []Event[T]
		for id, obj := range objects {
			added := store.Change[T]{Kind: store.Added, ID: id, Object: obj}
			replay = append(replay, Event[T]{Change: added, Initial: true})
		}
		sub.state = live
		if len(replay) > 0 {
			sub.state = replaying
			sub.backlog = &backlog[T]{events: replay, baseLen: len(replay)}
			q.startWorker(sub)
		}
	}
	q.changed.Notify()
}

// Push queues c for every handler that has had its replay queued.
func (q *Queue[T, H]) Push(c store.Change[T]) { q.pushToAll(Event[T]{Change: c}) }

func (q *Queue[T, H]) pushToAll(e Event[T]) {
	// The clock is read outside the lock, which the worker needs for each call.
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

// weigh updates q.bytes. The heaviest backlog stands for all, because they share their objects.
// q.mu is held.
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

// Resync queues an Updated of each object for sub. It does nothing before sub has received its
// replay, or if sub has yet to receive the first event of an earlier resync.
func (q *Queue[T, H]) Resync(sub *Subscription[T, H], objects iter.Seq2[string, T]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	hasResyncQueued := sub.backlog.len() > 0 && sub.backlog.resync != 0
	if sub.state != live || q.stopped || hasResyncQueued {
		return
	}
	q.serial++
	now := q.Owner.Clock()
	isFirst := true
	for id, obj := range objects {
		q.push(sub, Event[T]{Change: unchanged(id, obj), serial: q.serial, at: now})
		// The push may have coalesced the event into an earlier one, which does not count.
		if isFirst && sub.backlog.last().serial == q.serial {
			sub.backlog.resync = q.serial
		}
		isFirst = false
	}
}

// unchanged returns an update from obj to itself.
func unchanged[T metav1.Object](id string, obj T) store.Change[T] {
	return store.Change[T]{Kind: store.Updated, ID: id, Object: obj, Old: obj}
}

// Repeat queues an Updated that changes nothing, for every handler.
func (q *Queue[T, H]) Repeat(id string, obj T) {
	q.pushToAll(Event[T]{Change: unchanged(id, obj), Replayed: true})
}

// Flush blocks until the events so far have been received or never will be, or ctx ends.
func (q *Queue[T, H]) Flush(ctx context.Context) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.flushes++
	defer func() { q.flushes-- }()
	last := q.serial
	return q.changed.Await(ctx, &q.mu, func() bool { return q.stopped || q.hasDelivered(last) })
}

// hasDelivered reports whether no event up to serial is queued or in a call. q.mu is held.
func (q *Queue[T, H]) hasDelivered(serial uint64) bool {
	isQueued := func(sub *Subscription[T, H]) bool { return sub.backlog.hasUpTo(serial) }
	isInCall := func(w *worker[T, H]) bool { return w.calling != nil && w.serial <= serial }
	return !slices.ContainsFunc(q.subs, isQueued) && !slices.ContainsFunc(q.workers, isInCall)
}

// push adds e to sub's backlog, and makes sure that a worker serves that. q.mu is held.
func (q *Queue[T, H]) push(sub *Subscription[T, H], e Event[T]) {
	wasIdle := sub.backlog == nil
	if wasIdle {
		sub.backlog = &backlog[T]{}
	}
	sub.backlog.push(e)
	if wasIdle {
		q.startWorker(sub)
	}
}

// Stop lets no further call begin, and does not wait for those in flight. The backlogs are kept,
// because Leave needs them.
func (q *Queue[T, H]) Stop() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopped = true
	q.changed.Notify()
}

// AwaitReplay blocks until sub has received its replay or never will, or ctx ends.
func (q *Queue[T, H]) AwaitReplay(ctx context.Context, sub *Subscription[T, H]) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.changed.Await(ctx, &q.mu, func() bool { return sub.state >= live || q.stopped })
}

// HasReplayed reports whether AwaitReplay would return at once.
func (q *Queue[T, H]) HasReplayed(sub *Subscription[T, H]) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return sub.state >= live || q.stopped
}

// Leave ends sub's events. Only the first call for sub reports first, and that caller must call
// Drop. Unless objects is nil, it also gets the objects that the handler believes to exist.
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
	sub.state = leaving
	sub.backlog = nil
	q.changed.Notify()
	return received, true
}

// Drop forgets sub. It does not wait for a call in flight.
func (q *Queue[T, H]) Drop(sub *Subscription[T, H]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	sub.state = gone
	sub.backlog = nil
	q.subs = slices.DeleteFunc(q.subs, func(other *Subscription[T, H]) bool { return other == sub })
	if q.panics[sub] != nil {
		delete(q.panics, sub)
		q.Owner.Report(sub.Handler.Topic(), nil)
	}
	q.changed.Notify()
}

// IsCalling reports whether sub has a call in flight.
func (q *Queue[T, H]) IsCalling(sub *Subscription[T, H]) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return sub.calling
}

// AwaitCall blocks until sub has no call in flight.
func (q *Queue[T, H]) AwaitCall(sub *Subscription[T, H]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	_ = q.changed.Await(context.Background(), &q.mu, func() bool { return !sub.calling })
}

// AwaitDrop blocks until sub has been dropped, and has no call in flight.
func (q *Queue[T, H]) AwaitDrop(sub *Subscription[T, H]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	_ = q.changed.Await(context.Background(), &q.mu, func() bool { return !sub.calling && sub.state == gone })
}

// AwaitIdle blocks until the workers have returned. Call it after Stop. It passes each handler that
// it waits for to waitingFor, under the lock.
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
