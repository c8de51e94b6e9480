package lifecycle

import (
	"slices"
	"strings"

	"github.com/tenure/tenure/internal/claims"
)

// A History says whether a key's tenant has been served before. Whatever was built from
// all tenants may rest on one that has, and cannot rest on one that has not.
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

// SetServing is for a subscriber that is up before it does anything for its tenant. With false,
// its being up does not make the key one that needs a drain. With true it does.
//
// It reports false while the key's record has yet to be told, because the next process would not
// drain the key. The subscriber should then do nothing for the tenant, and call again later.
func (s *Scope[K]) SetServing(serving bool) (isRecorded bool) {
	isRecorded = true
	s.finish(func(*unit[K]) {
		s.serving = serving
		s.entry.saidServed = s.entry.saidServed || serving
		isRecorded = !serving || s.lifecycle.isRecordedAsServed(s.entry)
	})
	return isRecorded
}

// isRecordedAsServed is also true if there is no record to wait for. A key that began to run on a
// standby has none until a leader has written it.
func (l *Lifecycle[K]) isRecordedAsServed(e *entry[K]) bool {
	o := l.offboarding
	t := o.tenant(e.key)
	switch {
	case o == nil || o.Volatile || e.follower || t != nil && t.record.Volatile:
		return true
	case t == nil || !t.isStored():
		return false
	}
	isAboutToDeny := e.steps.isCalling() && e.steps.call.contents.NeverServed
	return !t.record.NeverServed && !isAboutToDeny
}

// SetUnserved names the parts of a tenant that have never been served, although others have, such
// as a kind that it has never granted. It replaces Status.Unserved, which a record keeps. A name
// must have no space.
func (s *Scope[K]) SetUnserved(parts []string) {
	joined := strings.Join(slices.Compact(slices.Sorted(slices.Values(parts))), " ")
	s.finish(func(*unit[K]) { s.entry.unserved = &joined })
}

// unserved returns the parts of e's tenant that have never been served, as a record has them. e
// may be nil, and so may t.
func unserved[K comparable](e *entry[K], t *tenant) string {
	switch {
	case e != nil && e.unserved != nil:
		return *e.unserved
	case t != nil:
		return t.record.Unserved
	}
	return ""
}

// isServing reports whether a subscriber is up that does something for the tenant.
func (r *run[K]) isServing() bool {
	return len(r.units) == 0 || r.has(func(u *unit[K]) bool { return u.step == up && u.scope.serving })
}

// mayBeInherited is asked as a key becomes desired. It reports whether an earlier process or
// another replica may have had the key.
func (l *Lifecycle[K]) mayBeInherited(key K) bool {
	return !l.synced || l.elsewhere[key] || l.source != nil && !l.source.Root().IsComplete()
}

// predatesRecords reports whether no record can say what became of the tenant before this process.
// o and t may be nil.
func (o *offboarding[K]) predatesRecords(t *tenant) bool {
	if o == nil || o.Volatile || !o.listed {
		return true
	}
	if t == nil {
		return o.foundNone
	}
	return t.record.Volatile || t.recordedHere && o.foundNone
}

func (l *Lifecycle[K]) history(e *entry[K]) History {
	t := l.offboarding.tenant(e.key)
	switch {
	case t != nil && (t.gone || t.ended || t.record.State == claims.Departed):
		return NeverServed // a key that is desired all the same begins anew
	case e.inherited && l.offboarding.predatesRecords(t):
		return Served
	case t != nil && !t.record.Volatile && (t.record.Predates || !t.recordedHere && !t.record.NeverServed):
		return Served
	case e.saidServed:
		return ServedHere
	}
	return NeverServed
}
