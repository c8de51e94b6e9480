package informerset

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/listwatch"
)

// A Client lists and watches one kind. Typed, generated, dynamic and metadata clients all fit,
// and L is their list type. The sources in package resolver take the same type. Its methods are:
//
//	List(ctx context.Context, opts metav1.ListOptions) (L, error)
//	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
//
// A watch that also has the methods Await() and Next() (watch.Event, bool) is read through them,
// and so needs no goroutine of its own. Await blocks until an event begins to arrive. Next returns
// that event, or reports false once the watch has ended. Both must return when Stop is called or
// ctx ends.
type Client[L runtime.Object] = listwatch.Client[L]

// Reflector feeds a View from one list and watch per key. It stops at once, also
// during an outage, and reports every failed request in status. Every list is
// paged and consistent, so the View never goes back in time.
//
// A kind that may be listed but not watched is Degraded, not Failed, and is
// listed again at least every 30 seconds.
//
// clientFor is usually a method value, such as clientset.CoreV1().Pods or
// dynamicClient.Resource(gvr).Namespace. If it returns a wrapper of your own, that
// should have the real client in a field, so that its requests wait only for those to the
// same server.
func Reflector[K comparable, T metav1.Object, L runtime.Object, C Client[L]](
	clientFor func(key K) C, opts FeedOptions[T],
) Feed[K, T] {
	common := opts.loopOptions()
	// newLoop must stay apart from fill. Its copies of the options take about 700 bytes, which
	// would otherwise stay on the stack of every idle watch. Package listwatch says why that must
	// stay under about 1.2 KiB.
	newLoop := func(to sink[K, T]) (run func(context.Context)) {
		own := &reflectorSink[K, T]{sink: to}
		opts := to.forFirstList(common)
		opts.Listing = own.beginList
		opts.Summarized = own.noteSummary
		return listwatch.Prepare[L](clientFor(to.key()), opts, own)
	}
	fill := func(ctx context.Context, to sink[K, T]) error {
		run := newLoop(to)
		run(ctx)
		return nil
	}
	return Feed[K, T]{
		opts:      opts,
		mode:      "reflector",
		clients:   identify[K, L](clientFor),
		err:       requireArguments(clientFor != nil),
		newFeeder: perKey(fill),
	}
}

// A reflectorSink is the listwatch.Sink of one key. It adds the revisions to what a sink does.
type reflectorSink[K comparable, T metav1.Object] struct {
	sink[K, T]
	listedAt uint64 // the revision of the list that Replace is about to receive
}

// beginList forgets the bytes of a list that has failed.
func (r *reflectorSink[K, T]) beginList() { r.setIncoming(0) }

func (r *reflectorSink[K, T]) noteSummary(summary listwatch.Summary) { r.listedAt = summary.Revision }

func (r *reflectorSink[K, T]) Replace(list []store.Item[T]) { r.ApplyList(list, r.listedAt) }

func (r *reflectorSink[K, T]) Put(obj runtime.Object) {
	r.ApplyEvent(r.s.view.decodeEvent(obj, false))
}

func (r *reflectorSink[K, T]) Delete(obj runtime.Object) {
	r.ApplyEvent(r.s.view.decodeEvent(obj, true))
}
