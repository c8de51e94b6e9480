package lifecycle

import (
	"context"
	"errors"
	"fmt"

	"github.com/tenure/tenure/internal/signals"
)

// A Source says which keys are wanted. Package resolver has the usual ones.
type Source[K comparable] interface {
	// Run tells sink of each change until ctx ends, which is when shutdown
	// begins. Returning nil earlier leaves the keys as they are; an error shuts
	// the Lifecycle down, so pass trouble that may heal to sink.Report instead.
	Run(ctx context.Context, sink Sink[K]) error
}

// A Sink hears a Source. Its methods are safe for concurrent use and never
// wait for a subscriber.
type Sink[K comparable] interface {
	// Add wants key. A change between two non-empty versions replaces the
	// key's run; an empty version matches any.
	Add(key K, version string)
	// Remove stops wanting key. The channel closes when its run has ended.
	Remove(key K, why Departure) <-chan struct{}
	// Synced says that every key that was wanted at the outset has been added.
	Synced()
	// Report says that the source's answer may be stale. Nil clears that.
	Report(err error)
}

// A Departure is a Source's reason for no longer wanting a key.
type Departure int

const (
	// Deselected means that the key still exists but no longer matches, as
	// when a label is removed. Options.Removal decides whether it stops. A
	// source should say so again, as Deleted, if it later sees the key go.
	Deselected Departure = iota + 1
	// Deleted means that the key is gone. It stops with CauseRemoved.
	Deleted
	// HandedOver means that another replica takes the key. It stops with
	// CauseHandedOver.
	HandedOver
)

// sink keeps the Sink methods out of Lifecycle's API.
type sink[K comparable] struct{ l *Lifecycle[K] }

func (s sink[K]) Add(key K, version string) {
	if isEmptyName(key) {
		s.Report(fmt.Errorf("ignored a key: %w", errEmptyKey))
		return
	}
	s.l.lock()
	defer s.l.unlock()
	if s.l.stage == running {
		s.l.reconcile(s.l.want(key, version))
	}
}

func (s sink[K]) Remove(key K, why Departure) <-chan struct{} {
	l := s.l
	l.lock()
	defer l.unlock()
	e := l.entries[key]
	if e == nil {
		return signals.Closed()
	}
	ended := e.run.ended()
	switch {
	case why == HandedOver:
		e.unwant(CauseHandedOver)
	case why == Deselected && l.opts.Removal == TrackOnly:
		e.retain(e.wanted)
	default:
		e.unwant(CauseRemoved)
	}
	l.reconcile(e)
	return ended
}

func (s sink[K]) Synced() {
	s.l.lock()
	defer s.l.unlock()
	s.l.synced = s.l.synced || s.l.stage == running
}

func (s sink[K]) Report(err error) {
	s.l.lock()
	defer s.l.unlock()
	if s.l.stage == running && (err != nil || s.l.sourceErr != nil) {
		s.l.sourceErr = err
		s.l.logSource(err)
	}
}

// dispatchSource runs src until shutdown cancels it.
func (l *Lifecycle[K]) dispatchSource(src Source[K]) {
	ctx, cancel := context.WithCancel(l.base) //nolint:gosec // beginShutdown cancels it
	l.stopSource = cancel
	l.sourceRunning = true
	l.dispatch(func() error { return src.Run(ctx, sink[K]{l}) }, func(out outcome) {
		err := out.err
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			err = nil
		}
		if err == nil {
			sink[K]{l}.Synced()
		}
		l.lock()
		defer l.unlock()
		l.sourceRunning = false
		if err != nil {
			l.sourceErr = err
			l.runErrs = append(l.runErrs, &prefixedError{"lifecycle: source", err})
			l.beginShutdown()
		}
	})
}
