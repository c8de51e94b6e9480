package listwatch

import (
	"context"
	"fmt"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/watchdog"
)

// A request is one call of a client, as far as httptrace shows it. client-go may make several tries
// of it. Some clients fire no trace, and then it shows nothing.
type request struct {
	member *gate.Member
	ticket *gate.Ticket
	pulse  *watchdog.Pulse

	// These are set before the client is called, if the request is a loop's.
	slow     *time.Timer // reports that there is no answer yet
	giveUp   *time.Timer // cancels the attempt after timeout
	timeout  time.Duration
	observer observer // nil unless the request opens a plain watch

	// mu guards the fields below, which describe the latest try.
	mu             sync.Mutex
	host           string
	sentAt         time.Time // until the first try, when the gate admitted the request
	isSent         bool      // it has left the rate limiter, and has asked for a connection
	isConnected    bool
	isAnswered     bool
	isPresumedOpen bool // the lack of an answer is no trouble
	blocksRetries  bool // retries are to be kept out of the rate limiter
	wasBlocked     bool // a retry has been kept out
}

// An observer follows client-go's tries of one request.
type observer interface {
	// connected is called when a try has a connection.
	connected()
	// retried is called when another try begins. It reports whether the last one was presumed to be
	// an open watch, so that its end says nothing against the server.
	retried() (wasOpen bool)
}

// trace returns the context for the request, and the function that ends the tracing. A watch
// keeps that context for its life, so it must not keep the request.
func (r *request) trace(ctx context.Context) (traced context.Context, untrace func()) {
	c := &tracedContext{}
	c.request.Store(r)
	c.Context = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn:              c.getConn,
		GotConn:              c.gotConn,
		WroteHeaderField:     c.wroteHeader,
		GotFirstResponseByte: c.gotAnswer,
	})
	return c, func() { c.request.Store(nil) }
}

// A tracedContext passes the events of httptrace on to a request, until the tracing ends.
type tracedContext struct {
	context.Context
	request atomic.Pointer[request]
}

// getConn records the beginning of a try. It may be called under a lock of the transport's, so it
// must not wait for the Sink.
func (c *tracedContext) getConn(host string) {
	r := c.request.Load()
	if r == nil {
		return
	}
	r.mu.Lock()
	// The transport asks more than once within one try, as when HTTP/2 takes over a dial.
	isRetry := r.isSent && r.mayRetry()
	r.isSent = true
	r.host = host
	r.sentAt = time.Now()
	r.isConnected = false
	r.isAnswered = false
	r.isPresumedOpen = false
	r.mu.Unlock()

	r.ticket.Sending(isRetry)
	if !isRetry {
		r.pulse.Beat()
		return
	}
	wasOpen := false
	if r.observer != nil {
		wasOpen = r.observer.retried()
	}
	if !wasOpen {
		r.member.Unavailable(time.Now())
	}
}

func (c *tracedContext) gotConn(info httptrace.GotConnInfo) {
	r := c.request.Load()
	if r == nil {
		return
	}
	r.mu.Lock()
	r.isConnected = true
	r.mu.Unlock()
	r.ticket.Connected(!info.Reused)
	if r.observer != nil {
		r.observer.connected()
	}
}

// wroteHeader recognises the protocol by the header that names the server.
func (c *tracedContext) wroteHeader(name string, _ []string) {
	if name != "Host" && name != ":authority" {
		return
	}
	if r := c.request.Load(); r != nil {
		r.ticket.Wrote(name == "Host")
	}
}

func (c *tracedContext) gotAnswer() {
	if r := c.request.Load(); r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.isAnswered = true
	}
}

// Deadline keeps client-go's retries of a watch out of its rate limiter. A watch skips that,
// but each of its ten retries does not, so a few hundred watches that get a 429 would make the
// program's own requests wait for minutes. client-go has no setting for this. But it waits
// out Retry-After first, and its limiter refuses a context whose deadline has passed, without
// taking a token. The loop then retries through the gate.
func (c *tracedContext) Deadline() (time.Time, bool) {
	r := c.request.Load()
	if r == nil {
		return c.Context.Deadline()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.blocksRetries && r.mayRetry() {
		r.wasBlocked = true
		return r.sentAt.Add(-time.Nanosecond), true
	}
	return c.Context.Deadline()
}

// mayRetry reports whether client-go could be about to make another try. r.mu is held.
func (r *request) mayRetry() bool {
	if r.isAnswered {
		return true
	}
	hasTried := r.isSent || !r.member.IsTraced()
	return hasTried && time.Since(r.sentAt) >= gate.RetryTime
}

// blockRetries makes Deadline refuse client-go's retries, if the client may have a rate limiter.
func (r *request) blockRetries() {
	r.mu.Lock()
	defer r.mu.Unlock()
	address := r.member.Address()
	r.blocksRetries = address.Limiter != nil || !address.Known
}

// allowRetries undoes blockRetries. If a retry was refused meanwhile, it returns why client-go
// tried to make it.
func (r *request) allowRetries() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.blocksRetries = false
	switch {
	case !r.wasBlocked:
		return nil
	case r.isAnswered:
		return errDeferred
	}
	return errHungUp
}

// restartTimers records progress, which gives the request its whole time again.
func (r *request) restartTimers() {
	r.slow.Reset(SlowAfter)
	r.giveUp.Reset(r.timeout)
	r.pulse.Beat()
}

// setPresumedOpen says whether the present try needs no answer to count as healthy.
func (r *request) setPresumedOpen(isPresumedOpen bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isPresumedOpen = isPresumedOpen
}

// awaitsAnswer reports whether the request is with the server, for all that is known.
func (r *request) awaitsAnswer() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.isSent {
		return !r.member.IsTraced()
	}
	return r.isConnected && !r.isAnswered
}

// awaitsConnection reports whether a dial is under way.
func (r *request) awaitsConnection() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.isSent && !r.isConnected
}

// mayBeLimited reports whether the client's rate limiter may still hold the request.
func (r *request) mayBeLimited() bool {
	r.mu.Lock()
	isUnsent := !r.isSent && r.member.IsTraced()
	r.mu.Unlock()
	if isUnsent && r.member.Address().Limiter != nil {
		return true
	}
	return r.ticket.IsLimited()
}

// whySlow returns what to report of a request that is taking long, or nil.
func (r *request) whySlow() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.isPresumedOpen:
		return nil
	case r.isSent:
		return fmt.Errorf("%w for %v", ErrSlow, SlowAfter)
	case r.ticket.IsLimited():
		return fmt.Errorf("%w: the client's rate limit holds it", ErrWaiting)
	}
	const hint = "the request may not have been sent, as when the rate limit holds it or a credential plugin hangs"
	return fmt.Errorf("%w for %v; %s", ErrSlow, SlowAfter, hint)
}

func (r *request) hasAnswer() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.isAnswered
}

func (r *request) lastSent() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sentAt
}

func (r *request) lastHost() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.host
}
