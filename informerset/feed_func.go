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
	// Delete removes an object, of which it needs only the namespace and name. Handlers receive the
	// version that the View held.
	Delete(obj runtime.Object)
	// Replace makes objs all the objects that there are. Handlers receive only the difference, and
	// so nothing for an object that equals the one held.
	Replace(objs []runtime.Object)
	// Synced makes the objects readable, and clears the error of Report.
	Synced()
	// Report says that the objects may be stale. Before Synced, that fails the key's
	// start; afterwards it marks the key Degraded. Nil clears it.
	Report(err error)
}

// FromFunc feeds a View from a function of your own, for objects that come from somewhere other
// than a list and a watch. feed is called for each run of each key, and may block until ctx ends.
// When many keys start together, the calls are paced as lists are.
//
// Returning nil counts as Sink.Synced. An error or a panic is reported, the objects stay, and feed
// is called again with backoff.
func FromFunc[K comparable, T metav1.Object](
	feed func(ctx context.Context, key K, sink Sink) error, opts FeedOptions[T],
) Feed[K, T] {
	fill := func(ctx context.Context, to sink[K, T]) error {
		leaveGate, err := to.awaitAdmission(ctx)
		if err != nil {
			return err
		}
		stopSlowTimer := listwatch.IfSlow(func() { to.Trouble(errNoSync) })
		answered := sync.OnceFunc(func() {
			stopSlowTimer()
			leaveGate()
		})
		// This covers a panic of feed.
		defer answered()
		err = feed(ctx, to.key(), funcSink[K, T]{to: to, answered: answered})
		answered()
		if err == nil && ctx.Err() == nil {
			to.Watching()
		}
		return err
	}
	return Feed[K, T]{
		opts:      opts,
		mode:      "func",
		origin:    &feedOrigin{},
		err:       requireArguments(feed != nil),
		newFeeder: perKey(fill),
	}
}

// A funcSink is the Sink that a user's function is given.
type funcSink[K comparable, T metav1.Object] struct {
	to       sink[K, T]
	answered func() // called once the function has synced or failed
}

func (s funcSink[K, T]) Put(obj runtime.Object) { s.to.Put(obj) }

// Delete gives handlers the object that was held, as obj may be a stub.
func (s funcSink[K, T]) Delete(obj runtime.Object) {
	name := s.to.s.view.decode(obj, true).Name
	s.to.apply(store.Item[T]{Name: name, Gone: true})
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
	s.to.reportHealth(err, err != nil)
}
