package listwatch

import (
	"context"

	"k8s.io/apimachinery/pkg/watch"
)

// A reader gives the events of a watch. A watch that is one itself needs no goroutine of its own.
// The end of its request's context must end it, and so must Stop, from any goroutine.
type reader interface {
	// Await blocks until an event begins to arrive, or the watch has ended.
	Await()
	// Next follows Await. It reports false once the watch has ended.
	Next() (watch.Event, bool)
}

// readerOf returns a reader that also ends with ctx. requests is the context that w was opened
// with, and cancel ends it. Call release when no more events are needed.
func readerOf(ctx, requests context.Context, cancel context.CancelCauseFunc, w watch.Interface) (_ reader, release func() bool) {
	if direct, ok := w.(reader); ok {
		return direct, context.AfterFunc(ctx, func() {
			cancel(context.Cause(ctx))
			w.Stop()
		})
	}
	return &channelReader{events: w.ResultChan(), ended: ctx.Done(), cancelled: requests.Done()}, func() bool { return true }
}

type channelReader struct {
	events           <-chan watch.Event
	ended, cancelled <-chan struct{}

	next   watch.Event
	isOpen bool
}

func (r *channelReader) Await() {
	select {
	case r.next, r.isOpen = <-r.events: // this is far quicker than the whole select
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
