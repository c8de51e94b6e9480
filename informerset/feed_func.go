package informerset

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/listwatch"
)

// A Sink takes one key's objects from a feed of your own. Its methods are safe for
// concurrent use, and never wait for a handler. Objects must not be changed after
// they are passed in.
type Sink interface {
	// Put adds or updates an object. One with a new UID replaces its namesake.
	Put(obj runtime.Object)
	// Delete needs only the object's namespace and name.
	Delete(obj runtime.Object)
	// Replace makes objs all that there are. Handlers receive the difference,
	// which leaves out objects that are equal to those held.
	Replace(objs []runtime.Object)
	// Synced makes the objects readable, and clears the error of Report.
	Synced()
	// Report says that the objects may be stale. Before Synced, that fails the key's
	// start; afterwards it marks the key Degraded. Nil clears it.
	Report(err error)
}

// FromFunc feeds a View from a function of your own, for objects that come from
// somewhere other than a list and a watch. feed is called for each run of each key,
// once it is that key's turn, and may block until ctx ends. An error
// or a panic is reported, and feed is called again with backoff; the objects stay.
// Returning nil counts as Synced.
func FromFunc[K comparable, T metav1.Object](feed func(ctx context.Context, key K, sink Sink) error, opts FeedOptions[T]) Feed[K, T] {
	fill := func(ctx context.Context, to sink[K, T]) error {
		done, err := to.awaitTurn(ctx)
		if err != nil {
			return err
		}
		slow := listwatch.IfSlow(func() { to.Trouble(errNoSync) })
		answered := sync.OnceFunc(func() {
			slow()
			done()
		})
		defer answered()
		err = feed(ctx, to.key(), funcSink[K, T]{to, answered})
		answered()
		if err == nil && ctx.Err() == nil {
			to.Watching()
		}
		return err
	}
	return Feed[K, T]{opts: opts, mode: "func", origin: &factoryID{}, err: required(feed != nil), newFeeder: each(fill)}
}

type funcSink[K comparable, T metav1.Object] struct {
	to       sink[K, T]
	answered func()
}

func (s funcSink[K, T]) Put(obj runtime.Object) { s.to.Put(obj) }

// Delete gives handlers the object that was held, as obj may be a stub.
func (s funcSink[K, T]) Delete(obj runtime.Object) {
	s.to.apply(store.Item[T]{Name: s.to.s.view.decode(obj, true).Name, Gone: true})
}

func (s funcSink[K, T]) Replace(objs []runtime.Object) {
	list := make([]store.Item[T], len(objs))
	for i, obj := range objs {
		list[i] = s.to.Keep(obj)
	}
	s.to.Replace(list)
}

func (s funcSink[K, T]) Synced() {
	s.answered()
	s.to.Watching()
}

func (s funcSink[K, T]) Report(err error) {
	if err != nil {
		s.answered()
	}
	s.to.report(err, err != nil)
}
