package informerset

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// An OnLeftScope tells a client-go handler that obj is no longer watched, for which client-go has
// no event. When the key stops, lifecycle.CauseOf and lifecycle.Gone work on ctx.
type OnLeftScope func(ctx context.Context, h cache.ResourceEventHandler, obj metav1.Object)

// IgnoreLeftScope is an OnLeftScope that does nothing. Use it for a handler whose OnDelete destroys
// anything.
func IgnoreLeftScope(context.Context, cache.ResourceEventHandler, metav1.Object) {}

// LeftScopeAsDelete is an OnLeftScope that calls OnDelete, although the object may well still
// exist. Use it for a handler whose OnDelete only forgets the object.
func LeftScopeAsDelete(_ context.Context, h cache.ResourceEventHandler, obj metav1.Object) {
	h.OnDelete(obj)
}

// Bridge turns a client-go handler into a Handler, for Handle or HandleScope. left decides what h
// receives for LeftScope. h never receives a tombstone. With Handle, it is called for several keys
// at once.
//
// If either argument is nil, so is the Handler. HandleScope then fails, and Handle marks a key
// Degraded at its first event.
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
