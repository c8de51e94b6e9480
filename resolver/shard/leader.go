package shard

import (
	"context"

	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
)

// A Leader does work that belongs to no key, and that one replica must do for all.
// That replica is the holder of shard 0.
type Leader interface {
	// Join is called with Options.Name when a Source begins to run. An error fails the
	// Source before it writes any Lease.
	Join(group string) error
	// Lead is called each time that this replica wins shard 0, and ctx ends when it
	// must give the shard up. A handover waits for Lead to return.
	Lead(ctx context.Context, group string)
}

type leaderKey struct{}

// WithLeader returns a context for Lifecycle.Run. A Source that runs under it calls
// leader, however many other sources wrap it.
func WithLeader(ctx context.Context, leader Leader) context.Context {
	return context.WithValue(ctx, leaderKey{}, leader)
}

// A leaderRunner calls a Leader's Lead, one call at a time. The terms of shard 0 use it one after
// another, so it needs no lock. A nil leaderRunner does nothing.
type leaderRunner struct {
	leader Leader
	group  string
	cancel context.CancelCauseFunc // nil unless it has been started and not stopped
	done   <-chan struct{}         // closed when the latest call of Lead has returned
}

// start calls Lead on a new goroutine, once the previous call has returned. Lead's context ends
// with ctx, or at stop. If the runner is started already, start does nothing.
func (r *leaderRunner) start(ctx context.Context) {
	if r == nil || r.cancel != nil {
		return
	}
	ctx, r.cancel = context.WithCancelCause(ctx)
	previous := r.done
	done := make(chan struct{})
	r.done = done
	go func() {
		defer close(done)
		<-previous
		if ctx.Err() == nil {
			r.leader.Lead(ctx, r.group)
		}
	}()
}

// stop cancels Lead's context, and returns a channel that closes when Lead has returned.
func (r *leaderRunner) stop() <-chan struct{} {
	if r == nil {
		return signals.Closed()
	}
	if r.cancel != nil {
		r.cancel(lifecycle.CauseHandedOver)
		r.cancel = nil
	}
	return r.done
}
