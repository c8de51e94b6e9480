package lifecycle

import (
	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/revision"
)

// A restore of etcd keeps every UID, and records in another cluster outlast it. So a record
// keeps a revision at which its cluster had the holder, and a process that has watched nothing
// before the restore can still tell that the holder was lost, not deleted.

// observeRollback remembers a loss until the holder returns, because its signs fade as the
// cluster is written to.
func (t *tenant) observeRollback(c claims.Claim) {
	switch {
	case c.Evidence >= claims.Present && !c.Disputed:
		t.rolledBack = false
	case c.Evidence == claims.RolledBack:
		t.rolledBack = true
	case c.Evidence == claims.Absent && c.Seen.ShowsRestoreSince(t.record.Seen):
		// A watch that has yet to deliver a new tenant is behind its record too. Only the
		// server's answer can tell about that one.
		t.rolledBack = t.rolledBack || !t.isUnheardOf()
	}
}

// sightingOf returns what the record should say of when holder was seen. That is written once
// for each holder, and again if it has outlasted a leap.
func (t *tenant) sightingOf(holder claims.Identity, c claims.Claim) revision.Sighting {
	if holder.ID != t.record.Identity.ID { // the claim is about the last one
		return revision.Sighting{}
	}
	recorded := t.record.Seen
	isSeen := c.Evidence == claims.Present && c.Issuer == holder.Issuer
	if isSeen && (recorded.Revision == 0 || c.Seen.HasLeaptSince(recorded)) {
		return c.Seen
	}
	return recorded
}
