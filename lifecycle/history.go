package lifecycle

import "github.com/tenure/tenure/internal/claims"

// A History says whether a key's tenant has been served before. Whatever was built from
// all tenants may rest on one that has, and cannot rest on one that has not.
type History int

const (
	// NeverServed means that the tenant is new, or that it has never been up.
	NeverServed History = iota
	// MaybeServed means that records are kept, but that the tenant was there before the first.
	MaybeServed
	// Served means that the tenant's record says so, or that a subscriber has with
	// [Scope.SetServing]. Without records, it is also the History of each key that was
	// desired at boot, or that this replica has taken over from another.
	Served
)

// SetServing is for a subscriber that is up before it does anything for its tenant. With
// false, its being up does not make the key one that needs a drain. With true it does, and
// the key's History is Served.
func (s *Scope[K]) SetServing(serving bool) {
	s.finish(func(*unit[K]) {
		s.serving = serving
		s.entry.saidServed = s.entry.saidServed || serving
	})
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

func (l *Lifecycle[K]) history(e *entry[K]) History {
	o := l.offboarding
	t := o.tenant(e.key)
	isUnrecorded := o == nil || o.Volatile || !o.listed || t != nil && t.record.Volatile
	switch {
	case t != nil && (t.gone || t.ended || t.record.State == claims.Departed):
		return NeverServed // a key that is desired all the same begins anew
	case e.saidServed, isUnrecorded && e.inherited:
		return Served
	case isUnrecorded:
		return NeverServed
	case t != nil && !t.recordedHere && !t.record.NeverServed:
		return Served
	case e.inherited && o.foundNone:
		return MaybeServed
	}
	return NeverServed
}
