package caches

import (
	"context"
	"errors"
	"sync"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/signals"
)

// A runner runs the Lifecycle from when the first cache starts until the last one stops.
type runner struct {
	mu     sync.Mutex
	caches int                // how many have joined and not left
	cancel context.CancelFunc // ends the Lifecycle's Run; nil before the start
	ended  signals.Latch      // Run has returned
	err    error              // Run's result, set before ended is released
}

// join counts a cache that starts, and starts the Lifecycle for the first. It fails if the Lifecycle
// has stopped with the last cache. Otherwise the caller must call leave.
func (g *Group) join(ctx context.Context) error {
	r := &g.runner
	r.mu.Lock()
	defer r.mu.Unlock()
	hasStarted := r.cancel != nil
	if hasStarted && r.caches == 0 {
		return errors.New("controllerruntime: these Tenants have stopped with their last cache; " +
			"each manager needs Tenants of its own")
	}
	r.caches++
	if hasStarted {
		return nil
	}
	// The Lifecycle may outlast this cache, so only the last call of leave cancels it.
	ctx, r.cancel = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer r.ended.Release()
		r.err = g.opts.Run(ctx)
	}()
	return nil
}

// leave counts a cache that stops. If it is the last, or the Lifecycle has ended by itself, leave
// blocks until the Lifecycle has shut down, and reports true.
func (g *Group) leave() (isOver bool) {
	r := &g.runner
	r.mu.Lock()
	r.caches--
	isOver = r.caches == 0 || r.ended.IsDone()
	r.mu.Unlock()
	if isOver {
		g.opts.Stopping()
		r.cancel()
		<-r.ended.Done()
	}
	return isOver
}
