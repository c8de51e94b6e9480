package problems

import (
	"container/list"
	"slices"
	"sync/atomic"
)

// A Set holds one error for each topic. Put and Err take constant time,
// amortised. The zero value is empty and one word long. Its owner locks it.
type Set struct{ *contents }

type contents struct {
	byTopic map[string]*list.Element
	order   list.List // of *problem, by when each appeared or changed
	// history is only appended to or replaced, so a prefix of it is a snapshot.
	history []*problem
	version uint64
}

type problem struct {
	topicError
	endedAt atomic.Uint64 // the version that cleared or replaced it
}

func (p *problem) error() error {
	if isHidden(p.topic) {
		return p.err
	}
	return &p.topicError
}

// Shown returns err as a Set shows it under topic.
func Shown(topic string, err error) error {
	if isHidden(topic) {
		return err
	}
	return About(topic, err)
}

func isHidden(topic string) bool { return topic == "" || topic[0] == 0 }

// Hidden returns a topic that shows in no text, as "" does not.
func Hidden(name string) string { return "\x00" + name }

// Put replaces topic's error, or clears it for nil. It reports false if there
// was nothing to clear, or if both errors came from Keep and have the same text.
func (s *Set) Put(topic string, err error) bool {
	if old := s.Get(topic); err == nil && old == nil || areSame(old, err) {
		return false
	}
	if s.contents == nil {
		s.contents = &contents{byTopic: map[string]*list.Element{}}
	}
	s.version++
	place := s.byTopic[topic]
	if place == nil {
		place = s.order.PushBack(nil)
		s.byTopic[topic] = place
	} else {
		old := place.Value.(*problem)
		old.endedAt.Store(s.version)
		if !AreAlike(old.err, err) { // it is news, and Err shows the newest
			s.order.MoveToBack(place)
		}
	}
	if err == nil {
		s.order.Remove(place)
		delete(s.byTopic, topic)
	} else {
		p := &problem{topicError: topicError{topic, err}}
		place.Value, s.history = p, append(s.history, p)
	}
	switch {
	case s.Len() == 0:
		s.contents = nil
	case len(s.history) > 2*s.Len():
		s.history = slices.DeleteFunc(slices.Clone(s.history), func(p *problem) bool { return p.endedAt.Load() != 0 })
	}
	return true
}

// Get returns topic's error as it was put.
func (s *Set) Get(topic string) error {
	if s.contents == nil || s.byTopic[topic] == nil {
		return nil
	}
	return s.byTopic[topic].Value.(*problem).err
}

// Len returns the number of problems.
func (s *Set) Len() int {
	if s.contents == nil {
		return 0
	}
	return len(s.byTopic)
}

// All yields each topic and its error, oldest first.
func (s *Set) All(yield func(string, error) bool) {
	if s.contents == nil {
		return
	}
	for place := s.order.Front(); place != nil; place = place.Next() {
		if p := place.Value.(*problem); !yield(p.topic, p.err) {
			return
		}
	}
}

// Err returns nil, or an error that shows a few problems and wraps them all.
// Later changes to s do not affect it, and it needs no lock. A lone error whose
// topic does not show is returned as it is.
func (s *Set) Err() error {
	if s.contents == nil {
		return nil
	}
	if s.Len() == 1 {
		return s.order.Front().Value.(*problem).error()
	}
	history, version := s.history, s.version
	sum := &summary{count: s.Len(), all: func() (errs []error) {
		for _, p := range history {
			if ended := p.endedAt.Load(); ended == 0 || ended > version {
				errs = append(errs, p.error())
			}
		}
		return errs
	}}
	sum.shown = make([]error, min(sum.count, oldest+newest))
	front, back := s.order.Front(), s.order.Back()
	for i := range min(sum.count, oldest) {
		sum.shown[i], front = front.Value.(*problem).error(), front.Next()
	}
	for i := len(sum.shown) - 1; i >= oldest; i-- {
		sum.shown[i], back = back.Value.(*problem).error(), back.Prev()
	}
	return sum
}
