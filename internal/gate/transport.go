package gate

import "sync/atomic"

// transport is what requests have shown of the transports that lead to one server. The widths
// of the lines follow from it.
type transport struct {
	// isTraced says that the transports report through httptrace each request that they send. That
	// is assumed of a Known client, until an answer shows otherwise.
	isTraced atomic.Bool
	// hasSent says that a transport has made such a report.
	hasSent atomic.Bool
	// knowsProtocol says that a request has shown its version of HTTP.
	knowsProtocol atomic.Bool
}

// IsTraced reports whether m's transport is expected to call Sending and Connected.
func (m *Member) IsTraced() bool { return m.gate.transport.isTraced.Load() && !m.address.Opaque }

// resizeLimiterLine gives the limiter's line the width that suits the transport.
func (m *Member) resizeLimiterLine() {
	if m.limiter == nil {
		return
	}
	width := untracedLimiterWidth
	if m.IsTraced() && m.gate.transport.hasSent.Load() {
		width = tracedLimiterWidth
	}
	m.limiter.setWidth(width)
}

// noteUntraced records that a request was answered although it was never reported as sent.
func (m *Member) noteUntraced() {
	m.gate.transport.isTraced.Store(false)
	m.resizeLimiterLine()
}

// noteSending records that a transport has reported a request. The first request has no connection
// to reuse, and a retry may have lost its own, so both narrow the dials line.
func (g *gate) noteSending(isRetry bool) {
	g.transport.isTraced.Store(true)
	isFirst := !g.transport.hasSent.Swap(true)
	if isFirst || isRetry {
		g.dialOneAtATime()
	}
}

// noteConnection guesses the width of the dials line while the protocol is not known. It grows
// while requests get new connections, and shrinks while they reuse them.
func (g *gate) noteConnection(isNew bool) {
	if g.transport.knowsProtocol.Load() {
		return
	}
	dials := g.dials
	dials.change(func() {
		if isNew {
			dials.width = min(dials.width+2, mostUnanswered)
		} else {
			dials.width = max(dials.width-1, 1)
		}
	})
}

// noteProtocol lets HTTP/1.1's dials overlap, because it needs a connection for each watch.
// HTTP/2 needs one for a hundred.
func (g *gate) noteProtocol(isHTTP1 bool) {
	width := 1
	if isHTTP1 {
		width = mostUnanswered
	}
	g.transport.knowsProtocol.Store(true)
	g.dials.setWidth(width)
}

// dialOneAtATime narrows the dials line, until a request gets through and widens it again.
func (g *gate) dialOneAtATime() { g.dials.setWidth(1) }
