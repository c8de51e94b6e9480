package buildermgr

import (
	"cmp"
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// builders are those of one run of one namespace.
type builders struct {
	watcher      *EnvironmentWatcher
	scope        *lifecycle.Scope[string]
	namespace    string
	environments adapter.Mirror[*fission.Environment]
	// current has the builders that the host was last asked for, by Environment name.
	current adapter.Map[*builderState]

	sweeper  *adapter.Sweeper[*fission.Environment]
	orphans  adapter.Map[*Builder] // It is by the builder's name.
	removals *kit.Queue[string, string]
}

type builderState struct {
	Builder
	isEnsured bool // Only its Environment's task touches this.
}

func newBuilders(w *EnvironmentWatcher, scope *lifecycle.Scope[string]) *builders {
	b := &builders{watcher: w, scope: scope, namespace: scope.Key()}
	b.environments = adapter.Mirror[*fission.Environment]{Kind: "environment", IsDesired: desiresBuilder, Ensure: b.ensure, Remove: b.remove}
	b.sweeper = adapter.NewSweeper(scope, w.cluster, w.environments, (*adapter.Watches).Environments)
	b.removals = kit.NewQueue(scope, "builder", adapter.Workers, b.removeOrphan)
	return b
}

func (b *builders) start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	w := b.watcher
	// The objects are followed first, so that no loss falls between an EnsureBuilder and that.
	err := errors.Join(
		followObjects(ctx, scope, b, w.deployments),
		followObjects(ctx, scope, b, w.services),
		b.environments.Start(ctx, scope, w.environments),
	)
	if err != nil {
		return err
	}
	b.sweep("")
	return nil
}

func followObjects[T metav1.Object](ctx context.Context, scope *lifecycle.Scope[string], b *builders, view *informerset.View[string, T]) error {
	return adapter.Follow(ctx, scope, view, func(e informerset.Event[string, T]) {
		switch {
		case e.Type == informerset.Deleted && b.isCurrent(e.Object):
			b.environments.Lost(e.Object.GetLabels()[labelName])
		case e.Type == informerset.Added && !e.Initial:
			b.sweeper.Check(leftoverOf(b, view, e.Object))
		}
	})
}

// isCurrent reports whether obj is part of a builder that the host was last asked for.
func (b *builders) isCurrent(obj metav1.Object) bool {
	state := b.current.Get(obj.GetLabels()[labelName])
	return state != nil && state.Environment.ResourceVersion == obj.GetLabels()[labelVersion]
}

func (b *builders) ensure(ctx context.Context, env *fission.Environment, hasLoss bool) error {
	state := b.current.Get(env.Name)
	isLost := state != nil && hasLoss && env.DeletionTimestamp == nil && !b.exists(state.Builder)
	// A lost builder comes back under the name that a replica which starts now would give
	// it. Otherwise two replicas would delete each other's for as long as they overlap.
	isRenamed := isLost && state.Environment.ResourceVersion != env.ResourceVersion
	isOutdated := state != nil && !adapter.SameSpec(state.Environment, env)
	var abandoned error
	if isOutdated || isRenamed {
		abandoned = b.remove(ctx, env)
		if abandoned != nil && !lifecycle.IsPermanent(abandoned) {
			return abandoned
		}
		state = nil
	}
	if state == nil {
		state = &builderState{Builder: b.watcher.newBuilder(env)}
		b.current.Set(env.Name, state)
		b.sweep(env.Name) // An earlier run's builder may have been current until an edit just now.
	}
	if state.isEnsured && !isLost {
		return nil
	}
	err := b.watcher.host.EnsureBuilder(ctx, state.Builder)
	state.isEnsured = err == nil
	return cmp.Or(err, abandoned)
}

func (b *builders) exists(builder Builder) bool {
	_, deploymentErr := b.watcher.deployments.Get(builder.Namespace, builder.Name)
	_, serviceErr := b.watcher.services.Get(builder.Namespace, builder.Name)
	return deploymentErr == nil && serviceErr == nil
}

func (b *builders) remove(ctx context.Context, env *fission.Environment) error {
	builder := b.watcher.newBuilder(env)
	if state := b.current.Get(env.Name); state != nil {
		builder = state.Builder
		state.isEnsured = false
	}
	err := b.watcher.host.DeleteBuilder(ctx, builder)
	if err == nil || lifecycle.IsPermanent(err) {
		b.current.Delete(env.Name)
	}
	return err
}
