package listwatch

import (
	"context"

	"k8s.io/apimachinery/pkg/watch"
)

// A reader is a watch that needs no goroutine of its own. Next blocks until there is an event,
// and reports false once the watch has ended. The end of its request's context ends it, and so
// does Stop, from any goroutine.
type reader interface {
	Next() (watch.Event, bool)
}

// eventsOf returns a function that blocks until w's next event. That reports false once w has
// ended, or ctx has, or requests, which is the context that w was opened with. Call release when
// no more events are needed.
func eventsOf(ctx, requests context.Context, w watch.Interface) (next func() (watch.Event, bool), release func() bool) {
	if direct, ok := w.(reader); ok {
		return direct.Next, context.AfterFunc(ctx, w.Stop)
	}
	events := w.ResultChan()
	next = func() (event watch.Event, isOpen bool) {
		select {
		case event, isOpen = <-events: // this is far quicker than the whole select
			return event, isOpen
		default:
		}
		select {
		case event, isOpen = <-events:
		case <-ctx.Done():
		case <-requests.Done():
		}
		return event, isOpen
	}
	return next, func() bool { return true }
}
