package lifecycle

import (
	"cmp"
	"errors"
	"time"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/due"
)

const (
	// catchUpTime is how long a source gets to catch up with a record that another
	// replica has written.
	catchUpTime = time.Minute
	// verifyEvery is the time between questions to a server whose watch lags.
	verifyEvery = 10 * time.Second
	// rewriteEvery paces two replicas that disagree about a record, as during a rollout.
	rewriteEvery = 10 * time.Second
)

var (
	errInDoubt       = errors.New("no source desires the key, but one cannot tell yet; its departure waits for that")
	errAwaitsAnother = errors.New("the key starts once another replica has finished the departure of its last holder")
)

// A planner makes the plan of one key that has a record, on the replica that takes its
// steps. Its claim is about the recorded holder, which need not be the one that runs.
type planner[K comparable] struct {
	situation[K]
	*offboarding[K]
	t *tenant
}

func (l *Lifecycle[K]) planOffboarding(s situation[K]) plan {
	o, takesSteps := l.offboarding, l.takesSteps(s.claim)
	if s.entry.isRunning() && s.entry.run.isServing() {
		s.entry.run.served = true
	}
	t := o.tenants[s.key]
	if t == nil && takesSteps && o.listed && s.entry.isRunning() {
		// The key began to run while this replica was a standby.
		t = &tenant{record: claims.Record{Outdated: true}, desired: true, work: work{recordedHere: true}}
		l.setTenant(s.key, t)
	}
	if t == nil || !o.listed {
		return l.planUnrecorded(s)
	}

	p := planner[K]{s, o, t}
	if takesSteps {
		p.adoptIdentity()
	} else {
		t.dropAdoptedIdentity()
	}
	if e := s.entry; e == nil || !e.desired || e.identity != t.record.Identity {
		p.claim = l.source.Claim(s.key, t.record.Identity)
	}
	t.observe(p.claim, s.now)
	o.count(t, p.claim)
	if !takesSteps {
		t.standBy(p.claim)
		if !t.isStored() {
			l.setTenant(s.key, nil)
			return l.planRun(s)
		}
		return p.awaitHolder(p.standBy(l.planRun(s)))
	}
	if p.isLostInARestore() {
		l.setTenant(s.key, nil)
		return l.planUnrecorded(s)
	}
	if e := s.entry; e.isRunning() && !e.identity.Differs(t.record.Identity) {
		t.ran = true
		t.served = t.served || e.run.served || o.Volatile && e.inherited
	}
	next := p.awaitHolder(p.plan())
	if !next.want {
		next.identity = t.record.Identity
	}
	return next
}

// planUnrecorded records a key before it first starts. A new record is Outdated until a
// second write has completed it.
func (l *Lifecycle[K]) planUnrecorded(s situation[K]) plan {
	p := l.planRun(s)
	if p.want && l.takesSteps(s.claim) {
		p.blocked = true
		if l.offboarding.listed {
			p.task = task{kind: save, contents: claims.Contents{Identity: p.identity, NeverServed: true}}
		}
	}
	return p
}

// standBy limits the plan of a replica that leaves the key's steps to another. It too must
// let no holder inherit from the last, nor take a held key for one that has left.
func (p planner[K]) standBy(next plan) plan {
	t, c := p.t, p.claim
	isGone := t.isProvenGone(c) && c.Evidence != claims.Present
	switch {
	case !next.want && c.Desire == claims.Undesired && !c.Elsewhere && t.record.State == claims.Serving && !isGone:
		next.held = p.holdReason(t, c)
	case !next.want, p.runsOn() && !next.identity.Differs(p.entry.identity):
	case isGone || t.record.State == claims.Departed:
		next.blocked, next.doubt = true, errAwaitsAnother
	case c.Desire == claims.Unknown && next.identity.Differs(t.record.Identity):
		return plan{why: stop{cause: CauseRestarted}} // the recorded holder may yet prove to be gone
	}
	return next
}

// awaitHolder delays a start while the source that knows the recorded holder has yet to
// sync. Another source may desire the bare name, which can have a new holder by now. The
// delay is limited, so that a source that never syncs does not keep the key down.
func (p planner[K]) awaitHolder(next plan) plan {
	if p.t.awaitedAt.IsZero() || !next.want || p.runsOn() {
		return next
	}
	if until := p.t.awaitedAt.Add(catchUpTime); p.now.Before(until) {
		next.blocked = true
		next.wakeAt = due.Earliest(next.wakeAt, until)
	}
	return next
}

