package router

import (
	"sync"
	"sync/atomic"

	"github.com/tenure/tenure/lifecycle"
)

// owners are the namespaces that have claims, on one Lifecycle.
type owners struct {
	lifecycle    *lifecycle.Lifecycle[string]
	table        table
	patternSteps int

	hasBeenReady atomic.Bool
	// isClosing is set before a shutdown releases any claim.
	isClosing atomic.Bool
	observe   sync.Once

	mu sync.Mutex
	// held has the namespaces whose last run has failed or is being restarted.
	held map[string]heldOwner
}

type heldOwner struct {
	*owner
	// version is the tenant's. It is empty after a restart, which may well change that.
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

// enter gives run the claims that the last run of its namespace has left, if any.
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
		s.hold(run.scope.Key(), heldOwner{run.owner, run.scope.Version()})
	case lifecycle.CauseRestarted:
		s.hold(run.scope.Key(), heldOwner{owner: run.owner})
	default:
		run.owner.release()
	}
}

// hold has to observe the Lifecycle, because a key that leaves while it has failed has no
// scope to say so.
func (s *owners) hold(namespace string, held heldOwner) {
	s.observe.Do(func() {
		s.lifecycle.Observe(func(e lifecycle.Event[string]) { s.releaseIfGone(e.Key) })
	})
	s.mu.Lock()
	s.held[namespace] = held
	s.mu.Unlock()
	s.releaseIfGone(namespace)
}

func (s *owners) releaseIfGone(namespace string) {
	if gone := s.takeIfGone(namespace); gone != nil {
		gone.release()
	}
}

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
