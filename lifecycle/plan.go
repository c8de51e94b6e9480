package lifecycle

import (
	"time"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/due"
)

// A plan is what should happen to one key now. It follows from the source's claim, the key's record
// and the time, and is made afresh after each change to any of them. The zero plan stops the key.
type plan struct {
	desired  bool
	identity claims.Identity // of the tenant that should run, or that departs
	retained bool            // the key is desired only because of TrackOnly
	// why ends the run if it has begun. A key that is still desired then gets a new one.
	why stop

	// The rest is set only with offboarding.
	blocked   bool       // the key must not start yet, even if it is desired
	draining  bool       // the key is deselected, and its drain has begun
	departing bool       // the key stops, Departed is called and the record is erased
	task      task       // the next departure step
	held      holdReason // why the departure is held, if it is
	waitErr   error      // what the key waits for, to show in its status
	wakeAt    time.Time  // when to make the next plan, if nothing changes sooner
}

// A situation is what a plan is made from, apart from the key's record.
type situation[K comparable] struct {
	key   K
	entry *entry[K]    // may be nil
	claim claims.Claim // about the entry's tenant, if the entry is desired
	// mayStay says that the entry is desired, and that nothing in the claim forces its run to end.
	mayStay bool
	now     time.Time
}

// keepsRunning reports whether the key has a run that its claim lets go on.
func (s situation[K]) keepsRunning() bool { return s.mayStay && s.entry.isRunning() }

// noChange returns the plan that neither starts nor stops the key, unless its claim forces a stop.
func (s situation[K]) noChange() plan {
	if !s.mayStay {
		return plan{}
	}
	return plan{desired: true, identity: s.entry.identity, blocked: s.entry.steps.blocksRun()}
}

// replan brings key's entry in line with the source's claim, and advances it. It makes an entry if
// the key needs one. It is called only while a Lifecycle with a source is running.
func (l *Lifecycle[K]) replan(key K) {
	e := l.entries[key]
	s := situation[K]{key: key, entry: e, now: time.Now()}
	var forced stop
	if e.isDesired() {
		s.claim = l.source.Claim(key, e.identity)
		forced = e.forcedStop(s.claim)
		s.mayStay = forced.cause == 0
	} else {
		s.claim = l.source.Claim(key, claims.Identity{})
	}

	var p plan
	if l.offboarding != nil {
		p = l.planOffboarding(s)
	} else {
		p = l.planRun(s)
	}
	if forced.cause != 0 {
		p.why = forced
	}
	if due.HasCome(p.wakeAt, s.now) {
		p.wakeAt = time.Time{}
	}

	needsEntry := p.desired || p.hasSteps()
	if e == nil && needsEntry {
		e = l.ensureEntry(key)
	}
	if e != nil {
		l.applyPlan(e, p)
		e.stepsElsewhere = s.claim.Elsewhere
		e.terminating = s.claim.Evidence == claims.Terminating
	}
	isElsewhere := !p.desired && l.runsElsewhere(key, s.claim)
	if isElsewhere != l.elsewhere[key] {
		l.updatePlacement(key, isElsewhere)
	}
	if e == nil {
		return
	}
	if l.offboarding != nil && s.claim.Desire == claims.Desired {
		e.run.releaseWaiters()
	}
	l.advance(e)
}

// runsElsewhere reports whether another replica runs key. A key that has a record may be draining
// there, and so counts even if no source desires it.
func (l *Lifecycle[K]) runsElsewhere(key K, c claims.Claim) bool {
	if c.Desire == claims.HeldElsewhere {
		return true
	}
	return c.Elsewhere && l.offboarding.tenantOf(key) != nil
}

// forcedStop returns why the run of a desired key must end, whatever the options and its record say.
// It returns zero if the claim leaves that open.
func (e *entry[K]) forcedStop(c claims.Claim) stop {
	hasMovedAway := c.Elsewhere && !e.stepsElsewhere
	switch {
	case c.Evidence == claims.Gone:
		return departureOfGone(c, e.identity).stop()
	case c.Desire == claims.Desired:
		return stop{}
	case c.Desire == claims.HeldElsewhere || hasMovedAway:
		return HandedOver.stop()
	case c.CanRun():
		return stop{}
	}
	// The key is nested, and its outer key has closed.
	if c.Desire == claims.Unknown {
		return stop{cause: CauseRestarted}
	}
	return Deselected.stop()
}

// departureOfGone returns the Departure of a tenant that is proven to be gone.
func departureOfGone(c claims.Claim, gone claims.Identity) Departure {
	if c.IsDesired() && c.Identity.Differs(gone) {
		return Replaced
	}
	return Deleted
}

// planRun plans from the claim alone whether the key runs. It plans no departure step.
func (l *Lifecycle[K]) planRun(s situation[K]) plan {
	c := s.claim
	switch {
	case c.Desire == claims.Desired && s.mayStay:
		return plan{desired: true, identity: c.Holder(s.entry.identity)}
	case c.Desire == claims.Desired:
		return plan{desired: true, identity: c.Identity}
	case !s.mayStay:
		return plan{}
	case c.Stays || isServedUntilGone(c):
		return s.noChange()
	case l.offboarding != nil && !l.takesSteps(c):
		// The replica that takes the key's departure steps will drain it.
		return plan{why: HandedOver.stop()}
	case l.opts.Removal == TrackOnly && l.offboarding == nil && mayReturn(c):
		p := s.noChange()
		p.retained = true
		return p
	}
	return plan{}
}

// isServedUntilGone reports whether the tenant is being deleted, and runs on until it is gone. Its
// cleanups must run as those of a deletion, even if it loses its label meanwhile.
func isServedUntilGone(c claims.Claim) bool {
	return c.Evidence == claims.Terminating && !c.Final && c.CanRun()
}

// mayReturn reports whether the source still follows the tenant of an undesired key. If it does not,
// nothing would ever end a run that TrackOnly retained.
func mayReturn(c claims.Claim) bool {
	return !c.Final && !c.HasVanished() && !c.Missing
}

// applyPlan makes p the entry's desired state. The caller must advance e.
func (l *Lifecycle[K]) applyPlan(e *entry[K], p plan) {
	hasReason := p.why.cause != 0
	becomesUndesired := e.desired && !p.desired
	switch {
	case becomesUndesired && hasReason:
		l.markUndesired(e, p.why)
	case becomesUndesired:
		l.markUndesired(e, Deselected.stop())
	case e.isRunning() && hasReason:
		e.run.end(p.why)
	case e.isRunning() && p.identity.Differs(e.identity):
		e.run.end(stop{cause: CauseRestarted})
	}

	if p.desired {
		l.markDesired(e)
		e.identity = p.identity
	} else if p.hasSteps() && !e.run.hasScopes() {
		// Only departure steps are left, so the entry now stands for the tenant that they are about.
		e.identity = p.identity
	}
	e.setRetained(p.retained)
	if l.offboarding != nil {
		l.setStepsPlan(e, p)
	}
}
