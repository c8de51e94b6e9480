package buildermgr

import (
	"cmp"
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// builders keeps the builders of one run of one namespace.
type builders struct {
	watcher      *EnvironmentWatcher
	scope        *lifecycle.Scope[string]
	namespace    string
	environments adapter.Mirror[*fission.Environment]
	// current has the builders that the host was last asked for, by Environment name.
	current adapter.Map[*builderState]

	// sweeper finds the builders that nothing desires.
	sweeper *adapter.Sweeper[*fission.Environment]
	// orphans holds those builders, by name, until removals has had the host delete them.
	orphans  adapter.Map[*Builder]
	removals *kit.Queue[string, string]
}

// A builderState is a builder that the host has been asked for.
type builderState struct {
	Builder
	// isEnsured says that the last EnsureBuilder succeeded. Only ensure and remove use it, and they
	// never overlap for one Environment.
	isEnsured bool
}

func newBuilders(w *EnvironmentWatcher, scope *lifecycle.Scope[string]) *builders {
	b := &builders{watcher: w, scope: scope, namespace: scope.Key()}
	b.environments = adapter.Mirror[*fission.Environment]{
		Kind:      "environment",
		IsDesired: desiresBuilder,
		Ensure:    b.ensure,
		Remove:    b.remove,
	}
	b.sweeper = adapter.NewSweeper(scope, adapter.SweeperConfig[*fission.Environment]{
		Cluster:       w.cluster,
		Owners:        w.environments,
		DeclareOwners: (*adapter.Watches).Environments,
		IsOrphan:      b.isOrphan,
		Remove:        b.queueOrphan,
	})
	b.removals = kit.NewQueue(scope, "builder", adapter.Workers, b.removeOrphan)
	return b
}

func (b *builders) start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	w := b.watcher
	// Deployments and Services are followed before the first EnsureBuilder, so that no deletion is
	// missed.
	err := errors.Join(
		adapter.FollowObjects(ctx, scope, w.deployments, b.sweeper, b.onObjectDeleted),
		adapter.FollowObjects(ctx, scope, w.services, b.sweeper, b.onObjectDeleted),
		b.environments.Start(ctx, scope, w.environments),
	)
	if err != nil {
		return err
	}
	b.sweepAll()
	return nil
}

// onObjectDeleted repairs a current builder whose Deployment or Service is deleted by hand.
func (b *builders) onObjectDeleted(obj metav1.Object) {
	if b.isCurrent(obj) {
		b.environments.Lost(obj.GetLabels()[labelName])
	}
}

// isCurrent reports whether obj is part of a builder that the host was last asked for.
func (b *builders) isCurrent(obj metav1.Object) bool {
	state := b.current.Get(obj.GetLabels()[labelName])
	return state != nil && state.Environment.ResourceVersion == obj.GetLabels()[labelVersion]
}

// ensure has the host create env's builder. If env's spec has changed, the old builder is deleted
// first. A deletion that fails permanently is reported, but does not hold up the new builder.
func (b *builders) ensure(ctx context.Context, env *fission.Environment, hasLoss bool) error {
	state := b.current.Get(env.Name)
	needsRepair := hasLoss && env.DeletionTimestamp == nil
	isLost := needsRepair && state != nil && !b.exists(state.Builder)
	// A lost builder comes back under the name that a replica which starts now would give
	// it. Otherwise two replicas would delete each other's for as long as they overlap.
	isRenamed := isLost && state.Environment.ResourceVersion != env.ResourceVersion
	isOutdated := state != nil && !adapter.SameSpec(state.Environment, env)
	var removeErr error
	if isOutdated || isRenamed {
		removeErr = b.remove(ctx, env)
		if adapter.IsRetried(removeErr) {
			return removeErr
		}
		state = nil
	}
	if state == nil {
		state = &builderState{Builder: b.watcher.newBuilder(env)}
		b.current.Set(env.Name, state)
		// An earlier run's builder may have been current until the edit that led here.
		b.sweep(env.Name)
	}
	if state.isEnsured && !isLost {
		return nil
	}
	err := b.watcher.host.EnsureBuilder(ctx, state.Builder)
	state.isEnsured = err == nil
	return cmp.Or(err, removeErr)
}

// exists reports whether the watches show both of builder's objects.
func (b *builders) exists(builder Builder) bool {
	_, deploymentErr := b.watcher.deployments.Get(builder.Namespace, builder.Name)
	_, serviceErr := b.watcher.services.Get(builder.Namespace, builder.Name)
	return deploymentErr == nil && serviceErr == nil
}

// remove has the host delete env's builder, and forgets that unless the call is to be retried.
func (b *builders) remove(ctx context.Context, env *fission.Environment) error {
	builder := b.watcher.newBuilder(env)
	if state := b.current.Get(env.Name); state != nil {
		builder = state.Builder
		state.isEnsured = false
	}
	err := b.watcher.host.DeleteBuilder(ctx, builder)
	if !adapter.IsRetried(err) {
		b.current.Delete(env.Name)
	}
	return err
}
