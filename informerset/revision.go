package informerset

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/revision"
)

// Revision returns the resource version, as a number, of the latest list or event that reads of key
// reflect. Use it to read your own writes: once it has reached the version that a write returned,
// reads include that write. Compare it only with versions of the same kind and key.
//
// It is zero if key does not run or the version is unknown, as it is with feeds other than
// Reflector and ClusterWide. A write to an object that the Feed does not select brings no event,
// and does not move it. It can go back after a restore of etcd.
func (v *View[K, T]) Revision(key K) uint64 {
	if s := v.stream(key); s != nil {
		return s.revision.Load()
	}
	return 0
}

// WaitForChange blocks until key's Revision differs from revision, or the key stops, and then
// returns nil. Call it in a loop, with the last result of Revision, until a read shows what you
// wait for.
//
// It returns the error of ctx if that ends first. If key cannot be read, it returns ErrNotWatched
// or ErrNotSynced at once.
func (v *View[K, T]) WaitForChange(ctx context.Context, key K, revision uint64) error {
	s := v.stream(key)
	if s == nil || !s.isReadable() {
		return v.readError(key)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed.Await(ctx, &s.mu, func() bool { return s.revision.Load() != revision || s.isStopped() })
}

// A watchEvent is a decoded event of a watch, with its revision.
type watchEvent[T metav1.Object] struct {
	store.Item[T]
	revision uint64 // zero if unknown
}

// decodeEvent is decode for a feed that knows its revisions.
func (d *decoder[T]) decodeEvent(raw runtime.Object, isDeleted bool) (event watchEvent[T]) {
	// The version is read first, because a Transform may clear it.
	if metadata, err := meta.Accessor(raw); err == nil {
		event.revision = revision.Of(metadata.GetResourceVersion())
	}
	event.Item = d.decode(raw, isDeleted)
	return event
}

// ApplyEvent applies event to the store, and moves the stream on to its revision.
func (to sink[K, T]) ApplyEvent(event watchEvent[T]) {
	to.apply(event.Item)
	to.setRevision(event.revision)
}

// ApplyList replaces the store's objects with list, and moves the stream on to its revision.
func (to sink[K, T]) ApplyList(list []store.Item[T], revision uint64) {
	to.Replace(list)
	to.setRevision(revision)
}

// setRevision records how far the store has come, and wakes the callers of WaitForChange.
func (to sink[K, T]) setRevision(revision uint64) {
	s := to.s
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revision.Store(revision)
	s.changed.Notify()
}
