package lifecycle

import (
	"context"
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/problems"
)

// stepsName stands for a key's departure steps wherever a subscriber's name would.
const stepsName = "offboarding"

// A task is one departure step.
type task struct {
	kind     taskKind
	revision uint64          // for save and erase
	contents claims.Contents // for save and depart
	deadline time.Time       // for drain, once it is dispatched
	verify   func(context.Context) (claims.Answer, error)
}

type taskKind uint8

const (
	noTask taskKind = iota
	read
	save
	verify
	drain
	depart
	erase
)

func (k taskKind) String() string {
	return [...]string{"", "read its record", "write its record", "look for its tenant", "drain", "departure", "erase its record"}[k]
}

// isRetryOf reports whether t does the same as other, so that its backoff goes on.
func (t task) isRetryOf(other task) bool {
	return t.kind == other.kind && t.contents.State == other.contents.State && departureOf(t.contents) == departureOf(other.contents)
}

// steps is a key's outermost unit. It takes the task of the key's plan, one at a time,
// and has the retries, stuck marks and status of a subscriber. The methods that only ask
// also work on nil, which is what a key has without offboarding.
type steps[K comparable] struct {
	plan
	heldErr error
	call    *call // in flight
	pacer   *pacer[K]
	turn
	savedAt time.Time

	failures   int
	failure    error // of the task's last attempt
	backoff    backoff.Backoff
	retryAt    time.Time
	parked     bool // it failed permanently, and waits for a Resync or another task
	stuck      bool
	stuckAt    time.Time
	errChanged bool
	state      State // as last published
}

type call struct {
	task
	cancel    context.CancelFunc
	cancelled bool
}

// hasSteps reports whether the key needs an entry even if it is not desired.
func (p *plan) hasSteps() bool {
	return p.task.kind != noTask || p.departing || p.held != notHeld || !p.wakeAt.IsZero()
}

func (s *steps[K]) areOver() bool { return s == nil || s.call == nil && !s.hasSteps() }
func (s *steps[K]) areEnding() bool {
	return s != nil && (s.departing || s.call != nil && (s.call.cancelled || s.call.kind == erase))
}
func (s *steps[K]) isHeld() bool     { return s != nil && s.held != notHeld }
func (s *steps[K]) isDraining() bool { return s != nil && s.draining }
func (s *steps[K]) isCalling() bool  { return s != nil && s.call != nil && !s.call.cancelled }
func (s *steps[K]) callsDrain() bool { return s != nil && s.call != nil && s.call.kind == drain }

func (s *steps[K]) isInTrouble() bool { return s.isFailing() || s != nil && s.doubt != nil }

// isFailing is also true of a step that has outlasted its deadline.
func (s *steps[K]) isFailing() bool { return s != nil && (s.failure != nil || s.stuck) }

// blocksRun is also true while any step is in flight, since that may be of a departure
// that another plan began.
func (s *steps[K]) blocksRun() bool {
	return s != nil && (s.blocked || s.call != nil && s.call.kind != save)
}

// isBusy takes a failed record for a failed start, and a failed departure for a failed
// cleanup.
func (s *steps[K]) isBusy() bool {
	switch {
	case s == nil:
		return false
	case s.call != nil || s.queued != nil:
		return true
	case s.parked:
		return false
	}
	return s.departing || !s.wakeAt.IsZero()
}

// adoptSteps makes p the plan of e's steps.
func (l *Lifecycle[K]) adoptSteps(e *entry[K], p plan) {
	if e.steps == nil {
		e.steps = &steps[K]{}
	}
	s, o := e.steps, l.offboarding
	if !p.task.isRetryOf(s.task) {
		s.forgetFailure()
	}
	if p.held != s.held {
		o.move(s.held, p.held)
		s.heldErr, s.errChanged = nil, true
		if p.held != notHeld {
			s.heldErr = o.heldKeyError(e.key, p.held)
		}
	}
	s.errChanged = s.errChanged || (p.doubt == nil) != (s.doubt == nil)
	if p.departing && p.task.contents.DrainTimedOut && p.task.kind == save && !p.task.isRetryOf(s.task) {
		l.logUndrained(e.key, p.task.contents.DrainSkipped)
	}
	s.plan = p

	// A run that is ending stays draining, because its code must not resume its work.
	if e.run.cause == 0 || !e.run.has((*unit[K]).live) {
		e.draining.Store(p.draining)
	}
	if !e.desired && (p.departing || !p.hasSteps()) {
		e.run.end(p.why)
		e.run.end(Deselected.stop())
	}
}

