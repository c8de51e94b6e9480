package adapter

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// A Leftover is an object of the host's, such as a Deployment, that may have lost its owner.
type Leftover struct {
	object metav1.Object
	// isLive reports whether the object still exists, and nobody has asked for its deletion.
	isLive func() bool
}

// Leftovers returns a Leftover for each of objs, which come from view. They are only candidates:
// Sweeper.Check decides which are orphans.
func Leftovers[T metav1.Object](view *informerset.View[string, T], objs ...T) (leftovers []Leftover) {
	for _, obj := range objs {
		isLive := func() bool {
			now, err := view.Get(obj.GetNamespace(), obj.GetName())
			return err == nil && now.GetUID() == obj.GetUID() && now.GetDeletionTimestamp() == nil
		}
		leftovers = append(leftovers, Leftover{object: obj, isLive: isLive})
	}
	return leftovers
}

// LeftoversIn returns a Leftover for each of view's objects in namespace.
func LeftoversIn[T metav1.Object](view *informerset.View[string, T], namespace string) []Leftover {
	// The lookup fails only once the watch has stopped.
	objs, _ := view.List(namespace)
	return Leftovers(view, objs...)
}

// FollowObjects follows one kind of the host's objects until scope stops, and returns as Follow
// does. It calls onDeleted for each object that is deleted. It gives sweeper each object that
// appears later, because a request may have created it for an owner that was just deleted. It does
// not check the objects that already exist, so the caller must.
func FollowObjects[T, Owner metav1.Object](
	ctx context.Context, scope *lifecycle.Scope[string], view *informerset.View[string, T],
	sweeper *Sweeper[Owner], onDeleted func(metav1.Object),
) error {
	return Follow(ctx, scope, view, func(e informerset.Event[string, T]) {
		switch {
		case e.Type == informerset.Deleted:
			onDeleted(e.Object)
		case e.Type == informerset.Added && !e.Initial:
			sweeper.Check(Leftovers(view, e.Object))
		}
	})
}
