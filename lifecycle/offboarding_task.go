package lifecycle

import (
	"context"
	"time"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/due"
)

// A task is one departure step. The zero value is none.
type task struct {
	kind     taskKind
	revision uint64                                       // that the record must have, for saveRecord and eraseRecord
	contents claims.Contents                              // for saveRecord and callDeparted
	deadline time.Time                                    // for callDrain, once it is dispatched
	verify   func(context.Context) (claims.Answer, error) // for verifyTenant
}

type taskKind uint8

const (
	noTask taskKind = iota
	readRecord
	saveRecord
	verifyTenant
	callDrain
	callDeparted
	eraseRecord
)

// String returns what an error calls a task of this kind.
func (k taskKind) String() string {
	return [...]string{
		readRecord:   "read its record",
		saveRecord:   "write its record",
		verifyTenant: "look for its tenant",
		callDrain:    "drain",
		callDeparted: "departure",
		eraseRecord:  "erase its record",
	}[k]
}

// isRetryOf reports whether t does the same as other, so that its backoff goes on.
func (t task) isRetryOf(other task) bool {
	return t.kind == other.kind &&
		t.contents.State == other.contents.State &&
		recordedDeparture(t.contents) == recordedDeparture(other.contents)
}

// A call is a task in flight.
type call struct {
	task
	cancel    context.CancelFunc
	cancelled bool // by advanceSteps
}

// dispatchStep performs the task of e's plan on another goroutine, and reconciles e afterwards. Only
// advanceSteps cancels it, and only a drain has a deadline.
func (l *Lifecycle[K]) dispatchStep(e *entry[K]) {
	o := l.offboarding
	s := e.steps
	// The tenant is nil for the first write of a record.
	t := o.tenants[e.key]
	now := time.Now()

	c := &call{task: s.task}
	stepCtx := &stepContext[K]{Context: l.base, lifecycle: l, key: e.key}
	s.stuckAt = now.Add(l.opts.StartTimeout)
	switch c.kind {
	case callDrain:
		// A drain may take until its deadline, and is not stuck meanwhile.
		s.stuckAt = time.Time{}
		stepCtx.draining = true
		t.drainCalledAt = due.Earliest(t.drainCalledAt, now)
		c.deadline = t.drainDeadline(o.DrainTimeout)
	case callDeparted:
		s.stuckAt = now.Add(l.opts.StopTimeout)
		stepCtx.why = recordedDeparture(c.contents).stop()
	case saveRecord:
		s.savedAt = now
		beginsDrain := c.contents.State == claims.Draining && c.contents.Since.IsZero()
		if beginsDrain {
			c.contents.Since = now
			t.drainingSince = now
		}
	}
	ctx, cancel := context.WithCancel(stepCtx)
	c.cancel = cancel
	s.call = c
	s.retryAt = time.Time{}
	o.callsInFlight++

	var answer claims.Answer
	l.dispatch(func() (err error) {
		defer cancel()
		ctx := setGoroutineLabels(ctx, e.profileLabels(stepsName))
		answer, err = o.perform(ctx, e.key, c.task)
		return err
	}, func(out outcome) {
		l.lock()
		defer l.advanceAndUnlock()
		o.callsInFlight--
		o.callReturned.Notify()
		s.finishCall(out)
		if out.err == nil && !c.cancelled && t != nil {
			t.taskSucceeded(c.task, answer)
		}
		l.reconcile(e)
	})
}

// perform blocks until the task is done or ctx ends. It runs without the lock. Only verifyTenant
// has an answer.
func (o *offboarding[K]) perform(ctx context.Context, key K, t task) (answer claims.Answer, err error) {
	switch t.kind {
	case readRecord:
		err = o.Store.Read(ctx, key)
	case saveRecord:
		err = o.Store.Save(ctx, key, t.revision, t.contents)
	case eraseRecord:
		err = o.Store.Erase(ctx, key, t.revision)
	case callDeparted:
		err = o.Departed(ctx, key, t.contents)
	case callDrain:
		ctx, cancel := context.WithDeadline(ctx, t.deadline)
		defer cancel()
		err = o.Drain(ctx, key)
	case verifyTenant:
		answer, err = t.verify(ctx)
	}
	return answer, err
}

// taskSucceeded notes the result of a task. Those on the record need nothing here, because the store
// gives their results to the ledger.
func (t *tenant) taskSucceeded(done task, answer claims.Answer) {
	switch done.kind {
	case verifyTenant:
		t.setVerdict(answer)
	case callDrain:
		t.drainEnded = true
	case callDeparted:
		t.departedAs = recordedDeparture(done.contents)
	}
}
