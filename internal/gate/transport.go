package gate

import "sync/atomic"

// transport is what requests have shown of the transports that lead to one server. The widths
// of the lines follow from it.
type transport struct {
	// isTraced says that they report each request that they send. That is assumed of a client
	// which was recognised, until an answer shows otherwise.
	isTraced atomic.Bool
	// hasSent says that one has made such a report.
	hasSent atomic.Bool
	// knowsProtocol says that one has shown its version of HTTP.
	knowsProtocol atomic.Bool
}

// IsTraced reports whether m's transport is expected to call Sending and Connected.
func (m *Member) IsTraced() bool { return m.gate.transport.isTraced.Load() && !m.address.Opaque }

// fitLimiter gives the limiter's line the width that suits the transport.
func (m *Member) fitLimiter() {
	if m.limiter == nil {
		return
	}
	width := mostUntraced
	if m.IsTraced() && m.gate.transport.hasSent.Load() {
		width = mostUnsent
	}
	m.limiter.resize(func(int) int { return width })
}

// noteUntraced follows an answer to a request that was never reported as sent.
func (m *Member) noteUntraced() {
	m.gate.transport.isTraced.Store(false)
	m.fitLimiter()
}

func (g *gate) noteSending(isRetry bool) {
	g.transport.isTraced.Store(true)
	isFirst := !g.transport.hasSent.Swap(true)
	if isFirst || isRetry {
		g.dialOneAtATime()
	}
}

// noteConnection guesses while the protocol is not known. The number of dials at once grows
// while requests get new connections, and shrinks while they do not.
func (g *gate) noteConnection(isNew bool) {
	if g.transport.knowsProtocol.Load() {
		return
	}
	g.dials.resize(func(width int) int {
		if isNew {
			return min(width+2, mostUnanswered)
		}
		return max(width-1, 1)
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
	g.dials.resize(func(int) int { return width })
}

// dialOneAtATime holds until a request has got through again.
func (g *gate) dialOneAtATime() { g.dials.resize(func(int) int { return 1 }) }
