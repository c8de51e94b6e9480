package informerset

import (
	"context"
	"errors"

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
// and so needs no goroutine of its own. Await blocks until an event begins to arrive, and Next
// reports false once the watch has ended. Stop and the end of ctx must end both.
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
	request := opts.request()
	prepare := func(to sink[K, T]) func(context.Context) {
		own := &reflectorSink[K, T]{sink: to}
		opts := to.requests(request)
		opts.Listing = own.begin
		opts.Summarized = own.noteSummary
		return listwatch.Prepare[L](clientFor(to.key()), opts, own)
	}
	fill := func(ctx context.Context, to sink[K, T]) error {
		prepare(to)(ctx)
		return nil
	}
	return Feed[K, T]{opts: opts, mode: "reflector", clients: clientsOf[K, L](clientFor), err: required(clientFor != nil), newFeeder: each(fill)}
}

// A reflectorSink is a sink that is also told the revisions.
type reflectorSink[K comparable, T metav1.Object] struct {
	sink[K, T]
	listedAt uint64
}

func (r *reflectorSink[K, T]) begin() { r.expect(0) }

func (r *reflectorSink[K, T]) noteSummary(summary listwatch.Summary) { r.listedAt = summary.Revision }

func (r *reflectorSink[K, T]) Replace(list []store.Item[T]) {
	r.sink.Replace(list)
	r.reach(r.listedAt)
}

func (r *reflectorSink[K, T]) Put(obj runtime.Object)    { r.receive(r.s.view.decodeEvent(obj, false)) }
func (r *reflectorSink[K, T]) Delete(obj runtime.Object) { r.receive(r.s.view.decodeEvent(obj, true)) }

func required(given bool) error {
	if !given {
		return errors.New("the Feed was given a nil argument")
	}
	return nil
}
