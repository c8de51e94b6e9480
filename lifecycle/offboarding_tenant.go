package lifecycle

import (
	"time"

	"github.com/tenure/tenure/internal/claims"
)

// A tenant is one holder of a key: its record, and what this replica has learned about it
// since. Every replica has one for each record, so that none misses a proof that comes
// while the key is another's.
type tenant struct {
	record claims.Record

	foundAt    time.Time
	atBoot     bool // the record is older than anything that the source has said
	counted    bool // it has been counted among the records that were found at boot
	desired    bool // the source has desired the key since the record was found
	named      bool // the source has had this very holder
	suspected  bool // the record has just been lost or restored
	leftAt     time.Time
	lostAt     time.Time // when its record vanished without a delete event
	gone       bool
	rolledBack bool // it has vanished in a restore of etcd
	adopted    bool // the record's Identity is that of the run, and has yet to be written

	recoveredAt time.Time // when its claim ceased to be Behind
	awaitedAt   time.Time // since when the key is desired, with no word of its holder
	// These are of the last claim.
	wasUndesired, wasBehind bool
	overwritten             bool // the last change to the record was not this replica's

	work
}

// work is what only the replica that takes a key's steps knows. The next one goes by the
// record.
type work struct {
	fresh bool // this replica has read or written the record, so the watch cannot lag
	ran   bool // the key has run here
	// served says that it has been up here, and recordedHere that it has run nowhere else.
	served, recordedHere bool

	evidence  claims.Evidence // that verdict is about
	disputed  bool
	verdict   verdict
	verdictAt time.Time

	// These are zero unless this replica began the drain.
	drainingSince, drainCalledAt time.Time
	// ended says that the key departs, whatever the source says from now on.
	ended             bool
	timedOut, skipped bool
	told              Departure // what Departed has been called with, and has dealt with
}

// A verdict is the server's answer about a tenant's identity.
type verdict uint8

const (
	unverified verdict = iota
	alive
	dead
)

// updated returns the tenant that a key has once its record is as given. Either may be nil.
func (t *tenant) updated(record *claims.Record, origin claims.Origin, atBoot bool) *tenant {
	if record == nil {
		return t.withoutRecord(origin)
	}
	next := *record
	if next.Restored {
		// A copy says which tenant there once was, but not what has become of it.
		next.Contents = claims.Contents{Identity: next.Identity, NeverServed: next.NeverServed, Predates: next.Predates, Unserved: next.Unserved}
	}
	written := origin == claims.Written
	switch {
	case t == nil:
		t = &tenant{foundAt: time.Now(), atBoot: atBoot, desired: written}
		t.recordedHere = written
	case t.record.Identity.Differs(next.Identity):
		t = &tenant{foundAt: time.Now(), desired: written, work: work{ran: written && t.ran, served: written && t.served}}
	case !written && t.record.State != claims.Serving && next.State == claims.Serving:
		// Another replica has seen the tenant return, which this one's source has yet to.
		t = &tenant{foundAt: time.Now(), gone: t.gone}
	case t.record.State != next.State:
		t.fresh = false
	}
	t.record, t.overwritten, t.adopted = next, !written, false
	t.suspect(next.Restored && !atBoot)
	t.gone = t.gone || next.Gone
	return t
}

// withoutRecord keeps a tenant whose record someone has deleted while this replica was
// serving it, so that its departure is not lost. Deleting the record of a key that has
// stopped gives its departure up.
func (t *tenant) withoutRecord(origin claims.Origin) *tenant {
	if t == nil || origin == claims.Written {
		return nil
	}
	isOurs := t.record.Volatile || t.ran && t.record.State != claims.Departed
	if !isOurs {
		return nil
	}
	if origin == claims.Read && t.isStored() {
		t.lostAt = time.Now()
	}
	t.record = claims.Record{Contents: t.record.Contents, Outdated: true}
	t.overwritten = true
	t.suspect(true)
	return t
}

// standBy forgets what is of use only while this replica takes the steps. A proof that names
// no holder ends when the key returns, because the other replica then records the next one.
func (t *tenant) standBy(c claims.Claim) {
	t.work = work{}
	if t.record.Identity.ID == "" && c.IsDesired() {
		t.gone = t.record.Gone
	}
}

