package controllerruntime

import (
	"context"
	"sync"
)

// goroutines owns those of the cache. Those that are asked for before the cache
// starts wait for that, so a cache that never starts leaks nothing.
type goroutines struct {
	mu      sync.Mutex
	ctx     context.Context // nil before start
	waiting []func(context.Context)
	ended   chan struct{}
	running sync.WaitGroup
}

// start reports false if it was called before. stop cancels and waits.
func (c *goroutines) start(ctx context.Context) (stop func(), ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx != nil {
		return nil, false
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	c.ctx = ctx
	for _, f := range c.waiting {
		c.running.Go(func() { f(ctx) })
	}
	c.waiting = nil
	return func() {
		c.mu.Lock()
		cancel()
		c.mu.Unlock()
		close(c.ended)
		c.running.Wait()
	}, true
}

// context is that of the goroutines, or an empty one before the start.
func (c *goroutines) context() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx == nil {
		return context.Background()
	}
	return c.ctx
}

// run does nothing after stop.
func (c *goroutines) run(f func(context.Context)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch ctx := c.ctx; {
	case ctx == nil:
		c.waiting = append(c.waiting, f)
	case ctx.Err() == nil:
		c.running.Go(func() { f(ctx) })
	}
}

// A latch is a cache.DoneChecker. Once released, it stays so.
type latch struct {
	name    string
	done    chan struct{}
	release func()
}

func newLatch(name string) latch {
	done := make(chan struct{})
	return latch{name, done, sync.OnceFunc(func() { close(done) })}
}

func (l latch) Name() string          { return l.name }
func (l latch) Done() <-chan struct{} { return l.done }
func (l latch) isDone() bool          { return isClosed(l.done) }

// wait reports false if ctx or abort ended first.
func (l latch) wait(ctx context.Context, abort <-chan struct{}) bool {
	select {
	case <-l.done:
	case <-abort:
	case <-ctx.Done():
	}
	return l.isDone()
}

// bound returns a context that also ends with a release that is still to come.
func (l latch) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if l.isDone() {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var waiting sync.WaitGroup
	waiting.Go(func() {
		l.wait(ctx, nil)
		cancel()
	})
	return ctx, func() {
		cancel()
		waiting.Wait()
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
