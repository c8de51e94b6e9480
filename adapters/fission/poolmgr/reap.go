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
// deletion. It spares pods in use, those of "infinite" Environments, and up to
// retainPods live ones of each function's current spec. A specialized pod that the Cache
// does not hold, as after a cold start that was given up, goes after that time too.
func (m *Manager) ReapIdle(_ context.Context, namespace string) error {
	t, err := m.tenants.Find(namespace)
	if err != nil {
		return err
	}
	t.watchUncached()
	services, err := m.cache.List(namespace)
	retained := map[string]int{}
	for _, s := range services {
		err = problems.Join(err, t.reap(s, retained))
	}
	return err
}

// isUsable refuses a pod that is not ready, or is about to be deleted. The Cache has
// already dropped one that is gone.
func (m *Manager) isUsable(s executor.Service) bool {
	t, isServed := m.tenants.Get(s.Function.Namespace)
	if !isServed {
		return false
	}
	pod, _ := t.pod(s.Name)
	return pod == nil || adapter.IsReady(pod) && t.condemned.Get(pod.Name) == nil
}

func (t *tenant) reap(s executor.Service, retained map[string]int) error {
	shared, namespace := t.manager.shared, t.scope.Key()
	fn, fnErr := adapter.NilIfAbsent(shared.Functions().Get(namespace, s.Function.Name))
	env, envErr := adapter.NilIfAbsent(shared.Environments().Get(namespace, s.Function.Spec.Environment.Name))
	pod, podErr := adapter.NilIfAbsent(t.pod(s.Name))
	if err := errors.Join(fnErr, envErr, podErr); err != nil {
		return err
	}
	if pod == nil {
		t.manager.cache.Evict(s) // Its deletion came before it was added.
		return nil
	}
	if fn != nil && fn.UID != s.Function.UID {
		fn = nil
	}
	if env != nil && isInfinite(env) {
		if fn == nil {
			t.manager.cache.Evict(s) // The pod stays, for its other functions.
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
	if t.manager.cache.EvictUnused(s) {
		t.condemn(pod)
	}
	return nil
}
