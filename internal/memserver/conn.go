package memserver

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/tenure/tenure/internal/backoff"
)

// A Request is one call of a Client.
type Request struct {
	// Verb is get, list, watch, create, update, patch or delete.
	Verb, Resource, Namespace, Name string
}

// IsWrite reports whether the request would change an object.
func (r Request) IsWrite() bool {
	return r.Verb != "get" && r.Verb != "list" && r.Verb != "watch"
}

// A Conn is one program's connection to a Server. Its methods switch faults on and off, and are
// safe for concurrent use.
//
// A fault in a namespace also affects the requests for all namespaces, and a fault in the namespace ""
// affects every request.
type Conn struct {
	server *Server

	// The server's lock guards these fields, which lists and watches read as they are served.
	watchers      map[*watcher]bool // the open watches
	isLagging     bool
	hasWatchLists bool
	hasPages      bool
	unread        map[string]page // the rest of each paged list, by continue token

	// mu guards the faults that a request meets before it reaches the server.
	mu        sync.Mutex
	failures  map[string]error         // by namespace
	holds     map[string]chan struct{} // by namespace; closed once released
	delay     time.Duration
	listDelay time.Duration
	limiter   flowcontrol.RateLimiter
	intercept func(context.Context, Request) error
	counts    map[string]int // by verb
}

// Connect returns a Conn without faults.
func (s *Server) Connect() *Conn {
	return &Conn{
		server:   s,
		watchers: map[*watcher]bool{},
		unread:   map[string]page{},
		failures: map[string]error{},
		holds:    map[string]chan struct{}{},
		counts:   map[string]int{},
	}
}

// overlap reports whether two namespaces can have an object in common. Either may stand for all.
func overlap(a, b string) bool {
	return a == metav1.NamespaceAll || b == metav1.NamespaceAll || a == b
}

// EnablePages makes lists obey their limit. Without it, each list is one page.
func (c *Conn) EnablePages() {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	c.hasPages = true
}

// EnableWatchLists makes watches obey SendInitialEvents. Without it, a watch-list is a bad request.
func (c *Conn) EnableWatchLists() {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	c.hasWatchLists = true
}

// Fail ends the open watches, and answers every request with err. Nil ends the outage.
func (c *Conn) Fail(err error) { c.FailIn(metav1.NamespaceAll, err) }

// FailIn is Fail for one namespace.
func (c *Conn) FailIn(namespace string, err error) {
	c.mu.Lock()
	if err == nil {
		delete(c.failures, namespace)
	} else {
		c.failures[namespace] = err
	}
	c.mu.Unlock()

	if err != nil {
		c.cutWatches(namespace)
	}
}

// Heal ends the effects of Fail, FailIn, Lag and DelayLists.
func (c *Conn) Heal() {
	c.mu.Lock()
	clear(c.failures)
	c.listDelay = 0
	c.mu.Unlock()

	c.Lag(false)
}

// Hold keeps the requests in a namespace waiting, until release is called or their context ends.
// A held request waits even if it is then going to fail.
func (c *Conn) Hold(namespace string) (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	released := make(chan struct{})
	c.holds[namespace] = released
	return func() { close(released) }
}

// Delay makes each request take d to arrive, and its answer as long again.
func (c *Conn) Delay(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.delay = d
}

// DelayLists makes the answer to each list take d more to arrive, so that it can be out of date by then.
func (c *Conn) DelayLists(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listDelay = d
}

// Limit gives the connection client-go's rate limiter, which watches skip.
func (c *Conn) Limit(qps float32, burst int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.limiter = flowcontrol.NewTokenBucketRateLimiter(qps, burst)
}

// Intercept calls f before each request, which fails if f does. f may block. Nil removes it.
// A request that fails because of Fail or FailIn does not reach f.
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

// A route holds the faults that one request meets, as they were when it was made.
type route struct {
	limiter     flowcontrol.RateLimiter
	holds       []chan struct{}
	failure     error
	intercept   func(context.Context, Request) error
	there, back time.Duration // how long the request and its answer take
}

// routeFor counts r, and returns the faults that it will meet.
func (c *Conn) routeFor(r Request) route {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[r.Verb]++

	way := route{intercept: c.intercept, there: c.delay, back: c.delay}
	if r.Verb != "watch" {
		way.limiter = c.limiter
	}
	if r.Verb == "list" {
		way.back += c.listDelay
	}
	for namespace, released := range c.holds {
		if overlap(namespace, r.Namespace) {
			way.holds = append(way.holds, released)
		}
	}
	for namespace, failure := range c.failures {
		if overlap(namespace, r.Namespace) {
			way.failure = failure
		}
	}
	return way
}

// send blocks until r has reached the server, and returns an error if it never does.
func (way route) send(ctx context.Context, r Request) error {
	if way.limiter != nil {
		if err := way.limiter.Wait(ctx); err != nil {
			return err
		}
	}
	for _, released := range way.holds {
		select {
		case <-released:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if way.failure != nil {
		return way.failure
	}
	if way.intercept != nil {
		if err := way.intercept(ctx, r); err != nil {
			return err
		}
	}
	if way.there > 0 {
		backoff.Sleep(ctx, way.there)
	}
	return ctx.Err()
}

// do takes r through the faults, and calls serve under the server's lock.
func (c *Conn) do(ctx context.Context, r Request, serve func() error) error {
	way := c.routeFor(r)
	if err := way.send(ctx, r); err != nil {
		return err
	}

	c.server.mu.Lock()
	err := serve()
	c.server.mu.Unlock()

	if way.back > 0 {
		backoff.Sleep(ctx, way.back)
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return err
}
