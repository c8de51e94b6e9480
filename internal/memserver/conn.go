package memserver

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/util/flowcontrol"

	"github.com/tenure/tenure/internal/backoff"
)

// A Request is one call of a Client.
type Request struct {
	// Verb is get, list, watch, create, update or delete.
	Verb, Resource, Namespace, Name string
}

// IsWrite reports whether the request would change an object.
func (r Request) IsWrite() bool {
	return r.Verb == "create" || r.Verb == "update" || r.Verb == "delete"
}

// A Conn is one program's way to a Server. Its methods switch faults on and off, and are
// safe for concurrent use.
type Conn struct {
	server *Server

	// The server's lock guards the state that watches wait for.
	lagging bool
	cuts    int

	mu        sync.Mutex
	failure   error
	delay     time.Duration
	limiter   flowcontrol.RateLimiter
	intercept func(context.Context, Request) error
	counts    map[string]int
}

// Connect returns a Conn without faults.
func (s *Server) Connect() *Conn { return &Conn{server: s, counts: map[string]int{}} }

// Fail ends the open watches, and answers every request with err. Nil ends the outage.
func (c *Conn) Fail(err error) {
	c.mu.Lock()
	c.failure = err
	c.mu.Unlock()
	if err != nil {
		c.changeWatches(func() { c.cuts++ })
	}
}

// Lag says whether watches hold their events back. Other requests see the present.
func (c *Conn) Lag(lagging bool) { c.changeWatches(func() { c.lagging = lagging }) }

func (c *Conn) changeWatches(change func()) {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	change()
	for _, t := range c.server.tables {
		t.changed.Notify()
	}
}

// Delay makes each request take d to arrive, and its answer as long again.
func (c *Conn) Delay(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.delay = d
}

// Limit gives the connection client-go's rate limiter, which watches skip.
func (c *Conn) Limit(qps float32, burst int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limiter = flowcontrol.NewTokenBucketRateLimiter(qps, burst)
}

// Intercept calls f before each request, which fails if f does. f may block. Nil removes it.
func (c *Conn) Intercept(f func(context.Context, Request) error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.intercept = f
}

// Requests returns how many requests of each verb have been made since the last call.
func (c *Conn) Requests() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := c.counts
	c.counts = map[string]int{}
	return counts
}

// do takes r through the faults, and calls serve under the server's lock.
func (c *Conn) do(ctx context.Context, r Request, serve func() error) error {
	c.mu.Lock()
	c.counts[r.Verb]++
	failure, delay, limiter, intercept := c.failure, c.delay, c.limiter, c.intercept
	c.mu.Unlock()

	if limiter != nil && r.Verb != "watch" {
		if err := limiter.Wait(ctx); err != nil {
			return err
		}
	}
	if intercept != nil && failure == nil {
		failure = intercept(ctx, r)
	}
	if failure != nil {
		return failure
	}
	if err := travel(ctx, delay); err != nil {
		return err
	}
	c.server.mu.Lock()
	err := serve()
	c.server.mu.Unlock()
	if delay > 0 && !backoff.Sleep(ctx, delay) {
		return ctx.Err()
	}
	return err
}

func travel(ctx context.Context, delay time.Duration) error {
	if delay > 0 {
		backoff.Sleep(ctx, delay)
	}
	return ctx.Err()
}
