package queue

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
)

// A worker is the goroutine of one independent handler, or of all the others. It
// lives while they have a backlog. The Queue's lock guards it.
type worker[T metav1.Object, H Handler] struct {
	only     *Subscription[T, H] // its independent handler; nil for the worker of all the others
	serial   uint64              // of the event that it is handing out
	position int                 // in Queue.subs, of the handler that received that event last

	calling   *Subscription[T, H] // nil between two calls
	calledAt  time.Duration       // when the latest call began, by the Owner's clock
	slowTimer *time.Timer         // calls reportSlowness; nil once the worker has been removed
	reported  string              // the topic of the problem that it has reported, if any
	blocked   bool                // that problem is the call in flight
}

// startWorker starts the worker that serves sub, unless that runs already. q.mu is held.
func (q *Queue[T, H]) startWorker(sub *Subscription[T, H]) {
	var only *Subscription[T, H]
	if sub.Handler.Independent() {
		only = sub
	}
	if q.stopped || slices.ContainsFunc(q.workers, func(w *worker[T, H]) bool { return w.only == only }) {
		return
	}
	w := &worker[T, H]{only: only, calledAt: q.Owner.Clock()}
	w.slowTimer = time.AfterFunc(slowAfter, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.reportSlowness(w)
	})
	q.workers = append(q.workers, w)
	go q.work(w)
}

func (w *worker[T, H]) serves(sub *Subscription[T, H]) bool {
	if w.only != nil {
		return sub == w.only
	}
	return !sub.Handler.Independent()
}

// work calls w's handlers until they have no backlog, or q has stopped. It holds q.mu except during
// a call.
func (q *Queue[T, H]) work(w *worker[T, H]) {
	q.Owner.Label()
	isDone := false
	defer func() {
		// A handler can end this goroutine, as testing.T.Fatal does. The callback of Guard has then
		// taken the lock again, and another goroutine goes on with the work.
		if !isDone {
			q.mu.Unlock()
			go q.work(w)
		}
	}()
	q.mu.Lock()
	w.calledAt = q.Owner.Clock()
	for {
		sub := q.next(w)
		if sub == nil {
			break
		}
		e := sub.backlog.pop()
		sub.calling = true
		w.calling = sub
		q.mu.Unlock()
		panics.Guard(func() error { return q.Owner.Call(sub.Handler, e) }, func(err error) {
			err = problems.Keep(err)
			now := q.Owner.Clock()
			q.mu.Lock()
			// The next call follows at once, so this is when it begins.
			w.calledAt = now
			q.callReturned(w, sub, e, err)
		})
	}
	isDone = true
	q.removeWorker(w)
	q.mu.Unlock()
}

// next returns the subscription that w is to call next, or nil if there is none. The oldest event
// goes first, to its handlers in the order in which they were added. q.mu is held.
func (q *Queue[T, H]) next(w *worker[T, H]) *Subscription[T, H] {
	if q.stopped {
		return nil
	}
	// Going on with the present event spares a search of all handlers for each call.
	for w.position < len(q.subs) {
		sub := q.subs[w.position]
		if sub.backlog.hasUpTo(w.serial) && w.serves(sub) {
			return sub
		}
		w.position++
	}
	var oldest *Subscription[T, H]
	for i, sub := range q.subs {
		if sub.backlog.len() == 0 || !w.serves(sub) {
			continue
		}
		if serial := sub.backlog.first().serial; oldest == nil || serial < w.serial {
			oldest = sub
			w.position = i
			w.serial = serial
		}
	}
	return oldest
}

// callReturned records the end of a call, and its panic if err is set. q.mu is held.
func (q *Queue[T, H]) callReturned(w *worker[T, H], sub *Subscription[T, H], e Event[T], err error) {
	sub.calling = false
	w.calling = nil
	hasReplayed := sub.finishReplay()
	// Those who wait are woken only when it may concern them, because this runs for every event.
	if hasReplayed || sub.state >= leaving || q.flushes > 0 {
		q.changed.Notify()
	}
	mayChangePanics := err != nil || q.panics[sub] != nil
	if mayChangePanics && sub.state != gone {
		q.notePanic(sub, e, err)
	}
	if w.blocked {
		q.reportSlowness(w)
	}
}

// finishReplay makes sub live if it has just received the last event of its replay, and reports
// whether it did.
func (sub *Subscription[T, H]) finishReplay() bool {
	if sub.state != replaying || sub.calling {
		return false
	}
	if sub.backlog.len() > 0 && sub.backlog.first().Initial {
		return false
	}
	sub.state = live
	return true
}

// removeWorker forgets w, whose work is done, and frees the empty backlogs that it served. q.mu is
// held.
func (q *Queue[T, H]) removeWorker(w *worker[T, H]) {
	w.slowTimer.Stop()
	w.slowTimer = nil
	q.report(w, "", nil)
	for _, sub := range q.subs {
		if w.serves(sub) && sub.backlog.len() == 0 {
			// Coalescing may have left nothing of a replay, and then no call has ended it.
			sub.finishReplay()
			sub.backlog = nil
		}
	}
	q.workers = slices.DeleteFunc(q.workers, func(other *worker[T, H]) bool { return other == w })
	if len(q.workers) == 0 {
		q.workers = nil
	}
	q.changed.Notify()
}
