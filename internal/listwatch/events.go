package listwatch

import (
	"context"

	"k8s.io/apimachinery/pkg/watch"
)

// A reader gives the events of a watch. A watch may implement it, and then needs no goroutine to
// fill a channel. Such a watch must end when its request's context does, and when Stop is called
// from any goroutine.
type reader interface {
	// Await blocks until an event begins to arrive, or the watch has ended.
	Await()
	// Next returns the event that Await has waited for. It reports false once the watch has ended.
	Next() (watch.Event, bool)
}

// readerOf returns a reader of w that also ends with ctx. requests is the context that w was opened
// with, and cancel ends it. Call release when no more events are needed.
func readerOf(
	ctx, requests context.Context, cancel context.CancelCauseFunc, w watch.Interface,
) (_ reader, release func() bool) {
	if direct, ok := w.(reader); ok {
		return direct, context.AfterFunc(ctx, func() {
			cancel(context.Cause(ctx))
			w.Stop()
		})
	}
	events := &channelReader{events: w.ResultChan(), ended: ctx.Done(), cancelled: requests.Done()}
	return events, func() bool { return true }
}

// A channelReader is the reader of an ordinary watch, which has only a channel.
type channelReader struct {
	events           <-chan watch.Event
	ended, cancelled <-chan struct{}

	next   watch.Event
	isOpen bool
}

func (r *channelReader) Await() {
	// If an event is ready, this is far quicker than the select below.
	select {
	case r.next, r.isOpen = <-r.events:
		return
	default:
	}
	select {
	case r.next, r.isOpen = <-r.events:
	case <-r.ended:
	case <-r.cancelled:
	}
}

func (r *channelReader) Next() (watch.Event, bool) {
	event, isOpen := r.next, r.isOpen
	r.next = watch.Event{}
	r.isOpen = false
	return event, isOpen
}
