package lifecycle

import (
	"time"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/due"
)

// recoveryTime is how long a watch that is back gets to deliver what it has missed.
const recoveryTime = 10 * time.Second

// leave plans the way of a key that is merely deselected: its grace period, its drain, and then its
// departure.
func (p planner[K]) leave() plan {
	t := p.tenant
	if t.record.State == claims.Serving {
		next, mustWait := p.waitBeforeDrain()
		if mustWait {
			return next
		}
	}

	if p.Drain != nil && !p.hasNothingToDrain() {
		deadline := t.drainDeadline(p.DrainTimeout)
		switch {
		case !p.claim.CanRun():
			// A drain that is skipped also counts as one that did not finish.
			t.drainSkipped = true
			t.drainTimedOut = true
		case due.HasCome(deadline, p.now):
			t.drainTimedOut = true
		default:
			return p.drain(deadline)
		}
	}
	t.drainEnded = true
	return p.depart()
}

// waitBeforeDrain plans the time in which the key may turn out not to have left: a hold, a watch that
// is down, or the grace period. It reports false once that time is over.
func (p planner[K]) waitBeforeDrain() (next plan, mustWait bool) {
	if reason := p.holdReason(p.tenant, p.claim); reason != notHeld {
		return p.hold(reason), true
	}
	if p.claim.Behind {
		return p.waitForSource(), true
	}
	next = p.noChange()
	next.wakeAt = p.endOfGracePeriod()
	return next, !due.HasCome(next.wakeAt, p.now)
}

// hold plans to neither serve nor drain a key whose departure is held.
func (p planner[K]) hold(reason holdReason) plan {
	t := p.tenant
	next := plan{held: reason}
	recordSaysLost := t.isStored() && t.record.Lost
	if reason == heldLost && !recordSaysLost {
		// The record carries the hold to other replicas and processes, and takes the confirmation.
		// It gets no issuer, so that it cannot prove the deletion of a tenant that may be lost too.
		withoutIssuer := claims.Identity{ID: t.record.Identity.ID}
		next.task = p.saveTask(claims.Contents{Identity: withoutIssuer, Lost: true})
	}
	return next
}

// endOfGracePeriod returns when the drain may begin. That is later than GracePeriod says if some source
// may have yet to catch up.
func (p planner[K]) endOfGracePeriod() time.Time {
	t := p.tenant
	watchCaughtUpAt := t.recoveredAt.Add(min(p.GracePeriod, recoveryTime))
	end := due.Latest(t.leftAt.Add(p.GracePeriod), watchCaughtUpAt)
	switch {
	case t.record.Confirmed:
		return end
	case t.mayBeAheadOfSource():
		return due.Latest(end, p.catchUpDeadline())
	case !t.everDesired && p.boot == mayBeAccident:
		// The answers of slower sources may yet cause this departure to be held.
		return due.Latest(end, t.leftAt.Add(catchUpTime))
	}
	return end
}

// hasNothingToDrain reports whether the tenant was never served, or is no longer there. That includes
// a name that has passed to another tenant, which must not be served.
func (p planner[K]) hasNothingToDrain() bool {
	t := p.tenant
	hasNewTenant := p.claim.Evidence == claims.Absent && !t.record.Restored
	return t.wasNeverServed() || p.claim.Missing || t.rolledBack || hasNewTenant
}

// drain plans to record the drain, to start the key if it does not run, and then to call Drain.
func (p planner[K]) drain(deadline time.Time) plan {
	t := p.tenant
	isRecorded := t.record.State == claims.Draining
	next := p.noChange()
	switch {
	case !isRecorded || t.isMissingFromStore():
		contents := t.contents(claims.Draining)
		// Since is zero until the first attempt to write it, at which dispatchStep sets it.
		contents.Since = t.drainingSince
		if isRecorded {
			contents.Since = t.record.Since
		}
		next.task = p.saveTask(contents)
	case !t.fresh:
		next.task = task{kind: readRecord}
	default:
		next = plan{desired: true, identity: t.record.Identity}
		if p.keepsRunning() && p.entry.run.hasBeenTried() {
			next.task = task{kind: callDrain}
		}
	}
	next.draining = isRecorded
	next.wakeAt = deadline
	return next
}

// drainingSince returns when e's drain began, which may have been in an earlier process. It is zero
// unless the key is draining.
func (l *Lifecycle[K]) drainingSince(e *entry[K]) time.Time {
	t := l.offboarding.tenantOf(e.key)
	if t == nil || !e.published.Draining || t.record.State != claims.Draining {
		return time.Time{}
	}
	return t.record.Since
}
