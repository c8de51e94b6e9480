package lifecycle

import (
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/problems"
)

// stepsName stands for a key's departure steps wherever a subscriber's name would.
const stepsName = "offboarding"

// steps is the state of a key's departure steps. It takes the task of the key's plan, one at a time,
// and has the retries, the stuck mark and the status that a unit has for a subscriber.
//
// Without offboarding, a key's steps are nil. The methods that only ask then say that nothing is going on.
type steps[K comparable] struct {
	plan
	heldErr error     // says why the departure is held, and how to confirm it
	call    *call     // nil unless a step is in flight
	pacer   *pacer[K] // the one that the ticket is for; nil until a step has been queued
	ticket
	savedAt time.Time // when the last write of the record began

	failures   int
	failure    error // of the task's last attempt
	backoff    backoff.Backoff
	retryAt    time.Time
	parked     bool // the task has failed permanently, and waits for a Resync or another task
	stuck      bool // the call has outlasted stuckAt
	stuckAt    time.Time
	errChanged bool  // as in unit
	published  State // what Status shows
}

// hasSteps reports whether the key needs an entry even if it is not desired.
func (p *plan) hasSteps() bool {
	return p.task.kind != noTask || p.departing || p.held != notHeld || !p.wakeAt.IsZero()
}

func (s *steps[K]) isHeld() bool     { return s != nil && s.held != notHeld }
func (s *steps[K]) isDraining() bool { return s != nil && s.draining }

// hasCall reports whether a step is in flight, even one that has been cancelled.
func (s *steps[K]) hasCall() bool { return s != nil && s.call != nil }

// isCalling reports whether a step is in flight, and has not been cancelled.
func (s *steps[K]) isCalling() bool { return s.hasCall() && !s.call.cancelled }

// isCallingDrain reports whether Drain is running, even if it has been cancelled.
func (s *steps[K]) isCallingDrain() bool { return s.hasCall() && s.call.kind == callDrain }

// areOver reports whether no step is in flight, planned or waited for.
func (s *steps[K]) areOver() bool {
	if s == nil {
		return true
	}
	return s.call == nil && !s.hasSteps()
}

// areEnding reports whether the key departs, or waits for the call after which its steps are over.
func (s *steps[K]) areEnding() bool {
	switch {
	case s == nil:
		return false
	case s.departing:
		return true
	case s.call == nil:
		return false
	}
	return s.call.cancelled || s.call.kind == eraseRecord
}

// isFailing reports whether the last attempt at a step has failed, or a step is stuck.
func (s *steps[K]) isFailing() bool {
	if s == nil {
		return false
	}
	return s.failure != nil || s.stuck
}

// isInTrouble reports whether a step is failing, or the key waits for something that its status names.
func (s *steps[K]) isInTrouble() bool {
	if s == nil {
		return false
	}
	return s.isFailing() || s.waitErr != nil
}

// blocksRun reports whether the key must not start. Any step in flight but a write also keeps it from
// starting, because that step may be of a departure that an earlier plan began.
func (s *steps[K]) blocksRun() bool {
	if s.hasCall() && s.call.kind != saveRecord {
		return true
	}
	return s != nil && s.blocked
}

// isBusy reports whether WaitSettled must wait for the steps. It does not wait for the retry of a
// failed record, as it does not for that of a start. It does for a departure, as for a cleanup.
func (s *steps[K]) isBusy() bool {
	switch {
	case s == nil:
		return false
	case s.call != nil || s.isQueued():
		return true
	case s.parked:
		return false
	}
	return s.departing || !s.wakeAt.IsZero()
}

// setStepsPlan makes p the plan of e's steps.
func (l *Lifecycle[K]) setStepsPlan(e *entry[K], p plan) {
	if e.steps == nil {
		e.steps = &steps[K]{}
	}
	s := e.steps
	isNewTask := !p.task.isRetryOf(s.task)
	if isNewTask {
		s.forgetFailure()
	}
	if p.held != s.held {
		l.offboarding.recount(s.held, p.held)
		s.heldErr = l.offboarding.heldKeyError(e.key, p.held)
		s.errChanged = true
	}
	if (p.waitErr == nil) != (s.waitErr == nil) {
		s.errChanged = true
	}
	recordsUnfinishedDrain := p.departing && p.task.kind == saveRecord && p.task.contents.DrainTimedOut
	if isNewTask && recordsUnfinishedDrain {
		l.logUndrained(e.key, p.task.contents.DrainSkipped)
	}
	s.plan = p

	// A run that is stopping stays draining, because its code must not resume its work.
	isStopping := e.run.isEnding() && e.run.hasScopes()
	if !isStopping {
		e.draining.Store(p.draining)
	}
	// An entry that was made only for its steps has a run that nothing else would end.
	isOver := p.departing || !p.hasSteps()
	if !e.desired && isOver {
		why := p.why
		if why.cause == 0 {
			why = Deselected.stop()
		}
		e.run.end(why)
	}
}

// forgetFailure clears the task's error, and starts its backoff over.
func (s *steps[K]) forgetFailure() {
	if s.failure != nil {
		s.errChanged = true
	}
	s.failure = nil
	s.backoff = 0
	s.retryAt = time.Time{}
	s.parked = false
}

