package claims

import (
	"container/list"
	"slices"
)

// mostGraves bounds a Space's memory of deletions. Beyond it the oldest is forgotten,
// which matters only to a source that lags by more deletions than that.
const mostGraves = 10_000

// graves are the identities that a source has seen deleted, so that no source that lags
// can bring one back. A grave goes once every source has seen the deletion.
type graves[K comparable] struct {
	byHolder map[holder[K]]*list.Element
	order    list.List // of *grave[K], oldest first
}

type holder[K comparable] struct {
	key K
	id  string
}

type grave[K comparable] struct {
	holder[K]
	witnesses []*Node[K]
}

func (g *graves[K]) has(key K, id string) bool { return g.find(key, id) != nil }

func (g *graves[K]) find(key K, id string) *grave[K] {
	if place := g.byHolder[holder[K]{key, id}]; place != nil {
		return place.Value.(*grave[K])
	}
	return nil
}

func (g *graves[K]) findOrAdd(key K, id string) *grave[K] {
	if found := g.find(key, id); found != nil {
		return found
	}
	if g.order.Len() >= mostGraves {
		g.remove(g.order.Front().Value.(*grave[K]))
	}
	if g.byHolder == nil {
		g.byHolder = map[holder[K]]*list.Element{}
	}
	added := &grave[K]{holder: holder[K]{key, id}}
	g.byHolder[added.holder] = g.order.PushBack(added)
	return added
}

func (g *graves[K]) remove(old *grave[K]) {
	g.order.Remove(g.byHolder[old.holder])
	delete(g.byHolder, old.holder)
}

// announceDeletion gives the proof that n has seen to every source, and then to the Host.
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
	awaitsRecord := s.recordsListed != nil && n.registry == nil
	if !awaitsRecord && s.allHaveSeen(g) {
		s.graves.remove(g)
	}
}

func (s *Space[K]) allHaveSeen(g *grave[K]) bool {
	for n := range s.root.all {
		mayName := n.registry != nil || n.isSlot && (len(n.children) == 0 || len(n.facts) > 0)
		if mayName && !slices.Contains(g.witnesses, n) {
			return false
		}
	}
	return true
}

// reviveIfWitness believes a source that names an identity which it has itself seen
// deleted, since a source cannot lag behind itself.
func (n *Node[K]) reviveIfWitness(key K, id string) {
	if g := n.space.graves.find(key, id); g != nil && slices.Contains(g.witnesses, n) {
		n.space.graves.remove(g)
		n.space.markDead(key, id, false)
	}
}

func (s *Space[K]) markDead(key K, id string, dead bool) {
	for n := range s.root.all {
		if f, found := n.facts[key]; found && f.ID == id {
			f.dead = dead
			n.facts[key] = f
		}
	}
}
