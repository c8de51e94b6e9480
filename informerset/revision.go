package informerset

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/revision"
)

// Revision returns the resource version of the latest list or event that reads of key reflect. It is
// zero if that is unknown, as it is with feeds other than Reflector and ClusterWide. Compare it only
// with versions of the same kind and key.
func (v *View[K, T]) Revision(key K) uint64 {
	if s := v.stream(key); s != nil {
		return s.revision.Load()
	}
	return 0
}

// WaitForChange blocks until key's Revision is no longer the given one, or the key has stopped,
// or ctx ends. It returns the error of a read if key cannot be read.
func (v *View[K, T]) WaitForChange(ctx context.Context, key K, revision uint64) error {
	s := v.stream(key)
	if s == nil || !s.open() {
		return v.unread(key)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed.Await(ctx, &s.mu, func() bool { return s.revision.Load() != revision || s.state.Load() >= silenced })
}

// A watchEvent is the news about one object, and its place in the watch.
type watchEvent[T metav1.Object] struct {
	store.Item[T]
	revision uint64 // zero if unknown
}

func (d *decoder[T]) decodeEvent(raw runtime.Object, deleted bool) (event watchEvent[T]) {
	if about, err := meta.Accessor(raw); err == nil { // first, because a Transform may clear it
		event.revision = revision.Of(about.GetResourceVersion())
	}
	event.Item = d.decode(raw, deleted)
	return event
}

func (to sink[K, T]) receive(event watchEvent[T]) {
	to.apply(event.Item)
	to.reach(event.revision)
}

// reach follows each change to the store whose revision is known.
func (to sink[K, T]) reach(revision uint64) {
	s := to.s
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revision.Store(revision)
	s.changed.Notify()
}
