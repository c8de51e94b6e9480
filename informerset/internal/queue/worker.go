package queue

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
)

// slowAfter is when a call, or the wait of an event, shows in status.
const slowAfter = 5 * time.Second

// A worker is the goroutine of one independent handler, or of all the others. It
// lives while they have a backlog. The Queue's lock guards it.
type worker[T metav1.Object, H Handler] struct {
	only   *Subscription[T, H] // nil for the shared one
	serial uint64              // of the event that it is handing out
	place  int                 // in the Queue's subscriptions, of the handler that got it last

	calling  *Subscription[T, H]
	calledAt time.Duration // by the Owner's clock
	watchdog *time.Timer
	reported string // the topic of its problem, if it has one
	blocked  bool   // that problem is the call in flight
}

func (q *Queue[T, H]) wake(sub *Subscription[T, H]) {
	var only *Subscription[T, H]
	if sub.Handler.Independent() {
		only = sub
	}
	if q.stopped || slices.ContainsFunc(q.workers, func(w *worker[T, H]) bool { return w.only == only }) {
		return
	}
	w := &worker[T, H]{only: only, calledAt: q.Owner.Clock()}
	w.watchdog = time.AfterFunc(slowAfter, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.inspect(w)
	})
	q.workers = append(q.workers, w)
	go q.work(w)
}

func (w *worker[T, H]) serves(sub *Subscription[T, H]) bool {
	return sub == w.only || w.only == nil && !sub.Handler.Independent()
}

func (q *Queue[T, H]) work(w *worker[T, H]) {
	q.Owner.Label()
	retired := false
	defer func() {
		if !retired { // a handler has ended the goroutine, with the lock taken again
			q.mu.Unlock()
			go q.work(w)
		}
	}()
	q.mu.Lock()
	w.calledAt = q.Owner.Clock()
	for sub := q.next(w); sub != nil; sub = q.next(w) {
		e := sub.backlog.pop()
		sub.calling = true
		w.calling = sub
		q.mu.Unlock()
		panics.Guard(func() error { return q.Owner.Call(sub.Handler, e) }, func(err error) {
			err = problems.Keep(err)
			now := q.Owner.Clock()
			q.mu.Lock()
			w.calledAt = now // the next call follows at once
			q.called(w, sub, e, err)
		})
	}
	retired = true
	q.retire(w)
	q.mu.Unlock()
}

// next picks the oldest event, and among handlers the first. It looks at all of
// them only once for each event.
func (q *Queue[T, H]) next(w *worker[T, H]) (oldest *Subscription[T, H]) {
	if q.stopped {
		return nil
	}
	for ; w.place < len(q.subs); w.place++ {
		if sub := q.subs[w.place]; sub.backlog.len() > 0 && sub.backlog.first().serial <= w.serial && w.serves(sub) {
			return sub
		}
	}
	for i, sub := range q.subs {
		if sub.backlog.len() > 0 && w.serves(sub) && (oldest == nil || sub.backlog.first().serial < w.serial) {
			oldest, w.place, w.serial = sub, i, sub.backlog.first().serial
		}
	}
	return oldest
}

func (q *Queue[T, H]) called(w *worker[T, H], sub *Subscription[T, H], e Event[T], err error) {
	sub.calling, w.calling = false, nil
	if sub.settle() || sub.state >= leaving || q.flushes > 0 {
		q.changed.Notify()
	}
	if (err != nil || q.panics[sub] != nil) && sub.state != gone {
		q.notePanic(sub, e, err)
	}
	if w.blocked {
		q.inspect(w)
	}
}

// settle reports whether sub's replay has just ended.
func (sub *Subscription[T, H]) settle() bool {
	over := sub.state == replaying && !sub.calling && (sub.backlog.len() == 0 || !sub.backlog.first().Initial)
	if over {
		sub.state = live
	}
	return over
}

func (q *Queue[T, H]) retire(w *worker[T, H]) {
	w.watchdog.Stop()
	w.watchdog = nil
	q.report(w, "", nil)
	for _, sub := range q.subs {
		if w.serves(sub) && sub.backlog.len() == 0 {
			sub.settle() // coalescing may have left nothing of a replay
			sub.backlog = nil
		}
	}
	q.workers = slices.DeleteFunc(q.workers, func(other *worker[T, H]) bool { return other == w })
	if len(q.workers) == 0 {
		q.workers = nil
	}
	q.changed.Notify()
}

// inspect shows in status a call that blocks, or else a backlog that is old. A
// backlog is laid to the handler that is being called, which is most likely the
// slow one.
func (q *Queue[T, H]) inspect(w *worker[T, H]) {
	if w.watchdog == nil || q.stopped {
		return
	}
	var behind *Subscription[T, H]
	var waited time.Duration
	for _, sub := range q.subs {
		if w.serves(sub) && sub.backlog.len() > 0 && !sub.backlog.first().Initial {
			if since := q.Owner.Clock() - sub.backlog.first().at; since >= waited {
				behind, waited = sub, since
			}
		}
	}
	var called time.Duration
	if w.calling != nil {
		called = q.Owner.Clock() - w.calledAt
	}
	switch w.blocked = called >= slowAfter; {
	case w.blocked:
		q.report(w, w.calling.Handler.Topic(), fmt.Errorf("a call has not returned in %v", slowAfter))
	case waited >= slowAfter:
		q.report(w, cmp.Or(w.calling, behind).Handler.Topic(), fmt.Errorf("%d events behind", behind.backlog.len()))
	default:
		q.report(w, "", nil)
		w.watchdog.Reset(slowAfter - max(called, waited))
		return
	}
	w.watchdog.Reset(slowAfter)
}

func (q *Queue[T, H]) report(w *worker[T, H], handler string, err error) {
	topic := ""
	if err != nil {
		topic = handler + " is slow"
		q.Owner.Report(topic, err)
	}
	if w.reported != "" && w.reported != topic {
		q.Owner.Report(w.reported, nil)
	}
	w.reported = topic
}

// A panicLog has the objects whose last event made a handler panic.
type panicLog struct {
	problems.Set
	deleted string // the only one that is kept although it is gone
}

// notePanic keeps the key Degraded until the handler gets past the same objects.
func (q *Queue[T, H]) notePanic(sub *Subscription[T, H], e Event[T], err error) {
	if q.panics == nil {
		q.panics = map[*Subscription[T, H]]*panicLog{}
	}
	q.panics[sub] = cmp.Or(q.panics[sub], &panicLog{})
	log, name := q.panics[sub], store.Name{Namespace: e.Object.GetNamespace(), Name: e.Object.GetName()}.String()
	if name == log.deleted {
		log.deleted = ""
	}
	if err != nil && e.Kind == store.Deleted { // it may never come back, so these must not pile up
		log.Put(log.deleted, nil)
		log.deleted = name
	}
	if log.Put(name, err) {
		q.Owner.Report(sub.Handler.Topic(), log.Err())
	}
	if log.Len() == 0 {
		delete(q.panics, sub)
	}
}
