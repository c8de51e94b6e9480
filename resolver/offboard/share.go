package offboard

import (
	"cmp"
	"context"
	"errors"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/internal/inner"
)

var errDeparting = errors.New("waiting until its last departure has been dealt with")

// share is the Sink that learns which of the offered keys this replica holds.
type share[K comparable] struct{ *offboarder[K] }

func (s share[K]) Unsure(which func(K) bool) { inner.Unsure(s.out, which) }
func (s share[K]) Synced()                   { s.out.Synced() }
func (s share[K]) Report(err error)          { s.out.Report(err) }

func (s share[K]) Add(key K, _ string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.tenants[key]; t != nil {
		t.held = true
		s.review(t)
	}
}

func (s share[K]) Remove(key K, why lifecycle.Departure) <-chan struct{} {
	return s.letGo(key, func() <-chan struct{} { return inner.Remove(s.out, key, why) })
}

func (s share[K]) Elsewhere(key K) <-chan struct{} {
	return s.letGo(key, func() <-chan struct{} { return inner.Elsewhere(s.out, key, true) })
}

// letGo returns a channel that also waits for Drain and Departed, so that the shard's
// Lease is kept until they have returned.
func (s share[K]) letGo(key K, stop func() <-chan struct{}) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, ended := s.tenants[key], stop()
	if t == nil {
		return ended
	}
	t.held, t.started = false, false
	if s.relay(t, ended); s.isVolatile(t) {
		t.record = nil
	}
	if t.worker == nil {
		return ended
	}
	t.worker.cancel()
	both, worked := make(chan struct{}), t.worker.done
	s.workers.Go(func() {
		defer close(both)
		<-worked
		<-ended
	})
	return both
}

// review does at once, under mu, what needs no request: a stop must not wait for the
// server. It gives the rest to a worker. The channel is for a key that is not started,
// and closes when its last run has ended.
func (o *offboarder[K]) review(t *tenant[K]) (ended <-chan struct{}) {
	if !t.held || o.ctx.Err() != nil {
		return nil
	}
	switch {
	case !t.started:
	case t.wanted && !matches(t.version, t.runVersion):
		t.stop(Replaced)
	case !t.wanted && t.left != "" && (t.left == Deleted || o.opts.Drain == nil):
		t.stop(t.left)
	}
	switch {
	case t.wanted && t.owed == nil && (t.started || t.isRecorded()):
		if !t.started {
			t.started, t.runVersion = true, t.record.version
		}
		t.runVersion = cmp.Or(t.version, t.runVersion)
		o.out.Add(t.key, t.runVersion)
	case t.wanted && t.owed != nil:
		ended = o.out.Hold(t.key, t.version, cmp.Or(t.problem, errDeparting))
	case t.wanted:
		ended = o.out.Hold(t.key, t.version, t.problem)
	case t.started:
		o.out.Drain(t.key, t.runVersion, t.problem)
	case t.left == Deleted:
		ended = o.out.Remove(t.key, lifecycle.Deleted)
	default:
		ended = inner.Remove(o.out, t.key, inner.Withdrawn)
	}
	if o.relay(t, ended); t.worker == nil && t.hasWork() {
		ctx, cancel := context.WithCancel(o.ctx)
		t.worker = &worker{cancel: cancel, done: make(chan struct{})}
		o.workers.Go(func() { o.work(ctx, t) })
	}
	return ended
}

// stop takes effect at the next review.
func (t *tenant[K]) stop(reason Reason) {
	t.started, t.owed = false, &record{version: t.runVersion, state: departed, reason: reason}
}
