package lifecycle

import (
	"cmp"
	"slices"
	"time"

	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/signals"
)

// loop is the reconciler's clock: it reconciles each key whose retry, deadline or start slot falls
// due. All other changes reconcile their key on the spot. It runs on Run's goroutine until the
// shutdown has finished or has timed out, and reports whether it finished.
func (l *Lifecycle[K]) loop() bool {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	runDone := l.runDone
	for {
		l.lock()
		now := time.Now()
		l.reconcileDue(now)
		next := due.Earliest(l.alarms.next(), l.enqueueDueLogs(now))
		giveUpAt := l.giveUpAt
		finished := l.hasShutDown()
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
			// The next lock begins the shutdown. A closed channel must not wake the loop again.
			runDone = nil
		case <-l.wake:
		case <-timer.C:
		}
	}
}

// wakeLoop makes loop look at the alarms and the shutdown again. It never blocks.
func (l *Lifecycle[K]) wakeLoop() { signals.Poke(l.wake) }

// reconcileDue reconciles every key whose alarm is due. That moves or clears the key's alarm.
func (l *Lifecycle[K]) reconcileDue(now time.Time) {
	for {
		e := l.alarms.firstDue(now)
		if e == nil {
			return
		}
		l.reconcile(e)
	}
}

// reconcile takes every step towards e's desired state that is possible now. It only
// decides: the dispatcher calls user code, and reconciles again afterwards.
func (l *Lifecycle[K]) reconcile(e *entry[K]) {
	if l.offboarding != nil && l.stage == running {
		// The departure steps depend on the run and on the time, so the plan may be out of date.
		l.replan(e.key)
	} else {
		l.advance(e)
	}
}

// advance is reconcile for an entry whose desired state is up to date.
func (l *Lifecycle[K]) advance(e *entry[K]) {
	now := time.Now()
	defer l.updateUse(e)
	l.markStuckUnits(e, now)
	l.stopUnits(e, now)
	l.advanceSteps(e, now)
	if e.runIsOver() {
		l.finishRun(e, now)
		if !e.desired {
			l.alarms.set(e, time.Time{})
			delete(l.entries, e.key)
			return
		}
		l.replaceRun(e)
	}
	l.startUnits(e)
	l.pace(e, now)
	l.publish(e, now)
	if e.published.isUp() {
		e.answerAdds(nil)
	}
	isFirstAlarm := l.alarms.set(e, e.nextAlarm(now))
	if isFirstAlarm {
		l.wakeLoop()
	}
}

// finishRun frees the start slot of a run that is over, publishes it as Stopped, and wakes the
// callers that wait for it.
func (l *Lifecycle[K]) finishRun(e *entry[K], now time.Time) {
	l.pace(e, now)
	l.publish(e, now)
	if e.run.done != nil {
		close(e.run.done)
	}
}

// replaceRun gives a key that is still or again desired its next run.
func (l *Lifecycle[K]) replaceRun(e *entry[K]) {
	// After a departure, what is known of the tenant's history no longer applies.
	if e.run.cause == CauseRemoved || e.run.cause == CauseReplaced {
		e.inherited = false
		e.servedHere = false
		e.unserved = nil
	}
	e.run = l.newRun()
	e.draining.Store(e.steps.isDraining())
}

// markStuckUnits marks the units whose start or stop has outlasted its deadline.
func (l *Lifecycle[K]) markStuckUnits(e *entry[K], now time.Time) {
	for i := range e.run.units {
		u := &e.run.units[i]
		if due.HasCome(u.stuckAt, now) {
			u.stuck = true
			u.stuckAt = time.Time{}
			u.errChanged = true
			l.failAdds(e, i)
		}
	}
}

// stopUnits asks a unit to stop if its run is ending or one of its dependencies must stop. It cancels
// and cleans up each such unit once its dependants have stopped. One pass is enough, because
// dependencies come first.
func (l *Lifecycle[K]) stopUnits(e *entry[K], now time.Time) {
	r := e.run
	mustStop := func(i int) bool { return r.units[i].mustStop() }
	hasScope := func(i int) bool { return r.units[i].hasScope() }
	for i := range r.units {
		u := &r.units[i]
		subscriber := &l.subscribers[i]
		if r.isEnding() || slices.ContainsFunc(subscriber.dependencies, mustStop) {
			u.on(stopRequested)
		}
		if !u.mustStop() || slices.ContainsFunc(subscriber.dependants, hasScope) {
			continue
		}
		if !u.isStopping() {
			u.on(cancelled)
			// Within a run that goes on, only a failure stops a unit.
			u.scope.beginStop(cmp.Or(r.stop, stop{cause: CauseFailed}))
			u.setDeadline(now.Add(l.opts.StopTimeout))
		}
		if u.state == cleanupDue && !u.retryAt.After(now) {
			u.on(dispatched)
			u.retryAt = time.Time{}
			l.dispatchCleanup(u.scope)
		}
	}
}

// startUnits starts each idle unit whose dependencies are up, if the pacer has admitted the run.
func (l *Lifecycle[K]) startUnits(e *entry[K]) {
	if !e.isRunning() {
		return
	}
	r := e.run
	isDown := func(i int) bool { return r.units[i].state != up }
	for i := range r.units {
		u := &r.units[i]
		if u.state != idle || slices.ContainsFunc(l.subscribers[i].dependencies, isDown) {
			continue
		}
		u.on(dispatched)
		u.scope = l.newScope(e, i)
		l.dispatchStart(u.scope)
	}
}

// failAdds gives the error of subscriber i to the calls of Add that wait for e, because it will not
// be up soon. While the run is ending they wait for the next run, and so get nothing.
func (l *Lifecycle[K]) failAdds(e *entry[K], i int) {
	err := e.run.units[i].err()
	if err != nil && !e.run.isEnding() {
		e.answerAdds(subscriberError(l.subscribers[i].name, err))
	}
}

// nextAlarm returns when e must be reconciled even if nothing else changes, or the zero time.
func (e *entry[K]) nextAlarm(now time.Time) time.Time {
	next := due.Earliest(e.slotUntil, e.steps.nextAlarm(now))
	for i := range e.run.units {
		u := &e.run.units[i]
		next = due.Earliest(next, u.stuckAt)
		// A retry that is already due needs no alarm, because it waits in the pacer's queue.
		if u.retryAt.After(now) {
			next = due.Earliest(next, u.retryAt)
		}
	}
	return next
}
