package lifecycle

import (
	"cmp"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/signals"
)

// loop is the reconciler's clock: it reconciles each key whose retry, deadline
// or start slot falls due. All other changes reconcile their key on the spot.
// It reports whether shutdown finished in time.
func (l *Lifecycle[K]) loop() bool {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	runDone := l.runDone
	for {
		l.lock()
		now := time.Now()
		for e := l.alarms.due(now); e != nil; e = l.alarms.due(now) {
			l.reconcile(e)
		}
		next, giveUpAt, finished := due.Earliest(l.alarms.next(), l.logDue(now)), l.giveUpAt, l.finished()
		l.advanceAndUnlock()

		if finished || due.HasCome(giveUpAt, now) {
			return finished
		}
		timer.Stop()
		next = due.Earliest(next, giveUpAt)
		if !next.IsZero() {
			timer.Reset(time.Until(next))
		}
		select {
		case <-runDone:
			runDone = nil
		case <-l.wake:
		case <-timer.C:
		}
	}
}

func (l *Lifecycle[K]) wakeLoop() { signals.Poke(l.wake) }

// reconcile takes every step towards e's desired state that is possible now. It only
// decides: the dispatcher calls user code, and reconciles again afterwards.
func (l *Lifecycle[K]) reconcile(e *entry[K]) {
	if l.offboarding != nil && l.stage == running {
		l.follow(e.key) // the departure steps depend on the run and on the time
	} else {
		l.advance(e)
	}
}

// advance is reconcile for an entry whose desired state is up to date.
func (l *Lifecycle[K]) advance(e *entry[K]) {
	now := time.Now()
	defer l.noteUse(e)
	l.enforceDeadlines(e, now)
	l.stopDoomed(e, now)
	l.advanceSteps(e, now)
	if e.runIsOver() {
		l.pace(e, now)
		l.publish(e, now)
		if e.run.done != nil {
			close(e.run.done)
		}
		if !e.desired {
			l.alarms.set(e, time.Time{})
			delete(l.entries, e.key)
			return
		}
		if e.run.cause == CauseRemoved || e.run.cause == CauseReplaced {
			e.inherited, e.saidServed, e.unserved = false, false, nil
		}
		e.run = l.newRun()
		e.draining.Store(e.steps.isDraining())
	}
	l.startReady(e)
	l.pace(e, now)
	l.publish(e, now)
	if e.state.Phase == Active || e.state.Phase == Degraded {
		e.answer(nil)
	}
	if l.alarms.set(e, e.nextAlarm(now)) {
		l.wakeLoop()
	}
}

// runIsOver is false for an undesired key until its departure steps are over too, because
// a handover waits for the run.
func (e *entry[K]) runIsOver() bool {
	return e.run.cause != 0 && !e.run.has((*unit[K]).live) && (e.desired || e.steps.areOver())
}

func (l *Lifecycle[K]) enforceDeadlines(e *entry[K], now time.Time) {
	for i := range e.run.units {
		u := &e.run.units[i]
		if due.HasCome(u.stuckAt, now) {
			u.stuck, u.stuckAt, u.errChanged = true, time.Time{}, true
			l.answerFailure(e, i)
		}
	}
}

// stopDoomed spreads doom to dependants, then stops from the leaves inwards.
func (l *Lifecycle[K]) stopDoomed(e *entry[K], now time.Time) {
	r := e.run
	doomed := func(i int) bool { return r.units[i].doomed() }
	live := func(i int) bool { return r.units[i].live() }
	for i := range r.units {
		u, sub := &r.units[i], &l.subscribers[i]
		if r.cause != 0 || slices.ContainsFunc(sub.after, doomed) {
			u.on(doom)
		}
		if !u.doomed() || slices.ContainsFunc(sub.dependants, live) {
			continue
		}
		if !u.stopping() {
			u.on(cancelled)
			u.scope.stop(cmp.Or(r.stop, stop{cause: CauseFailed}))
			u.watchUntil(now.Add(l.opts.StopTimeout))
		}
		if u.step == cleanupDue && !u.retryAt.After(now) {
			u.on(dispatched)
			u.retryAt = time.Time{}
			l.dispatchCleanup(u.scope)
		}
	}
}

func (l *Lifecycle[K]) startReady(e *entry[K]) {
	r := e.run
	if r.cause != 0 || !r.admitted {
		return
	}
	down := func(i int) bool { return r.units[i].step != up }
	for i := range r.units {
		u := &r.units[i]
		if u.step != idle || slices.ContainsFunc(l.subscribers[i].after, down) {
			continue
		}
		u.on(dispatched)
		u.scope = l.newScope(e, i)
		l.dispatchStart(u.scope)
	}
}

// answerFailure tells waiting calls to Add that subscriber i will not be up soon.
func (l *Lifecycle[K]) answerFailure(e *entry[K], i int) {
	if err := e.run.units[i].err(); err != nil && e.run.cause == 0 {
		e.answer(subscriberError(l.subscribers[i].name, err))
	}
}

func (e *entry[K]) nextAlarm(now time.Time) time.Time {
	next := due.Earliest(e.slotUntil, e.steps.nextAlarm(now))
	for i := range e.run.units {
		u := &e.run.units[i]
		next = due.Earliest(next, u.stuckAt)
		if u.retryAt.After(now) { // one that is already due waits in the pacer's queue
			next = due.Earliest(next, u.retryAt)
		}
	}
	return next
}
