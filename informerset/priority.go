package informerset

import (
	"context"
	"sync"

	"github.com/go-logr/logr"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/listwatch"
)

// forFirstList adds to opts how the stream's first list ranks at the server's gate, and where it
// records its progress.
func (to sink[K, T]) forFirstList(opts listwatch.Options) listwatch.Options {
	opts = to.forRepair(opts)
	if to.s.isLate {
		return opts
	}
	r := to.s.run
	opts.Class = gate.NewKey
	opts.Serial = r.serial
	opts.Failures = int(r.failures)
	if !to.s.isOptional {
		opts.Pulse = &r.pulse
		opts.Queued = r.noteQueued
	}
	return opts
}

// forRepair is forFirstList for a list that is no part of the key's start.
func (to sink[K, T]) forRepair(opts listwatch.Options) listwatch.Options {
	opts.Server = keys.Cluster(to.key())
	opts.Class = gate.Repair
	opts.MaxBytes = to.s.view.set.maxBytes
	return opts
}

// sharedContext returns a context for a feed that outlives the key. It has the key's gates and
// logger, and nothing that would keep its scope reachable.
func (to sink[K, T]) sharedContext() context.Context {
	ctx := gate.Share(context.Background(), to.s.run.base)
	if logger, err := logr.FromContext(to.s.run.base); err == nil {
		return logr.NewContext(ctx, logger)
	}
	return ctx
}

// awaitAdmission takes a feed that makes its own requests through the gate. It blocks until the
// feed may begin them, or ctx ends. The feed must call done at its first answer or failure, and may
// call it again.
func (to sink[K, T]) awaitAdmission(ctx context.Context) (done func(), err error) {
	opts := to.forFirstList(listwatch.Options{})
	priority := gate.Request{Class: opts.Class, Serial: opts.Serial, Failures: opts.Failures, Pulse: opts.Pulse}
	hasFailed := to.s.trouble() != nil
	if hasFailed {
		priority.Failures++
		priority.Pulse = nil
	}

	stopWaitTimer := func() {}
	onWait := func() {
		if opts.Queued != nil {
			opts.Queued()
		}
		// The report of a delay must not hide a failure.
		if !hasFailed {
			stopWaitTimer = listwatch.IfSlow(func() { to.Trouble(listwatch.ErrWaiting) })
		}
	}
	member := gate.Join(ctx, gate.Address{Server: opts.Server, Opaque: true})
	ticket, err := member.Admit(ctx, priority, onWait)
	stopWaitTimer()
	if err != nil {
		member.Leave()
		return nil, err
	}
	return sync.OnceFunc(func() {
		ticket.Done(ctx.Err() == nil)
		member.Leave()
	}), nil
}
