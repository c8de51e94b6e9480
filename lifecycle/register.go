package lifecycle

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/tenure/tenure/internal/claims"
)

// A registration is a subscriber and its place among the others. Its index in
// Lifecycle.subscribers is also that of its unit in every run.
type registration[K comparable] struct {
	Subscriber[K]
	name         string
	dependencies []int // the subscribers that start before it
	dependants   []int // the subscribers that stop before it
	onlyPrepares bool  // its being up does not make a key served
}

// Register adds a subscriber. For each key it starts once the subscribers
// named in after are up, and stops before they do. Register those first, and
// all of them before Run. name must be unique, and shows in status, errors
// and the log.
func (l *Lifecycle[K]) Register(name string, s Subscriber[K], after ...string) error {
	if err := l.register(name, s, after); err != nil {
		return fmt.Errorf("lifecycle: register %q: %w", name, err)
	}
	if binder, ok := s.(Binder[K]); ok {
		binder.Bind(l)
	}
	return nil
}

// register is the part of Register that holds the lock.
func (l *Lifecycle[K]) register(name string, s Subscriber[K], after []string) error {
	l.lock()
	defer l.advanceAndUnlock()
	switch {
	case name == "":
		return errors.New("the name is empty")
	case isNil(s):
		return errors.New("the subscriber is nil")
	case l.stage != unstarted:
		return errors.New("subscribers must be registered before Run")
	case l.subscriberIndex(name) >= 0:
		return errors.New("duplicate subscriber name")
	}

	added := registration[K]{Subscriber: s, name: name, onlyPrepares: claims.OnlyPrepares(s)}
	for _, dependency := range after {
		i := l.subscriberIndex(dependency)
		if i < 0 {
			return fmt.Errorf("unknown subscriber %q; register it first", dependency)
		}
		added.dependencies = append(added.dependencies, i)
	}
	for _, i := range added.dependencies {
		l.subscribers[i].dependants = append(l.subscribers[i].dependants, len(l.subscribers))
	}
	l.subscribers = append(l.subscribers, added)

	// Keys that were added before Run need a unit for the new subscriber.
	for _, e := range l.entries {
		e.run.units = append(e.run.units, unit[K]{})
		l.reconcile(e)
	}
	return nil
}

// subscriberIndex returns the index of the named subscriber, or -1.
func (l *Lifecycle[K]) subscriberIndex(name string) int {
	return slices.IndexFunc(l.subscribers, func(r registration[K]) bool { return r.name == name })
}

// isNil reports whether s is nil, or holds a nil function or pointer, which would panic for every key.
func isNil[K comparable](s Subscriber[K]) bool {
	if s == nil {
		return true
	}
	value := reflect.ValueOf(s)
	canBeNil := value.Kind() == reflect.Func || value.Kind() == reflect.Pointer
	return canBeNil && value.IsNil()
}