// advanceSteps cancels a step that must end, marks one that is stuck, and queues the next.
func (l *Lifecycle[K]) advanceSteps(e *entry[K], now time.Time) {
	s := e.steps
	if s == nil {
		return
	}
	if l.stage != running {
		l.setStepsPlan(e, plan{})
	}
	if s.isCalling() && l.mustCancelStep(e) {
		s.call.cancel()
		s.call.cancelled = true
		s.stuckAt = due.Earliest(s.stuckAt, now.Add(l.opts.StopTimeout))
	}
	if due.HasCome(s.stuckAt, now) {
		s.stuck = true
		s.stuckAt = time.Time{}
		s.errChanged = true
	}
	l.paceSteps(e, now)
}

// mustCancelStep reports whether the step in flight must be cancelled. Any step must once the key is
// no longer this replica's. Otherwise only a drain ends early when the plan changes.
func (l *Lifecycle[K]) mustCancelStep(e *entry[K]) bool {
	if l.stage != running || !l.takesSteps(claims.Claim{Elsewhere: e.stepsElsewhere}) {
		return true
	}
	return e.steps.isCallingDrain() && e.steps.task.kind != callDrain
}

// paceSteps frees the slot of e's steps if they are done with it, and keeps the next task queued
// exactly while it is due.
func (l *Lifecycle[K]) paceSteps(e *entry[K], now time.Time) {
	s := e.steps
	next := l.offboarding.pacerFor(e)
	isDue := s.isTaskDue(now)
	if s.pacer != nil {
		if s.call == nil || due.HasCome(s.slotUntil, now) {
			s.pacer.freeSlot(&s.ticket)
		}
		if !isDue || next != s.pacer {
			s.pacer.unqueue(&s.ticket)
		}
	}
	if !isDue {
		return
	}
	s.pacer = next
	if s.failure != nil {
		next.queueRetry(e, &s.ticket, s.backoff)
	} else {
		next.queueFirstAttempt(e, &s.ticket)
	}
}

// isTaskDue reports whether the plan has a task that waits only for a slot.
func (s *steps[K]) isTaskDue(now time.Time) bool {
	awaitsRetry := s.parked || s.retryAt.After(now)
	return s.task.kind != noTask && s.call == nil && !awaitsRetry
}

// pacerFor returns the pacer that admits the task of e's plan.
func (o *offboarding[K]) pacerFor(e *entry[K]) *pacer[K] {
	s := e.steps
	switch {
	case s.task.kind == callDrain || s.task.kind == callDeparted:
		return &o.callbacks
	case e.desired && s.blocked && !e.isRunning():
		return &o.startRequests
	}
	return &o.otherRequests
}

// admitSteps hands free slots to queued steps, and dispatches them.
func (l *Lifecycle[K]) admitSteps() {
	o := l.offboarding
	if o == nil {
		return
	}
	for _, p := range []*pacer[K]{&o.startRequests, &o.otherRequests, &o.callbacks} {
		for {
			e := p.grantSlot()
			if e == nil {
				break
			}
			l.dispatchStep(e)
			l.reconcile(e)
		}
	}
}

// finishCall applies the outcome of the call in flight.
func (s *steps[K]) finishCall(out outcome) {
	c := s.call
	s.call = nil
	s.stuckAt = time.Time{}
	if s.stuck {
		s.stuck = false
		s.errChanged = true
	}
	if out.err == nil {
		s.forgetFailure()
		return
	}
	// A failure does not count if the plan no longer asks for that task.
	if c.cancelled || !s.task.isRetryOf(c.task) {
		return
	}
	s.failures++
	s.failure = problems.About(c.kind.String(), out.err)
	s.errChanged = true
	s.parked = out.permanent
	if !s.parked {
		s.retryAt = time.Now().Add(s.backoff.Next())
	}
}

// retryNow makes a pending retry due, also after a permanent failure. s may be nil.
func (s *steps[K]) retryNow(now time.Time) {
	if s != nil && s.failure != nil && s.call == nil {
		s.parked = false
		s.retryAt = now
	}
}

// nextAlarm returns when the steps must be looked at even if nothing else changes, or the zero time.
func (s *steps[K]) nextAlarm(now time.Time) time.Time {
	if s == nil {
		return time.Time{}
	}
	next := due.Earliest(s.wakeAt, s.slotUntil)
	next = due.Earliest(next, s.stuckAt)
	// A retry that is already due needs no alarm, because it waits in the pacer's queue.
	if s.retryAt.After(now) {
		next = due.Earliest(next, s.retryAt)
	}
	return next
}

// currentState returns the State to publish for e's steps, apart from its Since.
func (s *steps[K]) currentState(e *entry[K]) State {
	next := State{Failures: s.failures, NextRetry: s.retryAt, Err: s.published.Err, Stuck: s.stuck}
	if s.errChanged {
		var stuck error
		if s.stuck {
			stuck = problems.About(s.call.kind.String(), errStuck)
		}
		next.Err = problems.Join(s.failure, stuck, s.heldErr, s.waitErr)
	}
	delaysStart := s.blocked && !e.isRunning()
	switch {
	case e.runIsOver() && !e.desired:
		next.Phase = Stopped
	case s.areEnding():
		next.Phase = Stopping
	case s.failure != nil:
		next.Phase = Failed
	case s.waitErr != nil:
		next.Phase = Degraded
	case !e.desired || delaysStart:
		next.Phase = Pending
	default:
		next.Phase = Active
	}
	return next
}
