package router

import (
	"sync"
	"sync/atomic"

	"github.com/tenure/tenure/lifecycle"
)

// owners holds the claims of all namespaces on one Lifecycle, and passes each namespace's owner
// from one run to the next.
type owners struct {
	lifecycle    *lifecycle.Lifecycle[string]
	table        table
	patternSteps int

	// hasBeenReady remembers that isReady has reported true.
	hasBeenReady atomic.Bool
	// isClosing is set before a shutdown releases any claim.
	isClosing atomic.Bool
	// observe registers an observer of the Lifecycle, at the first call of hold.
	observe sync.Once

	mu sync.Mutex
	// held holds the owners of the namespaces whose last run has failed or is being restarted.
	held map[string]heldOwner
}

// A heldOwner is an owner that waits for its namespace's next run.
type heldOwner struct {
	*owner
	// version is that of the tenant whose run has failed. It is empty after a restart, because that
	// may change the version without the claims being lost.
	version string
}

// isReady reports whether each of the initial namespaces has started or failed. Until then,
// a request's owner may be one whose triggers are not known yet.
func (s *owners) isReady() bool {
	if !s.hasBeenReady.Load() && s.lifecycle.Health().Ready {
		s.hasBeenReady.Store(true)
	}
	return s.hasBeenReady.Load()
}

// enter gives run its owner. That is the one which the namespace's last run has left, or else a new
// one.
func (s *owners) enter(run *tenant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	namespace := run.scope.Key()
	run.owner = s.held[namespace].owner
	delete(s.held, namespace)
	if run.owner == nil {
		run.owner = newOwner(&s.table, s.lifecycle.Root(), s.patternSteps)
	}
	run.owner.run.Store(run)
}

// leave is called when run's stop begins. The claims stay if another run is to follow.
func (s *owners) leave(run *tenant) {
	cause := lifecycle.CauseOf(run.scope.Context())
	if cause == lifecycle.CauseShutdown {
		s.isClosing.Store(true)
	}
	run.owner.run.Store(nil)
	switch cause {
	case lifecycle.CauseFailed:
		s.hold(run.scope.Key(), heldOwner{owner: run.owner, version: run.scope.Version()})
	case lifecycle.CauseRestarted:
		s.hold(run.scope.Key(), heldOwner{owner: run.owner})
	default:
		run.owner.release()
	}
}

// hold keeps an owner's claims until its namespace starts again or is no longer desired. It
// observes the Lifecycle to learn of the latter, because a namespace that leaves while it has
// failed has no scope whose stop would say so.
func (s *owners) hold(namespace string, held heldOwner) {
	s.observe.Do(func() {
		s.lifecycle.Observe(func(e lifecycle.Event[string]) { s.releaseIfGone(e.Key) })
	})
	s.mu.Lock()
	s.held[namespace] = held
	s.mu.Unlock()
	s.releaseIfGone(namespace)
}

// releaseIfGone withdraws the claims that are held for namespace, if that is no longer desired or
// has passed to another tenant.
func (s *owners) releaseIfGone(namespace string) {
	gone := s.takeIfGone(namespace)
	if gone != nil {
		gone.release()
	}
}

// takeIfGone removes and returns the owner that releaseIfGone is to release, or returns nil.
func (s *owners) takeIfGone(namespace string) *owner {
	s.mu.Lock()
	defer s.mu.Unlock()
	held, isHeld := s.held[namespace]
	if !isHeld {
		return nil
	}
	status, isKnown := s.lifecycle.Status(namespace)
	isSameTenant := held.version == "" || held.version == status.Version
	if isKnown && status.Desired && isSameTenant {
		return nil
	}
	if s.lifecycle.Health().ShutDown {
		s.isClosing.Store(true)
	}
	delete(s.held, namespace)
	return held.owner
}