// adoptIdentity gives a record that names no holder the one that runs, so that a proof
// about that one is not missed while the record is being written.
func (p planner[K]) adoptIdentity() {
	r := &p.t.record
	if r.Identity.ID == "" && r.State != claims.Departed && p.entry.isRunning() && p.entry.identity.ID != "" {
		r.Identity = p.entry.identity
		r.Outdated = true
		p.t.adopted = true
	}
}

// isLostInARestore reports whether the record and its tenant have both vanished. The
// record may come back from a backup, and is dealt with then.
func (p planner[K]) isLostInARestore() bool {
	t, c := p.t, p.claim
	return c.HasVanished() && !t.isStored() && !t.record.Volatile && !t.gone && !t.ended && !c.IsDesired()
}

func (p planner[K]) plan() plan {
	if next, undecided := p.settleProof(); undecided {
		return next
	}
	switch t, c := p.t, p.claim; {
	case t.gone || t.ended || t.record.State == claims.Departed:
		return p.depart()
	case c.Desire == claims.Desired || isServedUntilGone(c):
		return p.serve()
	case c.Desire == claims.Unknown:
		return p.doubt()
	}
	return p.leave()
}

// settleProof deals with evidence that needs a second look before anything follows from it.
func (p planner[K]) settleProof() (next plan, undecided bool) {
	t, c := p.t, p.claim
	isBack := t.gone && c.Evidence == claims.Present
	// A dispute can wait for the watches to agree while one of them keeps the holder served.
	isDisputed := c.Disputed && c.Identity.ID != t.record.Identity.ID && t.verdict != alive
	isAbsent := !t.gone && t.absenceIsProof() && (c.Evidence == claims.Absent || isDisputed)
	// Another replica may have recorded a restored cluster that this watch has yet to notice.
	mayBeNewer := !t.gone && c.Evidence == claims.OtherCluster && t.isUnheardOf() && t.verdict != dead
	next = p.pause()
	switch {
	case !isBack && !isAbsent && !mayBeNewer:
		return plan{}, false
	case c.Verify != nil && t.verdict == unverified:
		next.task = task{kind: verify, verify: c.Verify}
	case isBack:
		t.gone = t.verdict == dead
		return plan{}, false
	case t.verdict == alive: // the watch lags behind the record
		next.wakeAt = t.verdictAt.Add(verifyEvery)
		if due.HasCome(next.wakeAt, p.now) {
			next.task = task{kind: verify, verify: c.Verify}
		}
	case t.verdict == unverified && t.isUnheardOf():
		// A source that cannot be asked may be behind the record, or ahead of it.
		next.wakeAt = p.caughtUpAt()
		return next, !due.HasCome(next.wakeAt, p.now)
	default:
		// The write is the last part of the proof. It fails if the record has been restored.
		next.task = p.save(p.departedContents(goneAs(c, t.record.Identity)))
	}
	return next, true
}

// pause lets a run go on while a proof is being settled, so that its cleanups learn the
// outcome. If that fails, they run without the proof.
func (p planner[K]) pause() plan {
	if p.runsOn() && !p.entry.steps.isInTrouble() {
		next := p.keep()
		next.draining = p.entry.draining.Load()
		return next
	}
	next := p.block()
	if p.entry.isRunning() && p.claim.Desire == claims.Desired {
		next.identity = cmp.Or(p.claim.Identity, p.entry.identity)
	}
	return next
}

// block wants a key that is desired, but does not let it start.
func (p planner[K]) block() plan {
	return plan{want: p.claim.Desire == claims.Desired, identity: p.claim.Identity, blocked: true}
}

// caughtUpAt returns when the source has had time enough to catch up with the record.
// Time in which it reports trouble does not count.
func (p planner[K]) caughtUpAt() time.Time {
	if p.claim.Stale {
		p.t.foundAt = p.now
	}
	return p.t.foundAt.Add(catchUpTime)
}

func (p planner[K]) save(contents claims.Contents) task {
	return task{kind: save, revision: p.t.record.Revision, contents: contents}
}

