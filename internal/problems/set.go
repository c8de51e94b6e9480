package problems

import (
	"container/list"
	"slices"
	"strings"
	"sync/atomic"
)

// A Set holds one error for each topic. Put and Err take constant time, amortised. The zero value is
// empty and one word long. Its owner locks it. No method calls user code.
type Set struct{ *contents }

// contents is nil while a Set is empty.
type contents struct {
	byTopic map[string]*list.Element // into order
	order   list.List                // of *problem, by when each appeared or changed
	version uint64                   // counts the changes

	// history has every problem that the Set holds, and some that have ended. It is only appended to
	// or replaced, so the slice and the version of one moment are a snapshot that needs no lock.
	history []*problem
}

// A problem is one error that was put in a Set.
type problem struct {
	topicError
	endedAt atomic.Uint64 // the version that cleared or replaced it; zero until then
}

// shown is Shown for p, without an allocation.
func (p *problem) shown() error {
	if isHidden(p.topic) {
		return p.err
	}
	return &p.topicError
}

func (p *problem) hasEnded() bool { return p.endedAt.Load() != 0 }

// problemAt returns the problem that an element of contents.order holds.
func problemAt(place *list.Element) *problem { return place.Value.(*problem) }

// hiddenPrefix begins the topics that Hidden makes.
const hiddenPrefix = "\x00"

// Hidden returns a topic that is told from others by name, but shows in no text, like the empty one.
// It is for errors that already name what they are about.
func Hidden(name string) string { return hiddenPrefix + name }

func isHidden(topic string) bool { return topic == "" || strings.HasPrefix(topic, hiddenPrefix) }

// Shown returns err as a Set shows it under topic.
func Shown(topic string, err error) error {
	if isHidden(topic) {
		return err
	}
	return About(topic, err)
}

// Put replaces topic's error, or clears it for nil. It reports false if there
// was nothing to clear, or if both errors came from Keep and have the same text.
func (s *Set) Put(topic string, err error) (changed bool) {
	old := s.Get(topic)
	nothingToClear := err == nil && old == nil
	if nothingToClear || areSame(old, err) {
		return false
	}
	if s.contents == nil {
		s.contents = &contents{byTopic: map[string]*list.Element{}}
	}
	s.version++
	if err == nil {
		s.remove(topic)
	} else {
		s.set(topic, err)
	}
	switch {
	case s.Len() == 0:
		s.contents = nil
	case len(s.history) > 2*s.Len():
		// Snapshots may still use the old slice, so it is copied.
		s.history = slices.DeleteFunc(slices.Clone(s.history), (*problem).hasEnded)
	}
	return true
}

// remove ends the problem of a topic that has one.
func (c *contents) remove(topic string) {
	place := c.byTopic[topic]
	problemAt(place).endedAt.Store(c.version)
	c.order.Remove(place)
	delete(c.byTopic, topic)
}

// set makes err the problem of topic, and ends the one that it had.
func (c *contents) set(topic string, err error) {
	p := &problem{topicError: topicError{topic, err}}
	c.history = append(c.history, p)
	place := c.byTopic[topic]
	if place == nil {
		c.byTopic[topic] = c.order.PushBack(p)
		return
	}
	old := problemAt(place)
	old.endedAt.Store(c.version)
	place.Value = p
	// A different problem is news, so it moves to the newest, which Err shows.
	if !AreAlike(old.err, err) {
		c.order.MoveToBack(place)
	}
}

// Get returns topic's error as it was put, or nil.
func (s *Set) Get(topic string) error {
	if s.contents == nil || s.byTopic[topic] == nil {
		return nil
	}
	return problemAt(s.byTopic[topic]).err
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
		p := problemAt(place)
		if !yield(p.topic, p.err) {
			return
		}
	}
}

// Err returns nil, or an error that shows a few problems and wraps them all.
// Later changes to s do not affect that error, and using it needs no lock. A lone
// error whose topic does not show is returned as it is.
func (s *Set) Err() error {
	switch s.Len() {
	case 0:
		return nil
	case 1:
		return problemAt(s.order.Front()).shown()
	}
	history := s.history
	version := s.version
	return &summary{
		shown: s.oldestAndNewest(),
		count: s.Len(),
		all:   func() []error { return heldAt(history, version) },
		// A text that has all the problems must not depend on which of them came first.
		isSorted: s.Len() <= mostShown,
	}
}

// oldestAndNewest returns the problems that a summary shows, oldest first.
func (c *contents) oldestAndNewest() []error {
	shown := make([]error, min(c.order.Len(), mostShown))
	place := c.order.Front()
	for i := range min(len(shown), shownOldest) {
		shown[i] = problemAt(place).shown()
		place = place.Next()
	}
	place = c.order.Back()
	for i := len(shown) - 1; i >= shownOldest; i-- {
		shown[i] = problemAt(place).shown()
		place = place.Prev()
	}
	return shown
}

// heldAt returns those problems of a snapshot's history that had not ended at its version.
func heldAt(history []*problem, version uint64) (errs []error) {
	for _, p := range history {
		if ended := p.endedAt.Load(); ended == 0 || ended > version {
			errs = append(errs, p.shown())
		}
	}
	return errs
}