func (s *steps[K]) forgetFailure() {
	s.errChanged = s.errChanged || s.failure != nil
	s.failure, s.backoff, s.retryAt, s.parked = nil, 0, time.Time{}, false
}

// advanceSteps cancels a step that must end, and keeps the next one queued while it is due.
func (l *Lifecycle[K]) advanceSteps(e *entry[K], now time.Time) {
	s := e.steps
	if s == nil {
		return
	}
	if l.stage != running {
		l.adoptSteps(e, plan{})
	}
	if s.isCalling() && l.mustCancel(e) {
		s.call.cancel()
		s.call.cancelled = true
		s.stuckAt = due.Earliest(s.stuckAt, now.Add(l.opts.StopTimeout))
	}
	if due.HasCome(s.stuckAt, now) {
		s.stuck, s.stuckAt, s.errChanged = true, time.Time{}, true
	}

	if s.pacer != nil && (s.call == nil || due.HasCome(s.slotUntil, now)) {
		s.pacer.free(&s.turn)
	}
	next := l.offboarding.pacerFor(e)
	isDue := s.task.kind != noTask && s.call == nil && !s.parked && !s.retryAt.After(now)
	if s.pacer != nil && (!isDue || next != s.pacer) {
		s.pacer.unqueue(&s.turn)
	}
	switch {
	case !isDue:
	case s.failure != nil:
		s.pacer = next
		next.queueRetry(e, &s.turn, s.backoff)
	default:
		s.pacer = next
		next.queueFirst(e, &s.turn)
	}
}

// mustCancel lets every step but a drain finish when the plan changes, unless the key is
// no longer this replica's.
func (l *Lifecycle[K]) mustCancel(e *entry[K]) bool {
	isOurs := l.stage == running && l.takesSteps(claims.Claim{Elsewhere: e.follower})
	return !isOurs || e.steps.callsDrain() && e.steps.task.kind != drain
}

func (o *offboarding[K]) pacerFor(e *entry[K]) *pacer[K] {
	switch s := e.steps; {
	case s.task.kind == drain || s.task.kind == depart:
		return &o.callbacks
	case e.desired && s.blocked && !e.isRunning():
		return &o.startRequests
	}
	return &o.otherRequests
}

// admitSteps hands free slots to queued steps.
func (l *Lifecycle[K]) admitSteps() {
	o := l.offboarding
	if o == nil {
		return
	}
	for _, p := range []*pacer[K]{&o.startRequests, &o.otherRequests, &o.callbacks} {
		for e := p.next(); e != nil; e = p.next() {
			l.dispatchStep(e)
			l.reconcile(e)
		}
	}
}

