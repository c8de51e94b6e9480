package lifecycle

import (
	"errors"
	"time"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/due"
)

const (
	// catchUpTime is how long a source gets to catch up with a record that another
	// replica has written, or with another source.
	catchUpTime = time.Minute
	// rewriteEvery paces two replicas that disagree about a record, as during a rollout.
	rewriteEvery = 10 * time.Second
)

var (
	errSourceUnsure  = errors.New("no source desires the key, but one cannot tell yet; its departure waits for that")
	errAwaitsAnother = errors.New("the key starts once another replica has finished the departure of its last holder")
)

// A planner makes the plan of one key that has a record. Its claim is about the recorded tenant,
// which need not be the one that runs.
type planner[K comparable] struct {
	situation[K]
	*offboarding[K]
	tenant *tenant
}

// planOffboarding makes the plan of a key when a source offboards. It also brings what is known of the
// key's tenant up to date.
func (l *Lifecycle[K]) planOffboarding(s situation[K]) plan {
	o := l.offboarding
	e := s.entry
	takesSteps := l.takesSteps(s.claim)
	if e.isRunning() && e.run.isServing() {
		e.run.served = true
	}
	t := o.tenants[s.key]
	if t == nil && takesSteps && o.listed && e.isRunning() {
		// The key began to run while this replica was a standby, so its record has yet to be written.
		t = &tenant{record: claims.Record{Outdated: true}, everDesired: true}
		t.recordedHere = true
		l.setTenant(s.key, t)
	}
	if t == nil || !o.listed {
		return l.planUnrecorded(s)
	}

	p := planner[K]{situation: s, offboarding: o, tenant: t}
	if takesSteps {
		p.adoptIdentity()
	} else {
		t.dropAdoptedIdentity()
	}
	claimIsOfRecord := e.isDesired() && e.identity == t.record.Identity
	if !claimIsOfRecord {
		p.claim = l.source.Claim(s.key, t.record.Identity)
	}
	t.observe(p.claim, s.now)
	o.countBootRecord(t, p.claim)

	if !takesSteps {
		t.leaveStepsToAnother(p.claim)
		if !t.isStored() {
			l.setTenant(s.key, nil)
			return l.planRun(s)
		}
		return p.awaitRecordedTenant(p.limitForStandby(l.planRun(s)))
	}
	if p.isLostInARestore() {
		l.setTenant(s.key, nil)
		return l.planUnrecorded(s)
	}
	p.noteRun()
	next := p.awaitRecordedTenant(p.nextStep())
	if !next.desired {
		next.identity = t.record.Identity
	}
	return next
}

// planUnrecorded makes the plan of a key that has no record. If this replica takes the key's steps,
// the key does not start before it has one. A new record is Outdated until a second write has
// completed it.
func (l *Lifecycle[K]) planUnrecorded(s situation[K]) plan {
	next := l.planRun(s)
	if next.desired && l.takesSteps(s.claim) {
		next.blocked = true
		if l.offboarding.listed {
			next.task = task{kind: saveRecord, contents: claims.Contents{Identity: next.identity, NeverServed: true}}
		}
	}
	return next
}

// limitForStandby adjusts the plan of a replica that leaves the key's steps to another. It too must let
// no tenant inherit from the last, and must not take a held key for one that has left.
func (p planner[K]) limitForStandby(next plan) plan {
	t := p.tenant
	c := p.claim
	isGone := t.isProvenGone(c) && c.Evidence != claims.Present
	if !next.desired {
		isDeselectedHere := c.Desire == claims.Undesired && !c.Elsewhere
		if isDeselectedHere && t.record.State == claims.Serving && !isGone {
			next.held = p.holdReason(t, c)
		}
		return next
	}
	if p.keepsRunning() && !next.identity.Differs(p.entry.identity) {
		return next
	}

	// The plan would start a new run.
	switch {
	case isGone || t.record.State == claims.Departed:
		next.blocked = true
		next.waitErr = errAwaitsAnother
	case c.Desire == claims.Unknown && next.identity.Differs(t.record.Identity):
		// The recorded tenant may yet prove to be gone, so its successor must not start.
		return plan{why: stop{cause: CauseRestarted}}
	}
	return next
}

// awaitRecordedTenant delays a start while the source that knows the recorded tenant has yet to
// sync. Another source may desire the bare name, which can have a new tenant by now. The
// delay is limited, so that a source that never syncs does not keep the key down.
func (p planner[K]) awaitRecordedTenant(next plan) plan {
	if p.tenant.awaitedAt.IsZero() || !next.desired || p.keepsRunning() {
		return next
	}
	if until := p.tenant.awaitedAt.Add(catchUpTime); p.now.Before(until) {
		next.blocked = true
		next.wakeAt = due.Earliest(next.wakeAt, until)
	}
	return next
}

