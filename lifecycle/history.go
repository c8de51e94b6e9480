package lifecycle

import (
	"slices"
	"strings"
)

// A History says whether a key's tenant has been served before. A result that is built from all
// tenants may already include one that has, so it is wrong to build it again without that tenant.
// It can do without one that has never been served.
type History int

const (
	// NeverServed means that the tenant is new, or that it has never been up.
	NeverServed History = iota
	// ServedHere means that a subscriber has said so with [Scope.SetServing], and that no earlier
	// process or other replica has served the tenant.
	ServedHere
	// Served means that the tenant's record says so. Without records, and at the first boot
	// with them, it is the History of each key that was desired at boot or has been taken over.
	Served
)

// SetServing is for a subscriber that is up before it does anything for its tenant. Call it with
// false during Start, so that the subscriber's being up does not make the key one that needs a
// drain. Call it with true before the subscriber first acts for the tenant.
//
// It reports false while the key's record has yet to say that the tenant is served, because the
// next process would not drain the key. The subscriber should then do nothing for the tenant, and
// call again later.
func (s *Scope[K]) SetServing(serving bool) (isRecorded bool) {
	isRecorded = true
	s.updateUnit(func(*unit[K]) {
		s.serving = serving
		if serving {
			s.entry.servedHere = true
			isRecorded = s.lifecycle.isRecordedAsServed(s.entry)
		}
	})
	return isRecorded
}

// isRecordedAsServed reports whether e's record says that its tenant is served, or this replica has no
// record to wait for. A key that began to run on a standby has none until a leader has written it, and
// must wait for that.
func (l *Lifecycle[K]) isRecordedAsServed(e *entry[K]) bool {
	o := l.offboarding
	if o == nil || o.Volatile || e.stepsElsewhere {
		return true
	}
	t := o.tenantOf(e.key)
	switch {
	case t == nil:
		return false
	case t.record.Volatile:
		return true
	case !t.isStored():
		return false
	}
	isWritingNeverServed := e.steps.isCalling() && e.steps.call.contents.NeverServed
	return !t.record.NeverServed && !isWritingNeverServed
}

// SetUnserved names the parts of a tenant that have never been served, although others have, such
// as a kind that it has never granted. It replaces Status.Unserved, which a record keeps. A name
// must have no space.
func (s *Scope[K]) SetUnserved(parts []string) {
	distinct := slices.Compact(slices.Sorted(slices.Values(parts)))
	joined := strings.Join(distinct, " ")
	s.updateUnit(func(*unit[K]) { s.entry.unserved = &joined })
}

// unservedParts returns the parts of a tenant that have never been served, with spaces between, as a
// record stores them. What a subscriber has said wins over the record. e and t may each be nil.
func unservedParts[K comparable](e *entry[K], t *tenant) string {
	switch {
	case e != nil && e.unserved != nil:
		return *e.unserved
	case t != nil:
		return t.record.Unserved
	}
	return ""
}

// isServing reports whether a subscriber is up that does something for the tenant. A Lifecycle with
// no subscriber serves every key that runs.
func (r *run[K]) isServing() bool {
	if len(r.units) == 0 {
		return true
	}
	return r.has(func(u *unit[K]) bool { return u.state == up && u.scope.serving })
}

// mayBeInherited is asked as a key becomes desired. It reports whether an earlier process or
// another replica may have had the key.
func (l *Lifecycle[K]) mayBeInherited(key K) bool {
	return !l.synced || l.elsewhere[key] || l.isSourceIncomplete()
}

// isSourceIncomplete reports whether there is a source that cannot name all of its keys.
func (l *Lifecycle[K]) isSourceIncomplete() bool {
	return l.source != nil && !l.source.Root().IsComplete()
}

// predatesRecords reports whether no record can say what became of the tenant before this process.
// o and t may be nil.
func (o *offboarding[K]) predatesRecords(t *tenant) bool {
	switch {
	case o == nil || o.Volatile || !o.listed:
		return true
	case t == nil:
		return o.noneAtBoot
	case t.record.Volatile:
		return true
	}
	return t.recordedHere && o.noneAtBoot
}

// isServedByRecord reports whether the record shows that an earlier process or another replica has, or
// may have, served the tenant.
func (t *tenant) isServedByRecord() bool {
	switch {
	case t.record.Volatile:
		return false
	case t.record.Predates:
		return true
	}
	return !t.recordedHere && !t.record.NeverServed
}

// history returns the History of e's tenant.
func (l *Lifecycle[K]) history(e *entry[K]) History {
	t := l.offboarding.tenantOf(e.key)
	switch {
	case t != nil && t.mustDepart():
		// If the key is desired all the same, it begins anew after the departure.
		return NeverServed
	case e.inherited && l.offboarding.predatesRecords(t):
		return Served
	case t != nil && t.isServedByRecord():
		return Served
	case e.servedHere:
		return ServedHere
	}
	return NeverServed
}
