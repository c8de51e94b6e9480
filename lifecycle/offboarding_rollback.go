package lifecycle

import (
	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/revision"
)

// A restore of etcd keeps every UID, and records in another cluster outlast it. So a record
// keeps a revision at which its cluster had the tenant, and a process that has watched nothing
// before the restore can still tell that the tenant was lost, not deleted.

// observeRollback notes whether the tenant was lost in a restore. That is remembered until the tenant
// returns, because the signs of a restore fade as the cluster is written to.
func (t *tenant) observeRollback(c claims.Claim) {
	switch {
	case c.Evidence >= claims.Present && !c.Disputed:
		t.rolledBack = false
	case c.Evidence == claims.RolledBack:
		t.rolledBack = true
	case c.Evidence == claims.Absent && c.Seen.ShowsRestoreSince(t.record.Seen):
		// A watch that has yet to deliver a new tenant is also behind that tenant's record. Only
		// the server's answer can tell that from a restore.
		if !t.isUnknownToSource() {
			t.rolledBack = true
		}
	}
}

// sightingOf returns what the record should say of when the given tenant was seen. That is written
// once for each tenant, and again if the tenant has outlasted a leap of its cluster's revision.
func (t *tenant) sightingOf(id claims.Identity, c claims.Claim) revision.Sighting {
	if id.ID != t.record.Identity.ID {
		// The claim is about the recorded tenant, and so says nothing of this one.
		return revision.Sighting{}
	}
	recorded := t.record.Seen
	isSeen := c.Evidence == claims.Present && c.Issuer == id.Issuer
	needsUpdate := recorded.Revision == 0 || c.Seen.HasLeaptSince(recorded)
	if isSeen && needsUpdate {
		return c.Seen
	}
	return recorded
}
