package controllerruntime

import (
	"fmt"

	"github.com/tenure/tenure/informerset"
)

// A snapshot is this replica's tenants at one moment.
type snapshot struct {
	namespaces []string
	// unknown is set if the tenants are not known, and namespaces then means nothing.
	unknown error
	// partial is set if namespaces lacks some tenants, such as another replica's.
	partial error
	// statuses is set only in the final snapshot, for when the Lifecycle can no longer be asked.
	statuses map[string]servingStatus
}

// snapshot returns the tenants now, or the final snapshot once the last cache has stopped. It calls
// namespaces for their names, which may leave out those that are of no interest.
func (t *Tenants) snapshot(namespaces func() []string) *snapshot {
	// The names are complete only if the source had synced before they were read.
	before := t.lifecycle.Health()
	s := &snapshot{namespaces: namespaces()}
	s.unknown, s.partial = t.snapshotErrors()
	if !before.Synced {
		s.unknown = errUnknownTenants()
	}
	// This comes last, because shutdown may have begun while the names were read.
	if final := t.finalSnapshot.Load(); final != nil {
		return final
	}
	return s
}

// snapshotErrors returns the errors that a snapshot would have now.
func (t *Tenants) snapshotErrors() (unknown, partial error) {
	health := t.lifecycle.Health()
	final := t.finalSnapshot.Load()
	switch {
	case final != nil:
		return final.unknown, final.partial
	case !health.Synced || !health.Running:
		return errUnknownTenants(), nil
	case health.Elsewhere > 0:
		return nil, fmt.Errorf("%w: some tenants are %w", informerset.ErrNotSynced, informerset.ErrHeldElsewhere)
	case health.Incomplete:
		return nil, fmt.Errorf("%w: some tenants are not known, or their departure is held", informerset.ErrNotSynced)
	}
	return nil, nil
}

// saveFinalSnapshot is called just before the Lifecycle shuts down. It keeps the tenants for the
// webhooks that read after that.
func (t *Tenants) saveFinalSnapshot() {
	if t.finalSnapshot.Load() != nil {
		return
	}
	final := *t.snapshot(t.lifecycle.Desired)
	final.statuses = make(map[string]servingStatus, len(final.namespaces))
	for _, namespace := range final.namespaces {
		final.statuses[namespace] = t.servingStatusOf(namespace)
	}
	t.finalSnapshot.Store(&final)
}
