package controllerruntime

import (
	"sync"

	"github.com/tenure/tenure/lifecycle"
)

// allLists names, in status, the work that a tenant holds up while it cannot be read.
const allLists = "lists over all namespaces"

// holdups are the tenants that status names as keeping lists from being complete.
type holdups struct {
	mu    sync.Mutex
	named map[string]bool
}

// report shows in status that namespace holds up Lists. It keeps the first cause, so that Lists which
// keep failing cost little.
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

// clear takes back the report for namespace, if there is one.
func (h *holdups) clear(l *lifecycle.Lifecycle[string], namespace string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.named[namespace] {
		delete(h.named, namespace)
		l.ReportHoldup(namespace, allLists, nil)
	}
}
