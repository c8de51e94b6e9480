package controllerruntime

import (
	"fmt"
	"sync"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// A roster is this replica's tenants at one moment.
type snapshot struct {
	namespaces []string
	// unknown says why namespaces means nothing, and partial why it lacks some tenants.
	unknown, partial error
	// standings is set only in the last roster, when the Lifecycle can no longer be asked.
	statuses map[string]servingStatus
}

// roster returns the tenants now, or those at the end once the last cache has stopped.
// It asks namespaces for their names, which may leave out those that are of no interest.
func (t *Tenants) snapshot(namespaces func() []string) *snapshot {
	before := t.lifecycle.Health()
	r := &snapshot{namespaces: namespaces()}
	r.unknown, r.partial = t.snapshotErrors()
	if !before.Synced {
		r.unknown = errUnknownTenants()
	}
	if last := t.finalSnapshot.Load(); last != nil {
		return last
	}
	return r
}

// snapshotErrors returns those that a roster would have now.
func (t *Tenants) snapshotErrors() (unknown, partial error) {
	health := t.lifecycle.Health()
	switch last := t.finalSnapshot.Load(); {
	case last != nil:
		return last.unknown, last.partial
	case !health.Synced || !health.Running:
		return errUnknownTenants(), nil
	case health.Elsewhere > 0:
		return nil, fmt.Errorf("%w: some tenants are %w", informerset.ErrNotSynced, informerset.ErrHeldElsewhere)
	case health.Incomplete:
		return nil, fmt.Errorf("%w: some tenants are not known, or their departure is held", informerset.ErrNotSynced)
	}
	return nil, nil
}

// saveFinalSnapshot is called before the Lifecycle shuts down, for the webhooks that read after that.
func (t *Tenants) saveFinalSnapshot() {
	if t.finalSnapshot.Load() != nil {
		return
	}
	last := *t.snapshot(t.lifecycle.Desired)
	last.statuses = make(map[string]servingStatus, len(last.namespaces))
	for _, namespace := range last.namespaces {
		last.statuses[namespace] = t.servingStatusOf(namespace)
	}
	t.finalSnapshot.Store(&last)
}

// allLists is the work that a tenant holds up while it cannot be read.
const allLists = "lists over all namespaces"

// holdups are the tenants that status names as keeping lists from being complete.
type holdups struct {
	mu    sync.Mutex
	named map[string]bool
}

// report keeps the first cause, so that lists which keep failing cost little.
func (h *holdups) report(l *lifecycle.Lifecycle[string], namespace string, cause error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.named[namespace] {
		return
	}
	if h.named == nil {
		h.named = map[string]bool{}
	}
	h.named[namespace] = true
	l.ReportHoldup(namespace, allLists, cause)
}

func (h *holdups) clear(l *lifecycle.Lifecycle[string], namespace string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.named[namespace] {
		delete(h.named, namespace)
		l.ReportHoldup(namespace, allLists, nil)
	}
}
