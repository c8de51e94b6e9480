package informerset

import "github.com/tenure/tenure/internal/problems"

// A panicLog has the objects whose last event made a handler panic.
type panicLog struct {
	problems.Set
	deleted string // the only one that is kept although it is gone
}

// notePanic keeps the key Degraded until the handler gets past the same objects.
func (s *stream[K, T]) notePanic(sub *subscription[K, T], event Event[K, T], err error) {
	if sub.panics == nil {
		sub.panics = &panicLog{}
	}
	log, id := sub.panics, objectID{event.Object.GetNamespace(), event.Object.GetName()}.String()
	if id == log.deleted {
		log.deleted = ""
	}
	if err != nil && event.Type == Deleted { // it may never come back, so these must not pile up
		log.Put(log.deleted, nil)
		log.deleted = id
	}
	if log.Put(id, err) {
		s.run.report(sub.handler.topic, log.Err())
	}
	if log.Len() == 0 {
		sub.panics = nil
	}
}

func (s *stream[K, T]) forgetPanic(sub *subscription[K, T]) {
	if sub.panics != nil {
		sub.panics = nil
		s.run.report(sub.handler.topic, nil)
	}
}