func (p planner[K]) serve() plan {
	t, r := p.t, p.t.record
	contents := t.contents(claims.Serving)
	contents.Identity = p.claim.Holder(contents.Identity)
	contents.Seen = t.sightingOf(contents.Identity, p.claim)
	contents.Unserved = unserved(p.entry, t)
	hasFailed := p.entry.isRunning() && p.entry.run.has((*unit[K]).isInTrouble)
	// A complete record counts as served until its key fails, which spares most keys a write.
	contents.NeverServed = t.wasNeverServed() && (r.NeverServed && !r.Outdated || hasFailed)
	isInherited := p.entry != nil && p.entry.inherited
	contents.Predates = contents.NeverServed && !p.Volatile && (r.Predates || isInherited && p.predatesRecords(t))

	// A holder that the record does not name waits for the write, which fails if the
	// record is not what this replica takes it for.
	next := plan{want: true, identity: contents.Identity}
	next.blocked = r.Restored || r.Identity.Differs(contents.Identity) || r.Outdated && t.recordedHere

	// The new record would vouch for the holder, so that must still be there.
	mustVerify := t.suspected && p.claim.Evidence == claims.Present && p.claim.Verify != nil
	switch {
	case mustVerify && t.verdict == unverified:
		next.task = task{kind: verify, verify: p.claim.Verify}
	case mustVerify && t.verdict == dead:
	case contents == r.Contents && !r.Outdated && !r.Restored && !r.Confirmed:
	case t.overwritten && p.entry.isRunning() && p.now.Before(p.entry.steps.savedAt.Add(rewriteEvery)):
		next.wakeAt = p.entry.steps.savedAt.Add(rewriteEvery)
	default:
		next.task = p.save(contents)
	}
	return next
}

// doubt changes nothing while a source cannot tell whether it desires the key.
func (p planner[K]) doubt() plan {
	r := p.t.record
	next := p.keep()
	if next.want {
		next.draining = r.State == claims.Draining
		next.doubt = errInDoubt
	}
	// A confirmation of all departures also reaches keys that are not held, and must not
	// release them later. A restored record would cease to be one if it were written.
	if r.Confirmed && r.State == claims.Serving && !r.Restored && p.claim.Desire == claims.Unknown {
		next.wakeAt = p.t.foundAt.Add(catchUpTime) // one that was given before the boot needs the sync
		if due.HasCome(next.wakeAt, p.now) {
			next.task = p.save(r.Contents)
		}
	}
	return next
}

// depart stops the key, calls Departed and erases the record. The reason is worked out
// afresh each time, because a tenant may be deleted or replaced meanwhile.
func (p planner[K]) depart() plan {
	t, r, c := p.t, p.t.record, p.claim
	reason := Deselected
	if t.gone {
		reason = goneAs(c, r.Identity)
	}
	if r.Replaced && t.gone && !t.desired { // an earlier process saw the successor
		reason = Replaced
	}
	if r.State == claims.Departed && !t.fresh {
		// The record may be one that its last holder has long finished with.
		next := p.pause()
		next.task = task{kind: read}
		return next
	}
	if !t.ended && !t.ran && c.Desire == claims.Unknown && c.Evidence == claims.Awaited {
		return plan{} // a source that has yet to sync may know better
	}

	next := p.block()
	next.departing = true
	next.why = p.whyItStops(reason)
	contents := p.departedContents(reason)
	switch {
	case contents != r.Contents || !t.isStored() && !r.Volatile:
		next.task = p.save(contents)
	case p.entry != nil && p.entry.run.has((*unit[K]).live):
	case p.Departed != nil && (t.told == 0 || reason.isGone() && !t.told.isGone()):
		next.task = task{kind: depart, contents: contents}
	default:
		next.task = task{kind: erase, revision: r.Revision}
	}
	return next
}

// whyItStops passes a proof on only to a run of the very holder that it is about.
func (p planner[K]) whyItStops(reason Departure) stop {
	recorded := p.t.record.Identity.ID
	switch {
	case !p.entry.isRunning(), reason.isGone() && recorded != "" && recorded == p.entry.identity.ID:
		return reason.stop()
	case p.claim.Desire == claims.Desired:
		return stop{cause: CauseRestarted}
	}
	return Deselected.stop()
}

func (p planner[K]) departedContents(reason Departure) claims.Contents {
	t, contents := p.t, p.t.contents(claims.Departed)
	contents.Gone = reason.isGone()
	contents.Replaced = reason == Replaced
	contents.DrainTimedOut = t.timedOut || t.record.DrainTimedOut
	contents.DrainSkipped = t.skipped || t.record.DrainSkipped
	return contents
}

// departureOf is the inverse of departedContents.
func departureOf(contents claims.Contents) Departure {
	switch {
	case contents.Replaced:
		return Replaced
	case contents.Gone:
		return Deleted
	}
	return Deselected
}
