package controllerruntime

import (
	"context"
	"errors"
	"sync"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/shard"
)

// An engine runs the Lifecycles from when the first cache starts until the last
// one stops.
type engine struct {
	mu     sync.Mutex
	caches int
	cancel context.CancelFunc // nil before the start
	done   chan struct{}
	err    error // set before done closes
}

// join fails if the engine has stopped. Otherwise the caller must call leave.
func (t *Tenants) join(ctx context.Context, source lifecycle.Source[string]) error {
	e := &t.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.cancel != nil && e.caches == 0 {
		return errors.New("controllerruntime: these Tenants have stopped with their last cache; each manager needs Tenants of its own")
	}
	e.caches++
	if e.cancel != nil {
		return nil
	}
	lasting, stopFixed := context.WithCancel(context.WithoutCancel(ctx))
	ctx, e.cancel = context.WithCancel(lasting) // the last leave cancels it
	go func() {
		defer close(e.done)
		fixed := make(chan error)
		go func() { fixed <- t.fixed.lifecycle.Run(lasting, nil) }()
		err := t.lifecycle.Run(shard.WithLeader(ctx, &t.lead), resolver.New(source, t.fixed))
		stopFixed()
		e.err = errors.Join(err, <-fixed)
	}()
	return nil
}

// leave reports whether the engine is over. If so, it has waited for that.
func (e *engine) leave() (over bool) {
	e.mu.Lock()
	e.caches--
	if over = e.caches == 0 || isClosed(e.done); over {
		e.cancel()
	}
	e.mu.Unlock()
	if over {
		<-e.done
	}
	return over
}
