package caches

import (
	"context"
	"errors"
	"sync"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/signals"
)

// An engine runs the Lifecycle from when the first cache starts until the last one stops.
type runner struct {
	mu     sync.Mutex
	caches int
	cancel context.CancelFunc // nil before the start
	ended  signals.Latch
	err    error // set before it has ended
}

// join fails if the engine has stopped. Otherwise the caller must call leave.
func (g *Group) join(ctx context.Context) error {
	e := &g.runner
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.cancel != nil && e.caches == 0 {
		return errors.New("controllerruntime: these Tenants have stopped with their last cache; each manager needs Tenants of its own")
	}
	e.caches++
	if e.cancel != nil {
		return nil
	}
	ctx, e.cancel = context.WithCancel(context.WithoutCancel(ctx)) // the last leave cancels it
	go func() {
		defer e.ended.Release()
		e.err = g.opts.Run(ctx)
	}()
	return nil
}

// leave reports whether the engine is over. If so, it has waited for that.
func (g *Group) leave() (isOver bool) {
	e := &g.runner
	e.mu.Lock()
	e.caches--
	isOver = e.caches == 0 || e.ended.IsDone()
	e.mu.Unlock()
	if isOver {
		g.opts.Stopping()
		e.cancel()
		<-e.ended.Done()
	}
	return isOver
}
