package informerset

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/listwatch"
)

// A Client lists and watches one kind. Typed, generated, dynamic and metadata
// clients all fit; L is their list type.
type Client[L runtime.Object] interface {
	List(ctx context.Context, opts metav1.ListOptions) (L, error)
	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
}

// Reflector feeds a View from one client-go Reflector per key. It stops at
// once, also during an outage, and reports every failed request in status.
//
// A plain first list counts as synced once the watch has a connection, so a
// watch that is then forbidden usually shows as Degraded, not Failed.
//
// clientFor is usually a method value, such as clientset.CoreV1().Pods or
// dynamicClient.Resource(gvr).Namespace.
func Reflector[K comparable, T metav1.Object, L runtime.Object, C Client[L]](
	clientFor func(key K) C, opts FeedOptions[T],
) Feed[K, T] {
	f := reflectorFiller[K, T](func(s *stream[K, T]) {
		listwatch.Run[L](s.ctx, clientFor(s.run.key), opts.request(), streamSink[K, T]{s})
	})
	return Feed[K, T]{opts: opts, mode: "reflector", err: required(clientFor != nil), newFiller: func() filler[K, T] { return f }}
}

func required(given bool) error {
	if !given {
		return errors.New("the Feed was given a nil argument")
	}
	return nil
}

type reflectorFiller[K comparable, T metav1.Object] func(*stream[K, T])

func (f reflectorFiller[K, T]) Fill(s *stream[K, T]) error {
	f(s)
	return nil
}

// Release has nothing to do: the watch ends with Fill.
func (reflectorFiller[K, T]) Release(*stream[K, T]) {}

type streamSink[K comparable, T metav1.Object] struct{ *stream[K, T] }

func (s streamSink[K, T]) Put(obj runtime.Object)    { s.apply(s.view.decode(obj, false)) }
func (s streamSink[K, T]) Delete(obj runtime.Object) { s.apply(s.view.decode(obj, true)) }

func (s streamSink[K, T]) Replace(objs []runtime.Object) { s.replace(s.view.decodeAll(objs)) }

func (s streamSink[K, T]) Watching() {
	s.markSynced() // first, so that a key that turns Active can be read
	s.trouble(nil, false)
}

func (s streamSink[K, T]) Trouble(err error) { s.trouble(err, !errors.Is(err, listwatch.ErrSlow)) }