func (l *Lifecycle[K]) dispatchStep(e *entry[K]) {
	s, o, now := e.steps, l.offboarding, time.Now()
	t, c := o.tenants[e.key], &call{task: s.task}
	stepCtx := &stepContext[K]{Context: l.base, lifecycle: l, entry: e}
	s.stuckAt = now.Add(l.opts.StartTimeout)
	switch {
	case c.kind == drain: // it may take until its deadline
		s.stuckAt = time.Time{}
		stepCtx.draining = true
		t.drainCalledAt = due.Earliest(t.drainCalledAt, now)
		c.deadline = t.drainDeadline(o.DrainTimeout)
	case c.kind == depart:
		s.stuckAt = now.Add(l.opts.StopTimeout)
		stepCtx.why = departureOf(c.contents).stop()
	case c.contents.State == claims.Draining && c.contents.Since.IsZero():
		c.contents.Since = now
		t.drainingSince = now
	}
	if c.kind == save {
		s.savedAt = now
	}
	ctx, cancel := context.WithCancel(stepCtx)
	c.cancel, s.call, s.retryAt = cancel, c, time.Time{}
	o.calls++

	var answer claims.Answer
	l.dispatch(func() (err error) {
		defer cancel()
		answer, err = o.perform(labelGoroutine(ctx, e.profileLabels(stepsName)), e.key, c.task)
		return err
	}, func(out outcome) {
		l.lock()
		defer l.advanceAndUnlock()
		o.calls--
		o.returned.Notify()
		s.finish(out)
		if out.err == nil && !c.cancelled && t != nil {
			t.complete(c.task, answer)
		}
		l.reconcile(e)
	})
}

// perform blocks until the task is done or ctx ends. It runs without the lock. Only verify
// has an answer.
func (o *offboarding[K]) perform(ctx context.Context, key K, t task) (answer claims.Answer, err error) {
	switch t.kind {
	case read:
		err = o.Store.Read(ctx, key)
	case save:
		err = o.Store.Save(ctx, key, t.revision, t.contents)
	case erase:
		err = o.Store.Erase(ctx, key, t.revision)
	case depart:
		err = o.Departed(ctx, key, t.contents)
	case drain:
		ctx, cancel := context.WithDeadline(ctx, t.deadline)
		defer cancel()
		err = o.Drain(ctx, key)
	case verify:
		answer, err = t.verify(ctx)
	}
	return answer, err
}

// complete takes note of a task that has succeeded. The store reports on its own.
func (t *tenant) complete(done task, answer claims.Answer) {
	switch done.kind {
	case verify:
		t.takeAnswer(answer)
	case drain:
		t.ended = true
	case depart:
		t.told = departureOf(done.contents)
	}
}

// finish takes the outcome of the call in flight.
func (s *steps[K]) finish(out outcome) {
	c := s.call
	s.errChanged = s.errChanged || s.stuck
	s.call, s.stuck, s.stuckAt = nil, false, time.Time{}
	switch {
	case out.err == nil:
		s.forgetFailure()
	case c.cancelled || !s.task.isRetryOf(c.task):
	default:
		s.failures++
		s.failure, s.errChanged = problems.About(c.kind.String(), out.err), true
		s.parked = out.permanent
		if !s.parked {
			s.retryAt = time.Now().Add(s.backoff.Next())
		}
	}
}

// hurry makes a pending retry due.
func (s *steps[K]) hurry(now time.Time) {
	if s != nil && s.failure != nil && s.call == nil {
		s.parked, s.retryAt = false, now
	}
}

func (s *steps[K]) nextAlarm(now time.Time) (next time.Time) {
	if s == nil {
		return next
	}
	if s.retryAt.After(now) { // one that is already due waits in the pacer's queue
		next = s.retryAt
	}
	return due.Earliest(due.Earliest(next, s.wakeAt), due.Earliest(s.slotUntil, s.stuckAt))
}

func (s *steps[K]) current(e *entry[K]) State {
	next := State{Failures: s.failures, NextRetry: s.retryAt, Err: s.state.Err, Stuck: s.stuck}
	if s.errChanged {
		var stuck error
		if s.stuck {
			stuck = problems.About(s.call.kind.String(), errStuck)
		}
		next.Err = problems.Join(s.failure, stuck, s.heldErr, s.doubt)
	}
	switch {
	case e.runIsOver() && !e.desired:
		next.Phase = Stopped
	case s.areEnding():
		next.Phase = Stopping
	case s.failure != nil:
		next.Phase = Failed
	case s.doubt != nil:
		next.Phase = Degraded
	case !e.desired || s.blocked && !e.isRunning():
		next.Phase = Pending
	default:
		next.Phase = Active
	}
	return next
}
