package lifecycle

import (
	"context"

	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
)

// A StagingSink is a Sink for a source that has work of its own to do before a key
// starts and before it stops, as package offboard has. A Lifecycle's Sink is one, and
// a Resolver's passes the calls on. Both methods want key as Add does, last until the
// next call about it, and show err in its status.
type StagingSink[K comparable] interface {
	Sink[K]
	// Hold keeps key Pending if it has not started. The channel closes when an
	// earlier run, such as that of another version, has ended.
	Hold(key K, version string, err error) <-chan struct{}
	// Drain marks key as Draining.
	Drain(key K, version string, err error)
}

// staging is what Hold or Drain said.
type staging struct {
	draining bool
	err      error
}

func (s *staging) isHeld() bool     { return s != nil && !s.draining }
func (s *staging) isDraining() bool { return s != nil && s.draining }

func (s *staging) problem() error {
	if s == nil {
		return nil
	}
	return s.err
}

func (s sink[K]) Hold(key K, version string, err error) <-chan struct{} {
	return s.add(key, version, &staging{err: problems.Bound(err)})
}

func (s sink[K]) Drain(key K, version string, err error) {
	s.add(key, version, &staging{draining: true, err: problems.Bound(err)})
}

func (e *entry[K]) stage(next *staging) {
	old := e.staging.Swap(next)
	e.restaged = e.restaged || old.problem() != nil || next.problem() != nil
}

func (e *entry[K]) earlierRunEnded() <-chan struct{} {
	if e == nil || e.run.cause == 0 {
		return signals.Closed()
	}
	return e.run.ended()
}

// IsDraining reports whether the key of the scope behind ctx has been deselected, and
// runs on only to finish its work. It can turn false again, if the key is selected.
func IsDraining(ctx context.Context) bool {
	draining, _ := ctx.Value(drainingKey{}).(bool)
	return draining
}
