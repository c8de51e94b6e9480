package memserver

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// A convertingWatch passes on the events of another watch, and converts their objects. watch.Filter
// would leak its goroutine if an event were on its way at the stop.
type convertingWatch struct {
	inner  watch.Interface
	events chan watch.Event
}

// convertWatch converts each object of type T. The result has a goroutine until Stop is called.
func convertWatch[T, U runtime.Object](inner watch.Interface, convert func(T) U) *convertingWatch {
	w := &convertingWatch{inner: inner, events: make(chan watch.Event)}
	go func() {
		defer close(w.events)
		for event := range inner.ResultChan() {
			if obj, ok := event.Object.(T); ok {
				event.Object = convert(obj)
			}
			w.events <- event
		}
	}()
	return w
}

func (w *convertingWatch) ResultChan() <-chan watch.Event { return w.events }

// Stop waits until the goroutine has ended, and drops an event that it had yet to pass on.
func (w *convertingWatch) Stop() {
	w.inner.Stop()
	for range w.events {
	}
}
