package buildermgr

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
)

type environmentView = informerset.View[string, *fission.Environment]

// sweepAll removes the builders that nothing desires.
func (b *builders) sweepAll() {
	w := b.watcher
	namespace := w.settings.BuilderNamespaceOf(b.namespace)
	b.sweeper.Check(adapter.LeftoversIn(w.deployments, namespace), adapter.LeftoversIn(w.services, namespace))
}

// sweep is sweepAll for the builders that are labelled with one Environment's name.
func (b *builders) sweep(environment string) {
	w := b.watcher
	namespace := w.settings.BuilderNamespaceOf(b.namespace)
	// The lookups fail only once the watch has stopped.
	deployments, _ := w.deployments.ByIndex(namespace, labelName, environment)
	services, _ := w.services.ByIndex(namespace, labelName, environment)
	b.sweeper.Check(adapter.Leftovers(w.deployments, deployments...), adapter.Leftovers(w.services, services...))
}

// queueOrphan queues the deletion of the builder that obj is part of.
func (b *builders) queueOrphan(obj metav1.Object) {
	b.orphans.Set(obj.GetName(), b.builderOf(obj))
	b.removals.Add(obj.GetName())
}

// isOrphan reports whether obj is provably part of one of the tenant's builders, and environments
// shows that its Environment is gone, desires no builder, or has another resource version.
func (b *builders) isOrphan(environments *environmentView, obj metav1.Object) bool {
	name := obj.GetLabels()[labelName]
	version := obj.GetLabels()[labelVersion]
	if name == "" || version == "" || b.isCurrent(obj) {
		return false
	}
	_, hasOurOwner := adapter.ByUID(environments, b.namespace, ownerUID(obj))
	mapped := b.watcher.settings.BuilderNamespace
	isOwn := hasOurOwner || adapter.BelongsTo(obj, b.namespace, adapter.LabelEnvironmentNamespace, mapped)
	if !isOwn {
		return false
	}
	env, err := environments.Get(b.namespace, name)
	if err != nil {
		// Any other error may be from a malformed Environment, which may well desire the builder.
		return apierrors.IsNotFound(err)
	}
	return !desiresBuilder(env) || env.ResourceVersion != version
}

// ownerUID returns the UID of the Environment that obj was made for, or "".
func ownerUID(obj metav1.Object) string {
	if uid := obj.GetLabels()[adapter.LabelEnvironmentUID]; uid != "" {
		return uid
	}
	if owner := metav1.GetControllerOfNoCopy(obj); owner != nil {
		return string(owner.UID)
	}
	return ""
}

// builderOf returns what obj's labels say of its builder.
func (b *builders) builderOf(obj metav1.Object) *Builder {
	env := &fission.Environment{}
	env.Namespace = b.namespace
	env.Name = obj.GetLabels()[labelName]
	env.ResourceVersion = obj.GetLabels()[labelVersion]
	env.UID = types.UID(ownerUID(obj))
	return &Builder{Environment: env, Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// removeOrphan is the handler of removals.
func (b *builders) removeOrphan(ctx context.Context, name string) error {
	builder := b.orphans.Get(name)
	if builder == nil {
		// The builder was queued for both its Deployment and its Service, and one call has deleted
		// both.
		return nil
	}
	returned := adapter.ReportIfLong(b.scope, "builder "+name)
	defer returned()
	if err := b.watcher.host.DeleteBuilder(ctx, *builder); err != nil {
		return err
	}
	b.orphans.Delete(name)
	return nil
}
