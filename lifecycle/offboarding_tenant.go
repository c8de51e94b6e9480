package lifecycle

import (
	"time"

	"github.com/tenure/tenure/internal/claims"
)

// A tenant is a key's record, and what this replica has learned since about the tenant that it names.
// Every replica has one for each record, so that none misses a proof that comes while the key is
// another's.
type tenant struct {
	record claims.Record

	// These are about the record.
	foundAt     time.Time // when it was found, or the source last reported a problem during a wait for it
	lostAt      time.Time // when it vanished without a delete event
	atBoot      bool      // it is older than anything that the source has said
	counted     bool      // holds has counted it among those that were found at boot
	suspect     bool      // it has just been lost or restored
	adopted     bool      // its Identity is that of the run, and has yet to be written
	overwritten bool      // its last change was not this replica's

	// These follow from the source's claims.
	everDesired  bool      // the key has been desired since the record was found
	seenBySource bool      // the source has had this very tenant
	gone         bool      // the tenant is proven to be gone
	rolledBack   bool      // the tenant has vanished in a restore of etcd
	wasUndesired bool      // at the last claim
	wasBehind    bool      // at the last claim
	leftAt       time.Time // since when the key is known to be undesired
	recoveredAt  time.Time // when its claim ceased to be Behind
	awaitedAt    time.Time // since when the key is desired, while the source that knows its tenant has not synced

	stepsState
}

// stepsState is what only the replica that takes a key's steps knows about its tenant. The next
// replica starts without it, and goes by the record.
type stepsState struct {
	fresh        bool // this replica has read or written the record, so it does not rely on a watch that may lag
	ran          bool // the key has run here
	served       bool // the tenant has been served here
	recordedHere bool // this replica made the record, so the key has run nowhere else

	// The verdict holds for as long as the claim's evidence and dispute stay as they are here.
	evidence  claims.Evidence
	disputed  bool
	verdict   verdict
	verdictAt time.Time

	drainingSince time.Time // zero unless this replica began the drain
	drainCalledAt time.Time // when it first called Drain
	drainEnded    bool      // the drain is over or not needed, so the key departs even if it is desired again
	drainTimedOut bool
	drainSkipped  bool
	departedAs    Departure // the reason for which Departed has succeeded, or zero
}

// A verdict is the server's answer to whether a tenant still exists.
type verdict uint8

const (
	unverified verdict = iota
	alive
	dead
)

// withRecord returns the tenant that a key has once its record is as given. That is t, changed in
// place, unless the record is of a new tenant, or of one that another replica has seen return.
// t, record and the result may each be nil.
func (t *tenant) withRecord(record *claims.Record, origin claims.Origin, atBoot bool) *tenant {
	if record == nil {
		return t.withoutRecord(origin)
	}
	next := *record
	if next.Restored {
		// A copy from a backup says which tenant there once was, but not what has become of it.
		next.Contents = claims.Contents{
			Identity:    next.Identity,
			NeverServed: next.NeverServed,
			Predates:    next.Predates,
			Unserved:    next.Unserved,
		}
	}
	writtenHere := origin == claims.Written
	switch {
	case t == nil:
		t = &tenant{foundAt: time.Now(), atBoot: atBoot, everDesired: writtenHere}
		t.recordedHere = writtenHere
	case t.record.Identity.Differs(next.Identity):
		previous := t
		t = &tenant{foundAt: time.Now(), everDesired: writtenHere}
		if writtenHere {
			t.ran = previous.ran
			t.served = previous.served
		}
	case !writtenHere && t.record.State != claims.Serving && next.State == claims.Serving:
		// Another replica has seen the tenant return, and this one's source may have yet to.
		t = &tenant{foundAt: time.Now(), gone: t.gone}
	case t.record.State != next.State:
		t.fresh = false
	}
	t.record = next
	t.overwritten = !writtenHere
	t.adopted = false
	t.setSuspect(next.Restored && !atBoot)
	t.gone = t.gone || next.Gone
	return t
}

// withoutRecord returns the tenant that a key has once its record is gone, which is usually nil. If
// someone else has deleted the record while this replica was serving the tenant, that is kept, so
// that its departure is not lost. Deleting the record of a key that has stopped gives its departure up.
func (t *tenant) withoutRecord(origin claims.Origin) *tenant {
	if t == nil || origin == claims.Written {
		return nil
	}
	isServedHere := t.ran && t.record.State != claims.Departed
	if !isServedHere && !t.record.Volatile {
		return nil
	}
	// A deletion that a read finds, and no watch has reported, had no delete event.
	if origin == claims.Read && t.isStored() {
		t.lostAt = time.Now()
	}
	t.record = claims.Record{Contents: t.record.Contents, Outdated: true}
	t.overwritten = true
	t.setSuspect(true)
	return t
}

// leaveStepsToAnother forgets what is of use only while this replica takes the key's steps.
func (t *tenant) leaveStepsToAnother(c claims.Claim) {
	t.stepsState = stepsState{}
	// A proof that names no tenant ends when the key returns, because the other replica then
	// records the next one.
	if t.record.Identity.ID == "" && c.IsDesired() {
		t.gone = t.record.Gone
	}
}

