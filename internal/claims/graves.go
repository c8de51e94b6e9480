package claims

import (
	"container/list"
	"slices"
)

// maxGraves bounds a Space's memory of deletions. Beyond it the oldest is forgotten,
// which matters only to a source that lags by more deletions than that.
const maxGraves = 10_000

// graves are the identities that a source has seen deleted, so that no source that lags can bring
// one back. A grave is removed once every source has seen the deletion.
type graves[K comparable] struct {
	byHolder map[holder[K]]*list.Element
	order    list.List // of *grave[K], oldest first
}

// A holder is one tenant of a key.
type holder[K comparable] struct {
	key K
	id  string
}

// A grave records that one holder has been deleted.
type grave[K comparable] struct {
	holder[K]
	witnesses []*Node[K] // the sources that have seen the deletion
}

func (g *graves[K]) has(key K, id string) bool { return g.find(key, id) != nil }

func (g *graves[K]) find(key K, id string) *grave[K] {
	if place := g.byHolder[holder[K]{key: key, id: id}]; place != nil {
		return place.Value.(*grave[K])
	}
	return nil
}

func (g *graves[K]) findOrAdd(key K, id string) *grave[K] {
	if found := g.find(key, id); found != nil {
		return found
	}
	if g.order.Len() >= maxGraves {
		g.remove(g.order.Front().Value.(*grave[K]))
	}
	if g.byHolder == nil {
		g.byHolder = map[holder[K]]*list.Element{}
	}
	added := &grave[K]{holder: holder[K]{key: key, id: id}}
	g.byHolder[added.holder] = g.order.PushBack(added)
	return added
}

func (g *graves[K]) remove(old *grave[K]) {
	g.order.Remove(g.byHolder[old.holder])
	delete(g.byHolder, old.holder)
}

// announceDeletion records that n has seen a holder deleted. That makes the holder undesired in
// every source, and then the Host is told.
func (n *Node[K]) announceDeletion(key K, id string) {
	s := n.space
	g := s.graves.findOrAdd(key, id)
	if !slices.Contains(g.witnesses, n) {
		g.witnesses = append(g.witnesses, n)
	}
	s.markDead(key, id, true)
	s.Touch(key)

	// A record of this holder may still be on its way from another replica, and only a
	// Registry can find the proof again.
	awaitsRecord := s.hasOffboarding() && n.registry == nil
	if !awaitsRecord && s.allHaveSeen(g) {
		s.graves.remove(g)
	}
}

// allHaveSeen reports whether every source that could name g's holder has seen its deletion.
func (s *Space[K]) allHaveSeen(g *grave[K]) bool {
	for n := range s.root.all {
		if n.mayNameHolders() && !slices.Contains(g.witnesses, n) {
			return false
		}
	}
	return true
}

// mayNameHolders reports whether n is a Registry, or a slot in which a user's source may add keys
// with versions. A slot that has children and no facts only passes on what they say.
func (n *Node[K]) mayNameHolders() bool {
	isEmptyWrapper := len(n.children) > 0 && len(n.facts) == 0
	isUsersSource := n.isSlot && !isEmptyWrapper
	return n.registry != nil || isUsersSource
}

// reviveIfWitness removes the grave of a holder that n names again after n itself has seen it
// deleted. A source cannot lag behind itself, so the holder must really be back.
func (n *Node[K]) reviveIfWitness(key K, id string) {
	if g := n.space.graves.find(key, id); g != nil && slices.Contains(g.witnesses, n) {
		n.space.graves.remove(g)
		n.space.markDead(key, id, false)
	}
}

// markDead sets the dead flag of each source's fact about the holder.
func (s *Space[K]) markDead(key K, id string, dead bool) {
	for n := range s.root.all {
		if f, found := n.facts[key]; found && f.ID == id {
			f.dead = dead
			n.facts[key] = f
		}
	}
}