// adoptIdentity gives a record that names no tenant the identity of the one that runs, so that a proof
// about that one is not missed while the record is being written.
func (p planner[K]) adoptIdentity() {
	record := &p.tenant.record
	if record.Identity.ID != "" || record.State == claims.Departed {
		return
	}
	if p.entry.isRunning() && p.entry.identity.ID != "" {
		record.Identity = p.entry.identity
		record.Outdated = true
		p.tenant.adopted = true
	}
}

// isLostInARestore reports whether the record and its tenant have both vanished. The
// record may come back from a backup, and is dealt with then.
func (p planner[K]) isLostInARestore() bool {
	t := p.tenant
	bothVanished := p.claim.HasVanished() && t.isMissingFromStore()
	isDeparting := t.gone || t.drainEnded
	return bothVanished && !isDeparting && !p.claim.IsDesired()
}

// noteRun notes in the tenant that it has run here, and whether it has been served.
func (p planner[K]) noteRun() {
	e := p.entry
	t := p.tenant
	if !e.isRunning() || e.identity.Differs(t.record.Identity) {
		return
	}
	t.ran = true
	// Without stored records, nothing says that an earlier process has not served the tenant.
	mayHaveBeenServed := p.Volatile && e.inherited
	if e.run.served || mayHaveBeenServed {
		t.served = true
	}
}

// nextStep makes the plan of the replica that takes the key's steps.
func (p planner[K]) nextStep() plan {
	next, isPending := p.settleProof()
	switch {
	case isPending:
		return next
	case p.tenant.mustDepart():
		return p.depart()
	case p.claim.Desire == claims.Desired || isServedUntilGone(p.claim):
		return p.serve()
	case p.claim.Desire == claims.Unknown:
		return p.waitForSource()
	}
	return p.leave()
}

// blockStart returns the plan in which the key is desired if its claim says so, but does not start.
func (p planner[K]) blockStart() plan {
	return plan{desired: p.claim.Desire == claims.Desired, identity: p.claim.Identity, blocked: true}
}

// catchUpDeadline returns when the source has had time enough to catch up with the record. While the
// source reports a problem, each call starts that time over.
func (p planner[K]) catchUpDeadline() time.Time {
	if p.claim.Stale {
		p.tenant.foundAt = p.now
	}
	return p.tenant.foundAt.Add(catchUpTime)
}

// saveTask returns the task that writes contents, unless the record has changed since this plan.
func (p planner[K]) saveTask(contents claims.Contents) task {
	return task{kind: saveRecord, revision: p.tenant.record.Revision, contents: contents}
}

// verifyTask returns the task that asks the source's server whether the tenant still exists.
func (p planner[K]) verifyTask() task { return task{kind: verifyTenant, verify: p.claim.Verify} }

// serve plans to run the key, and to keep its record up to date.
func (p planner[K]) serve() plan {
	t := p.tenant
	record := t.record
	contents := p.servingContents()

	// A tenant that the record does not name for certain waits for the write, which fails if the
	// record is not what this replica takes it for.
	isIncomplete := record.Outdated && t.recordedHere
	next := plan{
		desired:  true,
		identity: contents.Identity,
		blocked:  record.Restored || record.Identity.Differs(contents.Identity) || isIncomplete,
	}

	// A record that is written anew can later prove a deletion. So after a loss or a restore, the
	// server must first say that the tenant is still there.
	mustVerify := t.suspect && p.claim.Evidence == claims.Present && p.claim.Verify != nil
	if mustVerify && t.verdict != alive {
		if t.verdict == unverified {
			next.task = p.verifyTask()
		}
		return next
	}

	needsWrite := contents != record.Contents || record.Outdated || record.Restored || record.Confirmed
	if !needsWrite {
		return next
	}
	if t.overwritten && p.entry.isRunning() {
		if rewriteAt := p.entry.steps.savedAt.Add(rewriteEvery); p.now.Before(rewriteAt) {
			next.wakeAt = rewriteAt
			return next
		}
	}
	next.task = p.saveTask(contents)
	return next
}

// servingContents returns what the record of a desired key should say.
func (p planner[K]) servingContents() claims.Contents {
	t := p.tenant
	contents := t.contents(claims.Serving)
	contents.Identity = p.claim.Holder(contents.Identity)
	contents.Seen = t.sightingOf(contents.Identity, p.claim)
	contents.Unserved = unservedParts(p.entry, t)

	// A complete record counts as served until its key fails, which spares most keys a write.
	saysNeverServed := t.record.NeverServed && !t.record.Outdated
	hasFailed := p.entry.isRunning() && p.entry.run.has((*unit[K]).isInTrouble)
	if t.wasNeverServed() {
		contents.NeverServed = saysNeverServed || hasFailed
	}
	if contents.NeverServed && !p.Volatile {
		wasThereBefore := p.entry != nil && p.entry.inherited && p.predatesRecords(t)
		contents.Predates = t.record.Predates || wasThereBefore
	}
	return contents
}