// dropAdoptedIdentity undoes planner.adoptIdentity, so that the record is as the replica that takes
// the steps finds it. That replica may never learn of the adopted tenant, and so never depart it.
func (t *tenant) dropAdoptedIdentity() {
	if t.adopted {
		t.record.Identity = claims.Identity{}
		t.adopted = false
	}
}

// setSuspect notes whether the record has just been lost or restored. The same may then have
// happened to the tenant before the source's watch shows it, so the server must be asked again.
func (t *tenant) setSuspect(suspect bool) {
	t.suspect = suspect
	if suspect {
		t.verdict = unverified
	}
}

// observe updates t from the source's claim about it. Every replica does so before each plan.
func (t *tenant) observe(c claims.Claim, now time.Time) {
	t.observeEvidence(c)

	stays := c.IsDesired() || isServedUntilGone(c)
	if stays {
		t.everDesired = true
		t.drainingSince = time.Time{}
		t.drainCalledAt = time.Time{}
	}
	hasLeft := !stays && c.Desire != claims.Unknown
	t.leftAt = trueSince(hasLeft, t.leftAt, now)
	isAwaited := c.IsDesired() && c.Evidence == claims.Awaited && t.record.Identity.ID != ""
	t.awaitedAt = trueSince(isAwaited, t.awaitedAt, now)

	// If the key stays desired for long enough after its record was lost, the loss does not explain
	// a later departure.
	if !t.wasUndesired && now.After(t.lostAt.Add(catchUpTime)) {
		t.lostAt = time.Time{}
	}
	if t.wasBehind && !c.Behind {
		t.recoveredAt = now
	}
	t.wasUndesired = !stays
	t.wasBehind = c.Behind
}

// observeEvidence is the part of observe that is about whether the tenant exists.
func (t *tenant) observeEvidence(c claims.Claim) {
	if c.Evidence == claims.Gone {
		t.gone = true
	}
	if c.Evidence >= claims.Present {
		t.seenBySource = true
	}
	t.observeRollback(c)
	if c.Evidence != t.evidence || c.Disputed != t.disputed {
		t.evidence = c.Evidence
		t.disputed = c.Disputed
		t.verdict = unverified
	}
}

// trueSince returns since when a condition has held, given the last answer, or zero if it does not.
func trueSince(condition bool, since, now time.Time) time.Time {
	switch {
	case !condition:
		return time.Time{}
	case since.IsZero():
		return now
	}
	return since
}

// setVerdict notes what the server has said about the tenant.
func (t *tenant) setVerdict(answer claims.Answer) {
	t.verdictAt = time.Now()
	if answer.MayBeAlive {
		t.verdict = alive
		return
	}
	t.verdict = dead
	// The revisions of different clusters cannot be compared.
	if t.evidence != claims.OtherCluster && answer.Seen.ShowsRestoreSince(t.record.Seen) {
		t.rolledBack = true
	}
}

// drainDeadline returns when the drain times out. It is zero before the drain has begun. The time in
// which a drain that this replica began waits for a slot does not count, so it is zero then too.
func (t *tenant) drainDeadline(timeout time.Duration) time.Time {
	began := t.drainingSince
	if t.record.State == claims.Draining {
		if t.drainingSince.IsZero() {
			// An earlier process or another replica began it.
			began = t.record.Since
		} else {
			began = t.drainCalledAt
		}
	}
	if began.IsZero() {
		return time.Time{}
	}
	return began.Add(timeout)
}

// isProvenGone reports whether the tenant was seen deleted, or is absent with no other explanation.
func (t *tenant) isProvenGone(c claims.Claim) bool {
	if t.gone {
		return true
	}
	return c.Evidence == claims.Absent && t.absenceIsProof()
}

// absenceIsProof reports whether the record shows that no restore can explain the
// tenant's absence from its cluster.
func (t *tenant) absenceIsProof() bool { return t.isStored() && !t.record.Restored && !t.rolledBack }

// mustDepart reports whether the tenant departs, even if its key is desired.
func (t *tenant) mustDepart() bool {
	return t.gone || t.drainEnded || t.record.State == claims.Departed
}

// isStored reports whether the tenant has a record that outlives this process.
func (t *tenant) isStored() bool { return t.record.Revision != 0 }

// isMissingFromStore reports whether the record should be stored, and is not.
func (t *tenant) isMissingFromStore() bool { return !t.isStored() && !t.record.Volatile }

// mayBeAheadOfSource reports whether the record may be of a change that another replica's source has
// seen, and this one's has yet to.
func (t *tenant) mayBeAheadOfSource() bool { return !t.atBoot && !t.everDesired }

// isUnknownToSource reports whether the record has appeared since the boot, and names a tenant that
// this replica's source has never had.
func (t *tenant) isUnknownToSource() bool { return !t.atBoot && !t.seenBySource }

// wasNeverServed reports whether it is known that no process has served the tenant.
func (t *tenant) wasNeverServed() bool {
	if t.served {
		return false
	}
	return t.recordedHere || t.record.NeverServed
}

// contents returns what to write to the record to put it in the given state.
func (t *tenant) contents(state claims.State) claims.Contents {
	id := t.record.Identity
	if t.record.Restored || t.rolledBack {
		// The written record will show no restore. Without its issuer, it cannot make the tenant's
		// absence look like proof of a deletion.
		id.Issuer = claims.Issuer{}
	}
	return claims.Contents{Identity: id, Seen: t.record.Seen, State: state, Unserved: t.record.Unserved}
}
