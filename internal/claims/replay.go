package claims

// A trust says how much a user's source can prove so far. Until it has synced it may be replaying
// history, so only the last thing that it says about each key counts.
type trust uint8

const (
	// replaying means that the source has not synced, so it proves nothing.
	replaying trust = iota
	// trustedForOwnHolders means that the source has synced, so the holders that it has deleted are
	// gone.
	trustedForOwnHolders
	// trustedForRecords means that every user's source has synced. So none of them can turn out to
	// have a holder that was recorded for this one's position.
	trustedForRecords
	// trustedForKeys means that all sources have synced. So none can turn out to desire a key that
	// this one has deleted without naming a holder.
	trustedForKeys
)

// mayBeReplaying reports whether n is the slot of a user's source that proves nothing yet.
func (n *Node[K]) mayBeReplaying() bool { return n.isSlot && n.trust == replaying }

// Trust says that a slot's source never replays history.
func (n *Node[K]) Trust() {
	n.space.Lock()
	defer n.space.Unlock()
	n.trust = trustedForKeys
}

// successorIsInDoubt reports whether a recorded holder may yet turn up, although a user's
// source names another.
func (n *Node[K]) successorIsInDoubt(key K, about Identity) bool {
	return n.space.hasOffboarding() && n.trust < trustedForRecords && !n.space.graves.has(key, about.ID)
}

// updateTrust raises the trust in each slot as far as the sources that have synced allow, and
// announces what the slot's facts then prove. Trust only rises, so it looks at a source's keys
// three times at most.
func (s *Space[K]) updateTrust() {
	reached := trustedForKeys
	for n := range s.root.all {
		if n.isOwnSynced() {
			continue
		}
		if n.isSlot {
			reached = trustedForOwnHolders
		} else {
			reached = min(reached, trustedForRecords)
		}
	}
	for n := range s.root.all {
		if !n.isSlot || n.trust >= reached {
			continue
		}
		if n.synced || n.IsSynced() {
			n.trust = reached
			n.announceFinalFacts()
		}
	}
}

// announceFinalFacts tells the Host of the facts that prove more now that the trust in n has risen.
func (n *Node[K]) announceFinalFacts() {
	for key, f := range n.facts {
		switch {
		case f.tombstone:
			n.announceTombstone(key, f)
		case f.ID != "" && n.space.hasOffboarding():
			// The key's version may now be recorded with an Issuer, or prove that it has a new holder.
			n.space.Touch(key)
		}
	}
}

// announceTombstone announces the deletion of the last holder that the source named. Once all
// sources have synced, it also announces one that names no holder. That covers any earlier holder,
// which a record may name.
func (n *Node[K]) announceTombstone(key K, f fact) {
	n.facts[key] = fact{desire: Undesired, elsewhere: f.elsewhere, tombstone: true}
	if f.ID != "" {
		n.announceDeletion(key, f.ID)
	}
	if n.trust == trustedForKeys {
		n.remove(key, Deleted)
	}
}
