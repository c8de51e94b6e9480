package informerset

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset/internal/store"
)

// Freeze makes reads outlast a shutdown, for readers such as webhooks that stop after the
// Lifecycle. Call it just before the shutdown. Once a key that is desired now has stopped, Get,
// List and ByIndex answer from what it last held, or with ErrNotSynced if it could not be read when
// Freeze was called.
//
// Until then the keys stay current. Freeze never blocks and copies no object, but the objects stay
// in memory as long as the View does.
func (v *View[K, T]) Freeze() {
	frozen := map[K]retainedStore[K, T]{}
	for _, key := range v.set.desired() {
		if v.isFor(key) {
			frozen[key] = v.retain(key)
		}
	}
	v.frozen.Store(&frozen)
}

// A retainedStore keeps a stream's objects readable after the stream has released them. It is the
// zero value for a key that cannot be read.
type retainedStore[K comparable, T metav1.Object] struct {
	stream  *stream[K, T]
	objects *store.Store[T]
}

// retain returns key's store if that can be read, and otherwise the one that Freeze has retained.
func (v *View[K, T]) retain(key K) retainedStore[K, T] {
	if s := v.stream(key); s != nil && s.isReadable() {
		objects := sink[K, T]{s}.ensureStore()
		if objects != nil {
			return retainedStore[K, T]{stream: s, objects: objects}
		}
	}
	last, _ := v.frozenKey(key)
	return last
}

// frozenKey returns what Freeze has retained for key, and whether key was desired then.
func (v *View[K, T]) frozenKey(key K) (last retainedStore[K, T], wasDesired bool) {
	if frozen := v.frozen.Load(); frozen != nil {
		last, wasDesired = (*frozen)[key]
	}
	return last, wasDesired
}
