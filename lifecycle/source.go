package lifecycle

import (
	"context"
	"errors"

	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/problems"
)

// A Source says which keys are desired. Package resolver has the usual ones.
type Source[K comparable] interface {
	// Run tells sink of each change until ctx ends, which is when shutdown
	// begins. Returning nil earlier leaves the keys as they are; an error shuts
	// the Lifecycle down, so pass a problem that may heal to sink.Report instead.
	Run(ctx context.Context, sink Sink[K]) error
}

// SourceFunc makes a function a Source.
type SourceFunc[K comparable] func(ctx context.Context, sink Sink[K]) error

// Run calls f.
func (f SourceFunc[K]) Run(ctx context.Context, sink Sink[K]) error { return f(ctx, sink) }

// A Sink holds what one Source says. Its methods are safe for concurrent use, and never
// wait for a subscriber. Only a Lifecycle can make one. A Source may pass its Sink on to
// another, whose keys then count beside its own, and whose Synced counts as its own.
type Sink[K comparable] claims.Sink[K]

func (s Sink[K]) node() *claims.Node[K] { return claims.Sink[K](s).Node() }

// Add makes key desired. The version tells one tenant of the key from the next, as a UID
// does, so a change between two non-empty versions says that the earlier tenant is
// [Gone]. An empty version matches any.
func (s Sink[K]) Add(key K, version string) { s.node().Add(key, version) }

// Remove says that this source no longer desires key. Say Deleted only if you know that
// the tenant that you last added is gone. You may do so after you have removed it as
// Deselected. HandedOver stops the key, and is no departure.
//
// The channel closes when this replica has finished with the key, or at once if another
// source desires it.
func (s Sink[K]) Remove(key K, why Departure) <-chan struct{} {
	reason := claims.Deselected
	switch why {
	case Deleted, Replaced:
		reason = claims.Deleted
	case HandedOver:
		reason = claims.HandedOver
	}
	return s.node().Remove(key, reason)
}

// Synced says that every key that was desired at the outset has been added. Until then,
// the other keys are Unknown, and no tenant is [Gone]: the source may be replaying history,
// so only its last word about each key counts.
func (s Sink[K]) Synced() { s.node().Synced() }

// Report shows err in Health.SourceErr and in the log, until a nil error clears it. The
// source's keys stay as they are meanwhile.
func (s Sink[K]) Report(err error) { s.node().Report("", err) }

// Elsewhere says that another replica holds key, and sees to its departure, until the next
// Add of it. If key runs here, it is handed over. The channel is as Remove's.
func (s Sink[K]) Elsewhere(key K) <-chan struct{} { return s.node().Elsewhere(key) }

// Unsure says that the keys for which mayBeDesired returns true are Unknown unless they
// have been added, as when one directory of many is down. Nil says that there are none.
// mayBeDesired runs under the Lifecycle's lock, so it must be quick and must not call the
// library. Call Unsure again when its answers change.
func (s Sink[K]) Unsure(mayBeDesired func(K) bool) { s.node().Unsure(mayBeDesired) }

// dispatchSource runs src until shutdown cancels it. If src fails, that begins the shutdown.
func (l *Lifecycle[K]) dispatchSource(src Source[K]) {
	ctx, cancel := context.WithCancel(l.base) //nolint:gosec // beginShutdown cancels it
	l.stopSource = cancel
	l.sourceRunning = true
	h := host[K]{l}
	l.source = claims.NewSpace(h, h, checkKey[K], l.beginOffboarding)
	sink := Sink[K](l.source.Root().Sink())
	l.dispatch(func() error { return src.Run(ctx, sink) }, func(out outcome) {
		err := out.err
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			err = nil
		}
		// A source that returns nil by itself has named all the keys that it ever will.
		if err == nil && ctx.Err() == nil {
			sink.Synced()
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
