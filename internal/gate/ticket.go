package gate

import (
	"context"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/watchdog"
)

// A request passes up to three lines, in this order:
//
//	line     holds a request until     so that
//	limiter  it is sent                the program's own requests do not queue behind ours
//	answers  it is answered, or 1 s    the server is not flooded
//	dials    it has a connection       HTTP/2 requests do not each dial one of their own
const (
	// Two lists in the rate limiter are enough to use every token. If the transport does not
	// say when it sends a list, the list holds its place until it is answered, so more are
	// needed to keep a distant server busy, and for a round of starts beside one that hangs.
	tracedLimiterWidth   = 2
	untracedLimiterWidth = 16

	// This many requests may start before any has shown whether the transport is traced.
	firstDials = 8

	// mostUnanswered is the width of the answers line, in which a place expires after answerTime.
	mostUnanswered = 48
	answerTime     = time.Second

	// A request that has not asked for a connection after this long is in the rate limiter,
	// and must not keep others from theirs.
	sendTime = 10 * time.Millisecond

	// stallTime is how long a full line stands still before it admits one more request. It is
	// longer than client-go's default rate limit takes for a token.
	stallTime = 250 * time.Millisecond
)

// newLimiterLine returns the line for a client's rate limiter, or nil if it is known to have none.
func newLimiterLine(address Address) *line {
	limiter := address.Limiter
	if limiter == nil && address.Known {
		return nil
	}
	l := &line{width: untracedLimiterWidth, stall: stallTime}
	if limiter != nil && limiter.QPS() > 0 {
		// A slow rate limit is no stall.
		twoTokens := time.Duration(2 / float64(limiter.QPS()) * float64(time.Second))
		l.stall = max(l.stall, twoTokens)
	}
	return l
}

// A Request says which lines a request needs, and how it ranks in them.
type Request struct {
	Class Class
	// Serial orders new keys. The newest has the greatest.
	Serial uint64
	// Failures counts the attempts that have failed in a row.
	Failures int
	// Watch says that the request skips the client's rate limiter.
	Watch bool
	// Uncounted marks a watch that needs no place among the unanswered requests, because
	// its list has just had one, or because a proxy will hold its answer back.
	Uncounted bool
	// Pulse records the request's wait as progress. It may be nil.
	Pulse *watchdog.Pulse
}

// A Ticket holds the places of one request. Its methods are safe for concurrent use.
type Ticket struct {
	member *Member

	mu      sync.Mutex
	limiter *place // each of these three is nil if the request skips that line
	answer  *place
	dial    *place
	isSent  bool
	isDone  bool
}

// Admit blocks until every line has admitted r, or ctx ends. If r has to wait, onWait is called
// once, first. Unless Admit fails, the caller must call Done on the Ticket.
func (m *Member) Admit(ctx context.Context, r Request, onWait func()) (*Ticket, error) {
	r.Pulse.BeginWait()
	defer r.Pulse.EndWait()
	onWait = sync.OnceFunc(onWait)

	g := m.gate
	t := &Ticket{member: m}
	var err error
	if m.limiter != nil && !r.Watch {
		m.resizeLimiterLine()
		t.limiter, err = m.limiter.enter(ctx, &r, onWait)
	}
	if err == nil && !r.Uncounted {
		t.answer, err = g.answers.enter(ctx, &r, onWait)
	}
	if err == nil && m.IsTraced() {
		t.dial, err = g.dials.enter(ctx, &r, onWait)
	}
	if err != nil {
		t.Done(false)
		return nil, err
	}
	t.limiter.start(0)
	t.answer.start(answerTime)
	t.dial.start(sendTime)
	return t, nil
}

// Sending records that the request has left the rate limiter, and looks for a connection. Call it
// again when client-go retries.
func (t *Ticket) Sending(isRetry bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isDone {
		return
	}
	t.isSent = true
	t.member.gate.noteSending(isRetry)
	t.dial.keep()
	t.limiter.pass()
}

// Connected records that the request has a connection. isNew says that it was dialled, and not reused.
func (t *Ticket) Connected(isNew bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isDone {
		return
	}
	t.member.gate.noteConnection(isNew)
	t.dial.pass()
}

// Wrote records which version of HTTP the request has used.
func (t *Ticket) Wrote(isHTTP1 bool) { t.member.gate.noteProtocol(isHTTP1) }

// IsLimited reports whether the request is held by a rate limiter that lets others through.
func (t *Ticket) IsLimited() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.limiter.isMoving()
}

// Done gives the places up. isAnswered is false for a request that was cancelled, or that
// did not reach the server. Later calls do nothing.
func (t *Ticket) Done(isAnswered bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isDone {
		return
	}
	t.isDone = true
	m := t.member
	switch {
	case isAnswered && !t.isSent && t.dial != nil:
		m.noteUntraced()
	case !isAnswered && t.isSent:
		// The connections may be lost, and the requests that wait must not all dial at once.
		m.gate.dialOneAtATime()
	}
	if isAnswered {
		t.limiter.pass()
	}
	t.limiter.leave()
	t.answer.leave()
	t.dial.leave()
}
