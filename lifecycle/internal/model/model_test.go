package model

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/lifecycle"
)

// A model is what one sequence expects of its Lifecycle. Its check methods are called with mu held.
type model struct {
	lc           *lifecycle.Lifecycle[int]
	dependencies [][]int // of each subscriber

	mu         sync.Mutex
	keys       [keyCount]keyModel
	shutDown   bool
	violations []string
}

// A keyModel is the desired state of one key, and the script and the attempts of its subscribers.
type keyModel struct {
	desired  bool
	retained bool
	version  string
	// ends holds the cause of each run that has been told to end. Its length
	// numbers the current run.
	ends []lifecycle.Cause

	onStart   [maxSubscribers]behaviour
	onCleanup [maxSubscribers]behaviour
	attempts  [maxSubscribers]*attempt // nil once its stop is over
}

// endRun notes that the current run, if there is one, has been told to end.
func (k *keyModel) endRun(cause lifecycle.Cause) {
	if k.desired {
		k.ends = append(k.ends, cause)
	}
}

// undesire notes that the key must stop.
func (k *keyModel) undesire(cause lifecycle.Cause) {
	k.endRun(cause)
	k.desired = false
	k.retained = false
}

func (k *keyModel) hasAttempts() bool { return k.attempts != [maxSubscribers]*attempt{} }

// isEnding reports whether the run of a has been told to end.
func (k *keyModel) isEnding(a *attempt) bool { return a.run < len(k.ends) }

func (m *model) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

// expect notes a violation of the numbered guarantee of docs/guarantees.md, unless the condition holds.
func (m *model) expect(holds bool, guarantee int, format string, args ...any) {
	if !holds {
		m.violations = append(m.violations, fmt.Sprintf("guarantee %d: ", guarantee)+fmt.Sprintf(format, args...))
	}
}

// checkStart checks that subscriber i may start now.
func (m *model) checkStart(s *lifecycle.Scope[int], i int) {
	key := s.Key()
	k := &m.keys[key]
	m.expect(k.desired && !m.shutDown, 3, "key %d started though it is not desired", key)
	m.expect(s.Version() == k.version, 2, "key %d started at version %q, not %q", key, s.Version(), k.version)
	for j, other := range k.attempts {
		if other != nil {
			m.expect(j != i && !k.isEnding(other), 2, "key %d: subscriber %d started before %d had stopped", key, i, j)
		}
	}
	for _, j := range m.dependencies[i] {
		dependency := k.attempts[j]
		isUp := dependency != nil && dependency.up && dependency.scope.Context().Err() == nil
		m.expect(isUp, 5, "key %d: %d started without %d", key, i, j)
	}
}

// checkStop checks that subscriber i may stop now, and for the cause that ctx gives.
func (m *model) checkStop(ctx context.Context, a *attempt, i int) {
	key := a.scope.Key()
	k := &m.keys[key]
	for j, dependencies := range m.dependencies {
		if slices.Contains(dependencies, i) {
			m.expect(k.attempts[j] == nil, 5, "key %d: %d stopped before its dependant %d", key, i, j)
		}
	}
	cause := lifecycle.CauseOf(ctx)
	if cause == lifecycle.CauseFailed {
		m.expect(m.hasFailed(k, i), 5, "key %d: %d was restarted for another's failure", key, i)
		return
	}
	m.expect(k.isEnding(a) && k.ends[a.run] == cause, 7,
		"key %d run %d stopped with %v; its runs were told to end with %v", key, a.run, cause, k.ends)
}

// hasFailed reports whether subscriber i has failed, or one that it depends on.
func (m *model) hasFailed(k *keyModel, i int) bool {
	if k.attempts[i] != nil && k.attempts[i].failed {
		return true
	}
	return slices.ContainsFunc(m.dependencies[i], func(j int) bool { return m.hasFailed(k, j) })
}

// checkAtRest compares key's status with the model, once nothing more can happen at that instant.
func (m *model) checkAtRest(key int) {
	status, known := m.lc.Status(key)
	k := &m.keys[key]
	allUp := true
	for i, a := range k.attempts[:len(m.dependencies)] {
		if a == nil || !a.up || a.failed || k.isEnding(a) {
			allUp = false
		}
		if a != nil && k.isEnding(a) {
			isCancelled := a.startCtx == nil || a.startCtx.Err() != nil
			m.expect(isCancelled, 3, "key %d: the start of %d was not cancelled", key, i)
			m.expect(status.Phase == lifecycle.Stopping, 1, "key %d is %v while an old run lives", key, status.Phase)
		}
	}
	m.expect(known == (k.desired || k.hasAttempts()), 1, "key %d: known is %v", key, known)
	m.expect(status.Desired == k.desired && status.Retained == k.retained, 10,
		"key %d: %+v, but the model has %+v", key, status, *k)
	m.expect((status.Phase == lifecycle.Active) == allUp, 10,
		"key %d is %v, and all are up is %v", key, status.Phase, allUp)

	for _, sub := range status.Subscribers {
		if sub.Phase == lifecycle.Failed {
			m.expect(sub.Err != nil && sub.Failures > 0, 10, "key %d: %+v", key, sub)
			m.expect(!sub.NextRetry.IsZero() || lifecycle.IsPermanent(sub.Err), 6, "key %d: no retry for %+v", key, sub)
		}
		m.expect(time.Until(sub.NextRetry) <= 30*time.Second, 6, "key %d: a late retry for %+v", key, sub)
	}
}
