package claims

// A belief says how far a user's source is taken at its word. At first it may be replaying
// history, so only its last word about each key proves anything.
type belief uint8

const (
	replaying belief = iota
	// believedOfItself means that it has synced, so the holders that it has deleted are gone.
	believedOfItself
	// believedOfRecords means that every user's source has, so none of them can turn out to
	// have a holder that was recorded for this one's position.
	believedOfRecords
	// believedOfKeys means that all sources have, so none can turn out to desire a key that
	// this one has deleted without naming a holder.
	believedOfKeys
)

func (n *Node[K]) mayBeReplaying() bool { return n.isSlot && n.belief == replaying }

// Trust says that a slot's source never replays history.
func (n *Node[K]) Trust() {
	n.space.Lock()
	defer n.space.Unlock()
	n.belief = believedOfKeys
}

// successorIsInDoubt reports whether a recorded holder may yet turn up, although a user's
// source names another.
func (n *Node[K]) successorIsInDoubt(key K, about Identity) bool {
	return n.space.recordsListed != nil && n.belief < believedOfRecords && !n.space.graves.has(key, about.ID)
}

// reviewBeliefs follows each change to which sources have synced. It looks at a source's
// keys three times at most.
func (s *Space[K]) reviewBeliefs() {
	reached := believedOfKeys
	for n := range s.root.all {
		switch {
		case n.isOwnSynced():
		case n.isSlot:
			reached = believedOfItself
		default:
			reached = min(reached, believedOfRecords)
		}
	}
	for n := range s.root.all {
		if n.isSlot && n.belief < reached && (n.synced || n.IsSynced()) {
			n.belief = reached
			n.announceLastWords()
		}
	}
}

func (n *Node[K]) announceLastWords() {
	for key, f := range n.facts {
		switch {
		case f.tombstone:
			n.announceTombstone(key, f)
		case f.ID != "" && n.space.recordsListed != nil:
			n.space.Touch(key) // its version may now be recorded with an Issuer, or prove a successor
		}
	}
}

// announceTombstone tells of the last holder that the source named, and in the end of any
// earlier one, which a record may name.
func (n *Node[K]) announceTombstone(key K, f fact) {
	n.facts[key] = fact{desire: Undesired, elsewhere: f.elsewhere, tombstone: true}
	if f.ID != "" {
		n.announceDeletion(key, f.ID)
	}
	if n.belief == believedOfKeys {
		n.remove(key, Deleted)
	}
}