// dropAdoptedIdentity goes back to the record as the other replica finds it. That one may
// never hear of the holder, and so never depart it.
func (t *tenant) dropAdoptedIdentity() {
	if t.adopted {
		t.record.Identity = claims.Identity{}
		t.adopted = false
	}
}

// suspect says whether the record has just been lost or restored. The same may then have
// happened to the tenant, which the source's watch has yet to show.
func (t *tenant) suspect(suspected bool) {
	t.suspected = suspected
	if suspected {
		t.verdict = unverified
	}
}

// observe takes note of the source's claim about the tenant. Every replica does.
func (t *tenant) observe(c claims.Claim, now time.Time) {
	if c.Evidence == claims.Gone {
		t.gone = true
	}
	if c.Evidence >= claims.Present {
		t.named = true
	}
	t.observeRollback(c)
	if c.Evidence != t.evidence || c.Disputed != t.disputed {
		t.evidence, t.disputed = c.Evidence, c.Disputed
		t.verdict = unverified
	}
	stays := c.IsDesired() || isServedUntilGone(c)
	if stays {
		t.desired = true
		t.drainingSince, t.drainCalledAt = time.Time{}, time.Time{}
	}
	switch {
	case stays || c.Desire == claims.Unknown:
		t.leftAt = time.Time{}
	case t.leftAt.IsZero():
		t.leftAt = now
	}
	switch {
	case !c.IsDesired() || c.Evidence != claims.Awaited || t.record.Identity.ID == "":
		t.awaitedAt = time.Time{}
	case t.awaitedAt.IsZero():
		t.awaitedAt = now
	}
	if !t.wasUndesired && now.After(t.lostAt.Add(catchUpTime)) {
		t.lostAt = time.Time{} // the key has outlasted its record
	}
	if t.wasBehind && !c.Behind {
		t.recoveredAt = now
	}
	t.wasUndesired, t.wasBehind = !stays, c.Behind
}

// takeAnswer takes note of what the server has said about the tenant.
func (t *tenant) takeAnswer(answer claims.Answer) {
	t.verdictAt = time.Now()
	if answer.MayBeAlive {
		t.verdict = alive
		return
	}
	t.verdict = dead
	if t.evidence != claims.OtherCluster && answer.Seen.ShowsRestoreSince(t.record.Seen) {
		t.rolledBack = true
	}
}

// drainDeadline is zero before the drain has begun, and while one that this replica began
// waits for its turn.
func (t *tenant) drainDeadline(timeout time.Duration) time.Time {
	began := t.drainingSince
	switch {
	case t.record.State != claims.Draining:
	case began.IsZero():
		began = t.record.Since
	default:
		began = t.drainCalledAt
	}
	if began.IsZero() {
		return began
	}
	return began.Add(timeout)
}

func (t *tenant) isProvenGone(c claims.Claim) bool {
	return t.gone || c.Evidence == claims.Absent && t.absenceIsProof()
}

// isStored reports whether the tenant has a record that outlives this process.
func (t *tenant) isStored() bool { return t.record.Revision != 0 }

// absenceIsProof reports whether the record shows that no restore can explain the
// tenant's absence from its cluster.
func (t *tenant) absenceIsProof() bool { return t.isStored() && !t.record.Restored && !t.rolledBack }

// isNews reports whether the record may be of a change that another replica's source has
// seen, and this one's has yet to.
func (t *tenant) isNews() bool { return !t.atBoot && !t.desired }

// isUnheardOf reports whether another replica has recorded a holder that this one's source
// has never had.
func (t *tenant) isUnheardOf() bool { return !t.atBoot && !t.named }

func (t *tenant) wasNeverServed() bool {
	return !t.served && (t.recordedHere || t.record.NeverServed)
}

// contents returns the record's Contents in a given state.
func (t *tenant) contents(state claims.State) claims.Contents {
	id := t.record.Identity
	if t.record.Restored || t.rolledBack {
		// What is written shows no restore, so it must not vouch for the old holder.
		id.Issuer = claims.Issuer{}
	}
	return claims.Contents{Identity: id, Seen: t.record.Seen, State: state, Unserved: t.record.Unserved}
}
