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

type (
	environmentView = informerset.View[string, *fission.Environment]
	leftover        = adapter.Leftover[*fission.Environment]
)

// sweep removes the builders that nothing desires, among those of one Environment's name,
// or for "" among all.
func (b *builders) sweep(environment string) {
	leftovers := leftoversIn(b, b.watcher.deployments, environment)
	b.sweeper.Check(append(leftovers, leftoversIn(b, b.watcher.services, environment)...)...)
}

func leftoversIn[T metav1.Object](b *builders, view *informerset.View[string, T], environment string) (leftovers []leftover) {
	// The lookups fail only once the watch has stopped.
	namespace := b.watcher.settings.BuilderNamespaceOf(b.namespace)
	objs, _ := view.ByIndex(namespace, labelName, environment)
	if environment == "" {
		objs, _ = view.List(namespace)
	}
	for _, obj := range objs {
		leftovers = append(leftovers, leftoverOf(b, view, obj))
	}
	return leftovers
}

func leftoverOf[T metav1.Object](b *builders, view *informerset.View[string, T], obj T) leftover {
	return leftover{
		Object: obj,
		IsOrphan: func(environments *environmentView) bool {
			return b.isOrphan(environments, obj) && adapter.IsLive(view, obj)
		},
		Remove: func() {
			b.orphans.Set(obj.GetName(), b.builderOf(obj))
			b.removals.Add(obj.GetName())
		},
	}
}

func (b *builders) isOrphan(environments *environmentView, obj metav1.Object) bool {
	name, version := obj.GetLabels()[labelName], obj.GetLabels()[labelVersion]
	if name == "" || version == "" || b.isCurrent(obj) {
		return false
	}
	_, hasOurOwner := adapter.ByUID(environments, b.namespace, ownerUID(obj))
	if !hasOurOwner && !adapter.BelongsTo(obj, b.namespace, adapter.LabelEnvironmentNamespace, b.watcher.settings.BuilderNamespace) {
		return false
	}
	env, err := environments.Get(b.namespace, name)
	if err != nil {
		return apierrors.IsNotFound(err) // A malformed Environment may well desire it.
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

func (b *builders) removeOrphan(ctx context.Context, name string) error {
	builder := b.orphans.Get(name)
	if builder == nil {
		return nil // One call has served for both its Deployment and its Service.
	}
	defer adapter.ReportIfLong(b.scope, "builder "+name)()
	if err := b.watcher.host.DeleteBuilder(ctx, *builder); err != nil {
		return err
	}
	b.orphans.Delete(name)
	return nil
}
