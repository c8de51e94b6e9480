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
	// the Lifecycle down, so pass trouble that may heal to sink.Report instead.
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

// Add desires key. The version tells one holder of the key from the next, as a UID
// does, so a change between two non-empty versions says that the earlier holder is
// [Gone]. An empty version matches any.
func (s Sink[K]) Add(key K, version string) { s.node().Add(key, version) }

// Remove stops desiring key. Say Deleted only if you know that the holder that you
// last added is gone, also if you have already removed it as Deselected. HandedOver
// stops the key, and is no departure.
//
// The channel closes when this replica has finished with the key, or at once if another
// source desires it.
func (s Sink[K]) Remove(key K, why Departure) <-chan struct{} {
	reason := claims.Deselected
	if why.isGone() {
		reason = claims.Deleted
	} else if why == HandedOver {
		reason = claims.HandedOver
	}
	return s.node().Remove(key, reason)
}

// Synced says that every key that was desired at the outset has been added. Until then,
// the other keys are Unknown, and no tenant is [Gone]: the source may be replaying history,
// so only its last word about each key counts.
func (s Sink[K]) Synced() { s.node().Synced() }

// Report shows the source's trouble in Health. Its answer stands meanwhile. Nil clears it.
func (s Sink[K]) Report(err error) { s.node().Report("", err) }

// Elsewhere says that another replica holds key, and sees to its departure, until the next
// Add of it. If key runs here, it is handed over. The channel is as Remove's.
func (s Sink[K]) Elsewhere(key K) <-chan struct{} { return s.node().Elsewhere(key) }

// Unsure says that the keys that which accepts may be desired, although they have not
// been added, as when one directory of many is down. Nil says that there are none. which
// runs under the Lifecycle's lock, so it must be quick and must not call the library.
// Call Unsure again when its answers change.
func (s Sink[K]) Unsure(which func(K) bool) { s.node().Unsure(which) }

// dispatchSource runs src until shutdown cancels it.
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

func checkKey[K comparable](key K) error {
	if isEmptyName(key) {
		return errEmptyKey
	}
	return nil
}

// A host is the Lifecycle as its sources see it, which keeps these methods out of its API.
type host[K comparable] struct{ l *Lifecycle[K] }

func (h host[K]) Lock()   { h.l.lock() }
func (h host[K]) Unlock() { h.l.advanceAndUnlock() }

func (h host[K]) Changed(key K) {
	if h.l.stage == running {
		h.l.follow(key)
	}
}

func (h host[K]) HealthChanged() {
	l := h.l
	if l.stage != running {
		return
	}
	if !l.synced && l.source.Root().IsSynced() {
		l.synced = true
		l.logNoKey()
	}
	l.showSourceErr()
}

func (h host[K]) Told(news claims.News) { h.l.logSource(news) }

func (h host[K]) Keys(yield func(K) bool) {
	for key := range h.l.entries {
		if !yield(key) {
			return
		}
	}
	for key := range h.l.elsewhere {
		if !yield(key) {
			return
		}
	}
	if o := h.l.offboarding; o != nil {
		for key := range o.tenants {
			if !yield(key) {
				return
			}
		}
	}
}

func (h host[K]) Use(key K) claims.Use {
	switch e := h.l.entries[key]; {
	case e == nil && h.l.offboarding.tenant(key) == nil:
		return claims.Unused
	case e == nil:
		return claims.Recorded
	case e.desired || e.run.has((*unit[K]).live) || e.steps.callsDrain():
		return claims.Running
	}
	return claims.Working
}

func (h host[K]) Ended(key K) <-chan struct{} {
	e := h.l.entries[key]
	if e == nil || e.run.cause == 0 && h.l.source.Claim(key, e.identity).Desire == claims.Desired {
		return nil
	}
	return e.run.ended()
}

// noteUse tells the sources when a key begins or ceases to need them.
func (l *Lifecycle[K]) noteUse(e *entry[K]) {
	if l.source == nil {
		return
	}
	if use := l.source.Use(e.key); use != e.use {
		e.use = use
		l.source.UseChanged(e.key)
	}
}

func (l *Lifecycle[K]) showSourceErr() {
	l.sourceErr = problems.Join(l.heldErr, l.source.Root().Err())
}
