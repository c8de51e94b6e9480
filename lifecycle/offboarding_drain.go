package lifecycle

import (
	"time"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/due"
)

// recoveryTime is how long a watch that is back gets to deliver what it has missed.
const recoveryTime = 10 * time.Second

// leave takes a key that is merely deselected through its grace period and its drain.
func (p planner[K]) leave() plan {
	t, r := p.t, p.t.record
	if r.State == claims.Serving {
		if next, waits := p.linger(); waits {
			return next
		}
	}

	since := t.drainingSince
	if r.State == claims.Draining {
		since = r.Since
	}
	deadline := t.drainDeadline(p.DrainTimeout)
	switch {
	case p.Drain == nil || p.hasNothingToDrain():
	case !p.claim.CanRun():
		t.timedOut, t.skipped = true, true
	case due.HasCome(deadline, p.now):
		t.timedOut = true
	default:
		return p.drain(since, deadline)
	}
	t.ended = true
	return p.depart()
}

// linger plans the time before a drain, in which the key may turn out not to have left.
func (p planner[K]) linger() (next plan, waits bool) {
	t := p.t
	switch reason := p.holdReason(t, p.claim); {
	case reason == heldLost && (!t.isStored() || !t.record.Lost):
		// The record carries the hold to other replicas and processes, and takes the
		// confirmation. It must not vouch for a holder that may be lost too.
		withoutIssuer := claims.Identity{ID: t.record.Identity.ID}
		return plan{held: reason, task: p.save(claims.Contents{Identity: withoutIssuer, Lost: true})}, true
	case reason != notHeld:
		return plan{held: reason}, true
	case p.claim.Behind:
		return p.doubt(), true
	}
	next = p.keep()
	next.wakeAt = due.Latest(t.leftAt.Add(p.GracePeriod), t.recoveredAt.Add(min(p.GracePeriod, recoveryTime)))
	switch {
	case t.record.Confirmed:
	case t.isNews():
		next.wakeAt = due.Latest(next.wakeAt, p.caughtUpAt())
	case !t.desired && p.outlook == mayBeAccident:
		next.wakeAt = due.Latest(next.wakeAt, t.leftAt.Add(catchUpTime)) // for the slower sources
	}
	return next, !due.HasCome(next.wakeAt, p.now)
}

// drainingSince also counts the time that earlier processes have spent on the drain.
func (l *Lifecycle[K]) drainingSince(e *entry[K]) time.Time {
	t := l.offboarding.tenant(e.key)
	if t == nil || !e.state.Draining || t.record.State != claims.Draining {
		return time.Time{}
	}
	return t.record.Since
}

// hasNothingToDrain is also true if the name has passed to a stranger, which must not be
// served.
func (p planner[K]) hasNothingToDrain() bool {
	hasPassedOn := p.claim.Evidence == claims.Absent && !p.t.record.Restored
	return p.t.wasNeverServed() || p.claim.Missing || p.t.rolledBack || hasPassedOn
}

// drain starts the key if need be. since is zero until the first attempt to record the drain.
func (p planner[K]) drain(since, deadline time.Time) plan {
	t, r := p.t, p.t.record
	next := p.keep()
	switch {
	case r.State != claims.Draining || !t.isStored() && !r.Volatile:
		contents := t.contents(claims.Draining)
		contents.Since = since
		next.task = p.save(contents)
	case !t.fresh:
		next.task = task{kind: read}
	default:
		next = plan{want: true, identity: r.Identity}
		if p.runsOn() && p.entry.run.hasBeenTried() {
			next.task = task{kind: drain}
		}
	}
	next.draining = r.State == claims.Draining
	next.wakeAt = deadline
	return next
}
