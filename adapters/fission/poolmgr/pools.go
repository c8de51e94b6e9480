package poolmgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// An ensuredPool is what EnsurePool was last called with.
type ensuredPool struct {
	// name is the pool's name until the watch shows its Deployment, so that an edit of the
	// Environment meanwhile makes no second one.
	name string
	// environment is nil unless the call has succeeded.
	environment *fission.Environment
}

// poolOf returns env's pool, and the surplus Deployments that env has besides. The pool gets the
// newest Deployment, so that replicas which overlap during a rollout keep the same one.
func (t *tenant) poolOf(env *fission.Environment) (pool Pool, surplus []*appsv1.Deployment) {
	pool = Pool{Environment: env, Namespace: t.podNamespace, Name: poolName(env), Size: poolSize(env)}
	if last := t.ensured.Get(string(env.UID)); last != nil {
		pool.Name = last.name
	}
	// The lookup fails only once the watch has stopped.
	deployments, _ := t.manager.deployments.ByIndex(t.podNamespace, adapter.LabelEnvironmentUID, string(env.UID))
	if env.UID == "" || len(deployments) == 0 {
		return pool, nil
	}
	slices.SortFunc(deployments, comparePools)
	pool.Deployment = deployments[0]
	pool.Name = pool.Deployment.Name
	return pool, slices.DeleteFunc(deployments[1:], isTerminating)
}

// comparePools sorts the newest Deployment first, and those that are being deleted last.
func comparePools(a, b *appsv1.Deployment) int {
	switch {
	case isTerminating(a) == isTerminating(b):
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), strings.Compare(b.Name, a.Name))
	case isTerminating(a):
		return 1
	}
	return -1
}

func isTerminating(d *appsv1.Deployment) bool { return d.DeletionTimestamp != nil }

// poolName returns the name that Fission gives a new pool for this version of env.
func poolName(env *fission.Environment) string {
	// Two parts of this length keep the whole name within a DNS label.
	const part = 18
	name, namespace := env.Name, env.Namespace
	if len(name)+len(namespace) > 2*part {
		name = name[:min(len(name), part)]
		namespace = namespace[:min(len(namespace), part)]
	}
	return strings.ToLower(fmt.Sprintf("poolmgr-%s-%s-%s", name, namespace, env.ResourceVersion))
}

// poolSize returns how many warm pods Fission keeps for env.
func poolSize(env *fission.Environment) int {
	switch {
	case isInfinite(env):
		return 1
	case env.Spec.Version < 3:
		// Fission ignores poolsize before version 3.
		return 3
	}
	return env.Spec.PoolSize
}

// onDeployment repairs a pool whose Deployment was deleted. When a Deployment appears after the
// start, it removes a surplus one or an orphan.
func (t *tenant) onDeployment(e informerset.Event[string, *appsv1.Deployment]) {
	if e.Initial || e.Type == informerset.Updated {
		return
	}
	env, hasEnvironment := t.environmentOf(e.Object)
	switch {
	case hasEnvironment && e.Type == informerset.Deleted:
		t.pools.Lost(env.Name)
	case hasEnvironment:
		if _, surplus := t.poolOf(env); len(surplus) > 0 {
			t.pools.Requeue(env.Name)
		}
	case e.Type == informerset.Added:
		t.sweeper.Check(adapter.Leftovers(t.manager.deployments, e.Object))
	}
}

// ensurePool deletes env's surplus Deployments, and calls EnsurePool. It does nothing if that has
// succeeded for this version of env, and no Deployment is missing or surplus.
func (t *tenant) ensurePool(ctx context.Context, env *fission.Environment, hasLoss bool) error {
	pool, surplus := t.poolOf(env)
	if pool.Size < 0 {
		return lifecycle.Permanent(fmt.Errorf("poolsize %d is negative", pool.Size))
	}
	last := t.ensured.Get(string(env.UID))
	isCurrent := last != nil && last.environment == env && last.name == pool.Name
	isMissing := hasLoss && pool.Deployment == nil && env.DeletionTimestamp == nil
	if isCurrent && !isMissing && len(surplus) == 0 {
		return nil
	}
	// A surplus pool that cannot be deleted must not hold up the one that serves.
	deleteErr := t.deleteDeployments(ctx, pool, surplus)
	t.ensured.Set(string(env.UID), &ensuredPool{name: pool.Name})
	err := t.manager.host.EnsurePool(ctx, pool)
	if adapter.IsSelectorChange(err) && pool.Deployment != nil {
		poolErr := t.manager.host.DeletePool(ctx, pool)
		podsErr := t.deletePodsOf(env)
		return adapter.ReplacementError(err, errors.Join(poolErr, podsErr))
	}
	if err != nil {
		return err
	}
	t.ensured.Set(string(env.UID), &ensuredPool{name: pool.Name, environment: env})
	return deleteErr
}

// deleteDeployments calls DeletePool for each of deployments, and stops at the first error.
func (t *tenant) deleteDeployments(ctx context.Context, pool Pool, deployments []*appsv1.Deployment) error {
	for _, deployment := range deployments {
		pool.Name = deployment.Name
		pool.Deployment = deployment
		if err := t.manager.host.DeletePool(ctx, pool); err != nil {
			return err
		}
	}
	return nil
}

// deletePool deletes the Deployments and the specialized pods of an Environment that is gone.
func (t *tenant) deletePool(ctx context.Context, env *fission.Environment) error {
	// This fails the claims that wait for the Environment's pods.
	t.serveClaims(env.Name)
	pool, surplus := t.poolOf(env)
	poolErr := t.manager.host.DeletePool(ctx, pool)
	surplusErr := t.deleteDeployments(ctx, pool, surplus)
	err := errors.Join(poolErr, surplusErr)
	if !adapter.IsRetried(err) {
		t.ensured.Delete(string(env.UID))
	}
	return errors.Join(err, t.deletePodsOf(env))
}

// deletePodsOf queues the deletion of env's active specialized pods.
func (t *tenant) deletePodsOf(env *fission.Environment) error {
	return t.deleteSpecializedPods(string(env.UID), func(pod *corev1.Pod) bool { return isFrom(pod, env) })
}
