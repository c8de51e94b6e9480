package poolmgr

import (
	"context"
	"errors"
	"time"

	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/internal/problems"
)

const defaultIdleTimeout = 2 * time.Minute

// ReapIdle implements executor.Reapable. It evicts specialized pods that have
// been idle for their function's idletimeout, or two minutes, and queues their
// deletion. It keeps pods in use, those of "infinite" Environments, and up to
// retainPods live ones of each function's current spec. A specialized pod that the Cache
// does not hold, as after a cold start that was given up, goes after that time too.
func (m *Manager) ReapIdle(_ context.Context, namespace string) error {
	t, err := m.tenants.Find(namespace)
	if err != nil {
		return err
	}
	t.scheduleChecksOfUncachedPods()
	services, err := m.cache.List(namespace)
	retained := map[string]int{}
	for _, s := range services {
		err = problems.Join(err, t.reap(s, retained))
	}
	return err
}

// isUsable reports whether the Cache's Take may return s. It refuses a pod that is not ready, or is
// queued for deletion. It accepts one that the watch lacks, because the Cache has already dropped
// any pod whose deletion the watch has shown.
func (m *Manager) isUsable(s executor.Service) bool {
	t, isServed := m.tenants.Get(s.Function.Namespace)
	if !isServed {
		return false
	}
	pod, _ := t.pod(s.Name)
	if pod == nil {
		return true
	}
	return adapter.IsReady(pod) && !t.isDeleting(pod)
}

// reap evicts s and queues the deletion of its pod, if s is idle and not retained. retained counts
// the pods that this round has kept so far, by function.
func (t *tenant) reap(s executor.Service, retained map[string]int) error {
	shared := t.manager.shared
	namespace := t.scope.Key()
	fn, fnErr := adapter.NilIfAbsent(shared.Functions().Get(namespace, s.Function.Name))
	env, envErr := adapter.NilIfAbsent(shared.Environments().Get(namespace, s.Function.Spec.Environment.Name))
	pod, podErr := adapter.NilIfAbsent(t.pod(s.Name))
	if err := errors.Join(fnErr, envErr, podErr); err != nil {
		return err
	}
	if pod == nil {
		// The pod was deleted before it was added to the Cache.
		t.manager.cache.Evict(s)
		return nil
	}
	if fn != nil && fn.UID != s.Function.UID {
		fn = nil
	}
	if env != nil && isInfinite(env) {
		if fn == nil {
			// The pod stays, for its other functions.
			t.manager.cache.Evict(s)
		}
		return nil
	}
	isAlive := adapter.IsActive(pod)
	isCurrent := fn != nil && adapter.SameSpec(fn, s.Function)
	if isAlive && isCurrent && retained[fn.Name] < fn.Spec.RetainPods {
		retained[fn.Name]++
		return nil
	}
	if !s.IsIdle(fn, defaultIdleTimeout) {
		return nil
	}
	isEvicted := t.manager.cache.EvictUnused(s)
	if isEvicted {
		t.queueDeletion(pod)
	}
	return nil
}
