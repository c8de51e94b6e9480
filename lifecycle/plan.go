package lifecycle

import (
	"time"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/due"
)

// A plan is what should happen to one key now. It follows from the source's claim, the
// key's record and the time, and is made afresh after each change to any of them.
type plan struct {
	want     bool
	identity claims.Identity
	retained bool
	// why ends the run if it has begun. A key that is still desired then gets a new one.
	why stop

	// The rest is set only with offboarding.
	blocked   bool // the key is desired, but must not start yet
	draining  bool
	departing bool
	task      task
	held      holdReason
	doubt     error
	wakeAt    time.Time
}

// A situation is what a plan is made from, apart from the key's record.
type situation[K comparable] struct {
	key   K
	entry *entry[K]    // may be nil
	claim claims.Claim // about the holder that is desired, if there is one
	// stays says that the key is desired, and that nothing in the claim ends its run.
	stays bool
	now   time.Time
}

// runsOn reports whether the key has a run that its claim lets go on.
func (s situation[K]) runsOn() bool { return s.stays && s.entry.isRunning() }

// follow brings key's entry in line with the source's claim, and advances it.
func (l *Lifecycle[K]) follow(key K) {
	e := l.entries[key]
	s := situation[K]{key: key, entry: e, now: time.Now()}
	var interrupted stop
	if e != nil && e.desired {
		s.claim = l.source.Claim(key, e.identity)
		interrupted = e.interruption(s.claim)
		s.stays = interrupted.cause == 0
	} else {
		s.claim = l.source.Claim(key, claims.Identity{})
	}

	var p plan
	if l.offboarding != nil {
		p = l.planOffboarding(s)
	} else {
		p = l.planRun(s)
	}
	if interrupted.cause != 0 {
		p.why = interrupted
	}
	if due.HasCome(p.wakeAt, s.now) {
		p.wakeAt = time.Time{}
	}

	if e == nil && (p.want || p.hasSteps()) {
		e = l.ensureEntry(key)
	}
	if e != nil {
		l.adopt(e, p)
		e.follower = s.claim.Elsewhere
		e.terminating = s.claim.Evidence == claims.Terminating
	}
	// A key that another replica drains still runs there.
	drainsElsewhere := s.claim.Elsewhere && l.offboarding.tenant(key) != nil
	if elsewhere := !p.want && (s.claim.Desire == claims.HeldElsewhere || drainsElsewhere); elsewhere != l.elsewhere[key] {
		l.noteDesire(key, elsewhere)
	}
	if e != nil {
		if l.offboarding != nil && s.claim.Desire == claims.Desired {
			e.run.goOn()
		}
		l.advance(e)
	}
}

// interruption returns why a desired key must stop whatever else is true of it.
func (e *entry[K]) interruption(c claims.Claim) stop {
	switch {
	case c.Evidence == claims.Gone:
		return goneAs(c, e.identity).stop()
	case c.Desire == claims.Desired:
		return stop{}
	case c.Desire == claims.HeldElsewhere, c.Elsewhere && !e.follower:
		return HandedOver.stop()
	case c.CanRun():
		return stop{}
	case c.Desire == claims.Unknown:
		return stop{cause: CauseRestarted}
	}
	return Deselected.stop()
}

// goneAs returns the Departure of a holder that is proven to be gone.
func goneAs(c claims.Claim, holder claims.Identity) Departure {
	if c.IsDesired() && c.Identity.Differs(holder) {
		return Replaced
	}
	return Deleted
}

// planRun makes the plan of a replica that takes no departure steps for the key.
func (l *Lifecycle[K]) planRun(s situation[K]) plan {
	c := s.claim
	switch {
	case c.Desire == claims.Desired && s.stays:
		return plan{want: true, identity: c.Holder(s.entry.identity)}
	case c.Desire == claims.Desired:
		return plan{want: true, identity: c.Identity}
	case !s.stays:
		return plan{}
	case c.Stays, isServedUntilGone(c):
		return s.keep()
	case l.offboarding != nil && !l.takesSteps(c):
		return plan{why: HandedOver.stop()}
	case l.opts.Removal == TrackOnly && l.offboarding == nil && mayReturn(c):
		p := s.keep()
		p.retained = true
		return p
	}
	return plan{}
}

// isServedUntilGone is true of a tenant that is being deleted. Its cleanups must run as
// those of a deletion, even if it loses its label meanwhile.
func isServedUntilGone(c claims.Claim) bool {
	return c.Evidence == claims.Terminating && !c.Final && c.CanRun()
}

// mayReturn reports whether the source still follows an undesired key's holder.
func mayReturn(c claims.Claim) bool {
	return !c.Final && !c.HasVanished() && !c.Missing
}

// keep plans no change to the run: it neither starts nor stops the key.
func (s situation[K]) keep() plan {
	if !s.stays {
		return plan{}
	}
	e := s.entry
	return plan{want: true, identity: e.identity, blocked: e.steps.blocksRun()}
}

// adopt makes p the entry's desired state.
func (l *Lifecycle[K]) adopt(e *entry[K], p plan) {
	switch {
	case e.desired && !p.want && p.why.cause == 0:
		l.unwant(e, Deselected.stop())
	case e.desired && !p.want:
		l.unwant(e, p.why)
	case !e.isRunning():
	case p.why.cause != 0:
		e.run.end(p.why)
	case p.identity.Differs(e.identity):
		e.run.end(stop{cause: CauseRestarted})
	}
	if p.want {
		l.want(e)
	}
	if p.want || p.hasSteps() && !e.run.has((*unit[K]).live) {
		e.identity = p.identity
	}
	e.retain(p.retained)
	if l.offboarding != nil {
		l.adoptSteps(e, p)
	}
}
