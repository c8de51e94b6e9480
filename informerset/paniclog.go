package informerset

// A panicLog has the objects whose last event made a handler panic.
type panicLog struct {
	errs    map[objectID]error
	shown   objectID // the one in status
	deleted objectID // the only one that is kept although it is gone
}

// notePanic keeps the key Degraded until the handler gets past the same objects.
func (s *stream[K, T]) notePanic(sub *subscription[K, T], event Event[K, T], err error) {
	if sub.panics == nil {
		sub.panics = &panicLog{errs: map[objectID]error{}}
	}
	log, id := sub.panics, objectID{event.Object.GetNamespace(), event.Object.GetName()}
	if id == log.deleted {
		log.deleted = objectID{}
	}
	if err != nil {
		if event.Type == Deleted { // it may never come back, so these must not pile up
			delete(log.errs, log.deleted)
			log.deleted = id
		}
		log.errs[id] = err
		s.showPanic(sub, id)
		return
	}
	if delete(log.errs, id); id != log.shown {
		return
	}
	for other := range log.errs {
		s.showPanic(sub, other)
		return
	}
	s.forgetPanic(sub)
}

func (s *stream[K, T]) showPanic(sub *subscription[K, T], id objectID) {
	sub.panics.shown = id
	s.run.report(sub.handler.topic, &resourceError{id.String(), sub.panics.errs[id]})
}

func (s *stream[K, T]) forgetPanic(sub *subscription[K, T]) {
	if sub.panics != nil {
		sub.panics = nil
		s.run.report(sub.handler.topic, nil)
	}
}
