package queue

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/problems"
)

// slowAfter is when a call, or the wait of an event, shows in status.
const slowAfter = 5 * time.Second

// reportSlowness shows in status a call that blocks, or else a backlog that is old, and sets w's
// timer for the next look. q.mu is held.
func (q *Queue[T, H]) reportSlowness(w *worker[T, H]) {
	if w.slowTimer == nil || q.stopped {
		return
	}
	behind, waited := q.furthestBehind(w)
	var callTime time.Duration
	if w.calling != nil {
		callTime = q.Owner.Clock() - w.calledAt
	}
	w.blocked = callTime >= slowAfter
	switch {
	case w.blocked:
		q.report(w, w.calling.Handler.Topic(), fmt.Errorf("a call has not returned in %v", slowAfter))
		w.slowTimer.Reset(slowAfter)
	case waited >= slowAfter:
		// The handler that is being called is the likeliest to be the slow one.
		suspect := cmp.Or(w.calling, behind)
		q.report(w, suspect.Handler.Topic(), errBehind(behind.backlog.len()))
		w.slowTimer.Reset(slowAfter)
	default:
		q.report(w, "", nil)
		w.slowTimer.Reset(slowAfter - max(callTime, waited))
	}
}

func errBehind(events int) error {
	if events == 1 {
		return errors.New("1 event behind")
	}
	return fmt.Errorf("%d events behind", events)
}

// furthestBehind returns the one of w's subscriptions whose next event has waited the longest, or
// nil. A replay does not count. q.mu is held.
func (q *Queue[T, H]) furthestBehind(w *worker[T, H]) (behind *Subscription[T, H], waited time.Duration) {
	for _, sub := range q.subs {
		if !w.serves(sub) || sub.backlog.len() == 0 || sub.backlog.first().Initial {
			continue
		}
		if age := q.Owner.Clock() - sub.backlog.first().at; age >= waited {
			behind = sub
			waited = age
		}
	}
	return behind, waited
}

// report makes err the one problem that w shows, under the given handler's name. Nil clears it.
// q.mu is held.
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

// A panicLog has the panics of one handler, by the name of the object whose latest event caused each.
type panicLog struct {
	problems.Set
	deleted string // the one deleted object whose panic is kept
}

// notePanic records the outcome of a call. That keeps the key Degraded from a panic until the
// handler gets past a later event of the same object. q.mu is held.
func (q *Queue[T, H]) notePanic(sub *Subscription[T, H], e Event[T], err error) {
	if q.panics == nil {
		q.panics = map[*Subscription[T, H]]*panicLog{}
	}
	if q.panics[sub] == nil {
		q.panics[sub] = &panicLog{}
	}
	log := q.panics[sub]
	name := store.Name{Namespace: e.Object.GetNamespace(), Name: e.Object.GetName()}.String()
	if name == log.deleted {
		log.deleted = ""
	}
	// A deleted object may never have another event, so only the latest such panic is kept.
	if err != nil && e.Kind == store.Deleted {
		log.Put(log.deleted, nil)
		log.deleted = name
	}
	hasChanged := log.Put(name, err)
	if hasChanged {
		q.Owner.Report(sub.Handler.Topic(), log.Err())
	}
	if log.Len() == 0 {
		delete(q.panics, sub)
	}
}
