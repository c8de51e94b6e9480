package informerset

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// An OnLeftScope says what it means to a client-go handler that obj is no longer
// watched, for which client-go has no event. lifecycle.CauseOf and Gone work
// on ctx when the key stops.
type OnLeftScope func(ctx context.Context, h cache.ResourceEventHandler, obj metav1.Object)

// IgnoreLeftScope is the OnLeftScope for a handler whose OnDelete destroys anything.
func IgnoreLeftScope(context.Context, cache.ResourceEventHandler, metav1.Object) {}

// LeftScopeAsDelete is the OnLeftScope for a handler whose OnDelete only forgets
// the object, which may well still exist.
func LeftScopeAsDelete(_ context.Context, h cache.ResourceEventHandler, obj metav1.Object) {
	h.OnDelete(obj)
}

// Bridge makes a Handler of a client-go handler, for Handle or HandleScope. h never
// gets a tombstone. Given to Handle, it is called for several keys at once.
//
// If either argument is nil, so is the Handler, which those two report.
func (v *View[K, T]) Bridge(h cache.ResourceEventHandler, left OnLeftScope) Handler[K, T] {
	if h == nil || left == nil {
		return nil
	}
	return func(ctx context.Context, e Event[K, T]) {
		switch e.Type {
		case Added:
			h.OnAdd(e.Object, e.Initial)
		case Updated:
			h.OnUpdate(e.Old, e.Object)
		case Deleted:
			h.OnDelete(e.Object)
		case LeftScope:
			left(ctx, h, e.Object)
		}
	}
}
