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
// retainPods live ones of each function's current spec.
func (m *Manager) ReapIdle(_ context.Context, namespace string) error {
	c, err := m.tenants.Find(namespace)
	if err != nil {
		return err
	}
	services, err := m.cache.List(namespace)
	retained := map[string]int{}
	for _, s := range services {
		err = problems.Join(err, c.reap(s, retained))
	}
	return err
}

func (c *podController) reap(s executor.Service, retained map[string]int) error {
	shared, namespace := c.manager.shared, c.scope.Key()
	fn, fnErr := adapter.NilIfAbsent(shared.Functions().Get(namespace, s.Function.Name))
	env, envErr := adapter.NilIfAbsent(shared.Environments().Get(namespace, s.Function.Spec.Environment.Name))
	pod, podErr := adapter.NilIfAbsent(c.pod(s.Name))
	if err := errors.Join(fnErr, envErr, podErr); err != nil {
		return err
	}
	if fn != nil && fn.UID != s.Function.UID {
		fn = nil
	}
	if env != nil && isInfinite(env) {
		if fn == nil {
			c.manager.cache.Evict(s) // the pod stays, for its other functions
		}
		return nil
	}
	alive := pod != nil && adapter.IsActive(pod)
	if alive && fn != nil && adapter.SameSpec(fn, s.Function) && retained[fn.Name] < fn.Spec.RetainPods {
		retained[fn.Name]++
		return nil
	}
	if !s.IsIdle(fn, defaultIdleTimeout) {
		return nil
	}
	if c.manager.cache.EvictUnused(s) && pod != nil {
		c.condemn(pod)
	}
	return nil
}
