package lifecycle

import (
	"context"
	"errors"
	"fmt"

	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
)

// A Source says which keys are wanted. Package resolver has the usual ones.
type Source[K comparable] interface {
	// Run tells sink of each change until ctx ends, which is when shutdown
	// begins. Returning nil earlier leaves the keys as they are; an error shuts
	// the Lifecycle down, so pass trouble that may heal to sink.Report instead.
	Run(ctx context.Context, sink Sink[K]) error
}

// SourceFunc makes a function a Source.
type SourceFunc[K comparable] func(ctx context.Context, sink Sink[K]) error

// Run calls f.
func (f SourceFunc[K]) Run(ctx context.Context, sink Sink[K]) error { return f(ctx, sink) }

// A Sink receives a Source's changes. Its methods are safe for concurrent use and never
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

// A PartialSink is a Sink for a source that shares its keys between replicas, or
// knows only a part of them.
// Every Sink in this module is one; a source finds out with a type assertion.
//
// A Sink that wraps another should be one too. Otherwise reads cannot tell that
// other replicas hold keys, and sources that must stop a key, such as
// resolver.Manual, can only call it Deleted.
//
// Its Remove also takes the zero Departure, which stops the key under either
// RemovalStrategy without saying that it was deleted.
type PartialSink[K comparable] interface {
	Sink[K]
	// Elsewhere says that another replica holds key, until the next Add or
	// Remove of it. If key runs here, it is handed over as by Remove.
	Elsewhere(key K) <-chan struct{}
	// Unsure says that the keys that which accepts may be wanted, although they have
	// not been added, as when one cluster of many is down. Nil says that there are none.
	// which runs under the Lifecycle's lock, so it must be quick and must not call the
	// library. Call Unsure again when its answers change.
	Unsure(which func(K) bool)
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
	// CauseHandedOver, and then counts as Undesired; PartialSink.Elsewhere keeps
	// it known.
	HandedOver
)

// sink keeps the Sink methods out of Lifecycle's API.
type sink[K comparable] struct{ l *Lifecycle[K] }

func (s sink[K]) Add(key K, version string) { s.add(key, version, nil) }

func (s sink[K]) add(key K, version string, staged *staging) (earlierRunEnded <-chan struct{}) {
	if isEmptyName(key) {
		s.Report(fmt.Errorf("ignored a key: %w", errEmptyKey))
		return signals.Closed()
	}
	s.l.lock()
	defer s.l.advanceAndUnlock()
	if s.l.stage == running {
		e := s.l.want(key, version)
		e.stage(staged)
		s.l.reconcile(e)
	}
	if staged.isHeld() {
		return s.l.entries[key].earlierRunEnded()
	}
	return nil
}

func (s sink[K]) Remove(key K, why Departure) <-chan struct{} { return s.remove(key, why, false) }
func (s sink[K]) Elsewhere(key K) <-chan struct{}             { return s.remove(key, HandedOver, true) }

func (s sink[K]) remove(key K, why Departure, elsewhere bool) <-chan struct{} {
	l := s.l
	l.lock()
	defer l.advanceAndUnlock()
	if l.stage == running {
		l.noteDesire(key, elsewhere)
	}
	e := l.entries[key]
	if e == nil {
		return signals.Closed()
	}
	ended := e.run.ended()
	switch {
	case why == HandedOver:
		l.unwant(e, stop{CauseHandedOver, why})
	case why == Deleted:
		l.unwant(e, stop{CauseRemoved, why})
	case why == Deselected && l.opts.Removal == TrackOnly:
		e.retain(e.wanted)
	default:
		l.unwant(e, stop{CauseRemoved, Deselected})
	}
	l.reconcile(e)
	return ended
}

func (s sink[K]) Unsure(which func(K) bool) {
	s.l.lock()
	defer s.l.advanceAndUnlock()
	s.l.unsure = which
}

func (s sink[K]) Synced() {
	s.l.lock()
	defer s.l.advanceAndUnlock()
	s.l.synced = s.l.synced || s.l.stage == running
}

func (s sink[K]) Report(err error) {
	err = problems.Bound(err)
	s.l.lock()
	defer s.l.advanceAndUnlock()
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
		defer l.advanceAndUnlock()
		l.sourceRunning = false
		if err != nil {
			l.sourceErr = err
			l.runErr = problems.Join(l.runErr, problems.About("lifecycle: source", err))
			l.beginShutdown()
		}
	})
}
