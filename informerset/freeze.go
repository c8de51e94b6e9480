package informerset

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset/internal/store"
)

// Freeze makes reads outlast a shutdown, for readers such as webhooks that stop after the
// Lifecycle. Once a key that is desired now has stopped, Get, List and ByIndex answer from
// what it last held. Freeze never blocks, and copies no object.
func (v *View[K, T]) Freeze() {
	frozen := map[K]keptStream[K, T]{}
	for _, key := range v.set.desired() {
		if v.isFor(key) {
			frozen[key] = v.keep(key)
		}
	}
	v.frozen.Store(&frozen)
}

// A keptStream has a stream's objects even after it has been released. It is the zero value for
// a key that cannot be read.
type keptStream[K comparable, T metav1.Object] struct {
	stream  *stream[K, T]
	objects *store.Store[T]
}

func (v *View[K, T]) keep(key K) keptStream[K, T] {
	if s := v.stream(key); s != nil && s.open() {
		if objects := (sink[K, T]{s}).store(); objects != nil {
			return keptStream[K, T]{s, objects}
		}
	}
	last, _ := v.frozenKey(key)
	return last
}

func (v *View[K, T]) frozenKey(key K) (last keptStream[K, T], wasDesired bool) {
	if frozen := v.frozen.Load(); frozen != nil {
		last, wasDesired = (*frozen)[key]
	}
	return last, wasDesired
}