// waitForSource plans no change to the run, while a source cannot tell whether it desires the key.
func (p planner[K]) waitForSource() plan {
	record := p.tenant.record
	next := p.noChange()
	if next.desired {
		next.draining = record.State == claims.Draining
		next.waitErr = errSourceUnsure
	}
	// The command that confirms all departures also reaches keys that are not held. Writing the
	// record takes the confirmation off, so that it cannot release a later hold. A restored record is
	// left alone, because it would no longer show the restore.
	hasStrayConfirmation := record.Confirmed && record.State == claims.Serving && p.claim.Desire == claims.Unknown
	if hasStrayConfirmation && !record.Restored {
		// A confirmation that was given before the boot must last until the source has synced.
		next.wakeAt = p.tenant.foundAt.Add(catchUpTime)
		if due.HasCome(next.wakeAt, p.now) {
			next.task = p.saveTask(record.Contents)
		}
	}
	return next
}

// depart plans to stop the key, call Departed and erase the record.
func (p planner[K]) depart() plan {
	t := p.tenant
	if t.record.State == claims.Departed && !t.fresh {
		// The watch may be showing a record that another replica has long finished with.
		next := p.waitForServer()
		next.task = task{kind: readRecord}
		return next
	}
	awaitsSync := p.claim.Desire == claims.Unknown && p.claim.Evidence == claims.Awaited
	if awaitsSync && !t.drainEnded && !t.ran {
		// A source that has yet to sync may know more about what became of the tenant.
		return plan{}
	}

	reason := p.departureReason()
	next := p.blockStart()
	next.departing = true
	next.why = p.whyRunStops(reason)
	next.task = p.departureTask(reason)
	return next
}

// departureReason returns what became of the tenant. It is worked out for each plan, because a tenant
// may be deleted or replaced while it departs.
func (p planner[K]) departureReason() Departure {
	t := p.tenant
	switch {
	case !t.gone:
		return Deselected
	case t.record.Replaced && !t.everDesired:
		// An earlier process saw the successor, and this one has not.
		return Replaced
	}
	return departureOfGone(p.claim, t.record.Identity)
}

// departureTask returns the next of a departure's steps, or no task while the run is still stopping.
func (p planner[K]) departureTask(reason Departure) task {
	t := p.tenant
	contents := p.departedContents(reason)
	if contents != t.record.Contents || t.isMissingFromStore() {
		return p.saveTask(contents)
	}
	if p.entry != nil && p.entry.run.hasScopes() {
		return task{}
	}
	// Departed is called again if the tenant has been proven gone since its last call.
	isNewlyGone := reason.isGone() && !t.departedAs.isGone()
	needsCall := t.departedAs == 0 || isNewlyGone
	if needsCall && p.Departed != nil {
		return task{kind: callDeparted, contents: contents}
	}
	return task{kind: eraseRecord, revision: t.record.Revision}
}

// whyRunStops returns what the cleanups of a departing key learn. A proof is passed on only to a run
// of the very tenant that it is about.
func (p planner[K]) whyRunStops(reason Departure) stop {
	if !p.entry.isRunning() {
		return reason.stop()
	}
	recordedID := p.tenant.record.Identity.ID
	runsRecordedTenant := recordedID != "" && recordedID == p.entry.identity.ID
	switch {
	case reason.isGone() && runsRecordedTenant:
		return reason.stop()
	case p.claim.Desire == claims.Desired:
		return stop{cause: CauseRestarted}
	}
	return Deselected.stop()
}

// departedContents returns what the record of a tenant that departs for reason should say.
func (p planner[K]) departedContents(reason Departure) claims.Contents {
	t := p.tenant
	contents := t.contents(claims.Departed)
	contents.Gone = reason.isGone()
	contents.Replaced = reason == Replaced
	contents.DrainTimedOut = t.drainTimedOut || t.record.DrainTimedOut
	contents.DrainSkipped = t.drainSkipped || t.record.DrainSkipped
	return contents
}

// recordedDeparture returns the reason that departedContents has put in contents.
func recordedDeparture(contents claims.Contents) Departure {
	switch {
	case contents.Replaced:
		return Replaced
	case contents.Gone:
		return Deleted
	}
	return Deselected
}
