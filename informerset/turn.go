package informerset

import (
	"context"
	"sync"

	"github.com/go-logr/logr"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/listwatch"
)

// requests adds to opts how the stream's first list takes its turn at the server's gate.
func (to sink[K, T]) requests(opts listwatch.Options) listwatch.Options {
	r := to.s.run
	opts = to.repairs(opts)
	if !to.s.late {
		opts.Class = gate.NewKey
		opts.Serial = r.serial
		opts.Failures = int(r.failures)
	}
	if !to.s.late && !to.s.optional {
		opts.Pulse = &r.pulse
		opts.Queued = r.noteQueued
	}
	return opts
}

// repairs is requests for a list that no start waits for.
func (to sink[K, T]) repairs(opts listwatch.Options) listwatch.Options {
	opts.Server = keys.Cluster(to.key())
	opts.Class = gate.Repair
	opts.MaxBytes = to.s.view.set.maxBytes
	return opts
}

// shared returns a context for a feed that outlives the key. It has the key's gates and
// logger, and nothing that would keep its scope reachable.
func (to sink[K, T]) shared() context.Context {
	ctx := gate.Share(context.Background(), to.s.run.base)
	if logger, err := logr.FromContext(to.s.run.base); err == nil {
		return logr.NewContext(ctx, logger)
	}
	return ctx
}

// awaitTurn is for a feed whose requests are not ours. It blocks until the feed
// may begin them, and the feed calls done at its first answer.
func (to sink[K, T]) awaitTurn(ctx context.Context) (done func(), err error) {
	opts := to.requests(listwatch.Options{})
	turn := gate.Request{Class: opts.Class, Serial: opts.Serial, Failures: opts.Failures, Pulse: opts.Pulse}
	hasFailed := to.s.trouble() != nil
	if hasFailed {
		turn.Failures++
		turn.Pulse = nil
	}

	member := gate.Join(ctx, gate.Address{Server: opts.Server, Opaque: true})
	waitIsOver := func() {}
	ticket, err := member.Admit(ctx, turn, func() {
		if opts.Queued != nil {
			opts.Queued()
		}
		if !hasFailed {
			waitIsOver = listwatch.IfSlow(func() { to.Trouble(listwatch.ErrWaiting) })
		}
	})
	waitIsOver()
	if err != nil {
		member.Leave()
		return nil, err
	}
	return sync.OnceFunc(func() {
		ticket.Done(ctx.Err() == nil)
		member.Leave()
	}), nil
}
