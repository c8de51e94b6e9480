package lifecycle

import (
	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/problems"
)

// A host is the Lifecycle as its sources see it, which keeps these methods out of its API. It
// implements sync.Locker and [claims.Host]. The sources call the latter's methods with the lock held.
type host[K comparable] struct{ l *Lifecycle[K] }

func (h host[K]) Lock()   { h.l.lock() }
func (h host[K]) Unlock() { h.l.advanceAndUnlock() }

// Changed makes a new plan for a key whose claim may have changed.
func (h host[K]) Changed(key K) {
	if h.l.stage == running {
		h.l.replan(key)
	}
}

// HealthChanged brings Health up to date with the sources' sync and their problems.
func (h host[K]) HealthChanged() {
	l := h.l
	if l.stage != running {
		return
	}
	if !l.synced && l.source.Root().IsSynced() {
		l.synced = true
		l.logIfNoKey()
	}
	l.updateSourceErr()
}

// Told logs the news of one source.
func (h host[K]) Told(news claims.News) { h.l.logSource(news) }

// Keys yields the keys that have an entry, are another replica's or have a record. It may yield a key
// more than once.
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
	if h.l.offboarding == nil {
		return
	}
	for key := range h.l.offboarding.tenants {
		if !yield(key) {
			return
		}
	}
}

// Use says how much the Lifecycle holds for key.
func (h host[K]) Use(key K) claims.Use {
	e := h.l.entries[key]
	switch {
	case e == nil && h.l.offboarding.tenantOf(key) == nil:
		return claims.Unused
	case e == nil:
		return claims.Recorded
	case e.desired || e.run.hasScopes() || e.steps.isCallingDrain():
		return claims.Running
	}
	return claims.Working
}

// Ended returns a channel that closes when key's run is over. It returns nil if the key has no run, or
// one that goes on because a source still desires the key.
func (h host[K]) Ended(key K) <-chan struct{} {
	e := h.l.entries[key]
	if e == nil {
		return nil
	}
	if !e.run.isEnding() && h.l.source.Claim(key, e.identity).Desire == claims.Desired {
		return nil
	}
	return e.run.whenDone()
}

// updateUse tells the sources if the Use of e's key has changed.
func (l *Lifecycle[K]) updateUse(e *entry[K]) {
	if l.source == nil {
		return
	}
	if use := l.source.Use(e.key); use != e.use {
		e.use = use
		l.source.UseChanged(e.key)
	}
}

func (l *Lifecycle[K]) updateSourceErr() {
	l.sourceErr = problems.Join(l.heldErr, l.source.Root().Err())
}
