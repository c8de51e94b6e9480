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

// An office calls a Leader, one call at a time. The terms of shard 0 use it in turn.
// A nil office does nothing.
type office struct {
	leader Leader
	group  string
	cancel context.CancelCauseFunc // nil while it is vacant
	done   <-chan struct{}         // the replica waits for this
}

func (o *office) assume(ctx context.Context) {
	if o == nil || o.cancel != nil {
		return
	}
	previous, done := o.done, make(chan struct{})
	ctx, o.cancel = context.WithCancelCause(ctx)
	o.done = done
	go func() {
		defer close(done)
		<-previous
		if ctx.Err() == nil {
			o.leader.Lead(ctx, o.group)
		}
	}()
}

// resign returns a channel that closes when Lead has returned.
func (o *office) resign() <-chan struct{} {
	if o == nil {
		return signals.Closed()
	}
	if o.cancel != nil {
		o.cancel(lifecycle.CauseHandedOver)
		o.cancel = nil
	}
	return o.done
}
