package memserver

import (
	"net/http"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// A Protocol is the way in which a Wire carries requests.
type Protocol string

const (
	// HTTP1 uses net/http on both ends of connections in memory.
	HTTP1 Protocol = "HTTP1"
	// HTTP2 does the same with 100 streams on a connection, as the API server has.
	HTTP2 Protocol = "HTTP2"
	// Direct passes each request straight to the server, which makes thousands of watches cheap. It calls the
	// httptrace hooks as if it had a connection open. A Middlebox's DialTime, Refuse and HangUp do not affect it.
	Direct Protocol = "Direct"
	// Untraced is Direct without the httptrace hooks, as a user's own transport may be.
	Untraced Protocol = "Untraced"
)

// A Middlebox is what a proxy, a balancer or the network does to a Wire's requests. The
// zero value does nothing.
type Middlebox struct {
	// DialTime is how long a new connection takes.
	DialTime time.Duration
	// Refuse refuses new connections, and HangUp accepts and closes them.
	Refuse, HangUp bool
	// Latency is how long each request waits for its answer.
	Latency time.Duration

	// Hang takes requests, and never answers them.
	Hang bool
	// Status answers requests with this code, and with Retry-After if that is not zero.
	Status     int
	RetryAfter time.Duration
	// OnlyWatches limits Status to watches.
	OnlyWatches bool
	// OnlyPrefix limits Hang and Status to the namespaces whose names begin with it.
	OnlyPrefix string

	// HoldHeaders sends a watch's headers only with its first event.
	HoldHeaders bool
	// NoBookmarks drops the bookmark that a watch otherwise gets each minute.
	NoBookmarks bool
	// ResetAfter breaks each watch's stream at that age, and CloseAfter ends it properly.
	ResetAfter, CloseAfter time.Duration
	// Warning is sent with every answer.
	Warning string
}

// Traffic counts what a Wire has carried.
type Traffic struct {
	// A list of several pages counts once, and a watch-list counts as a list. Checks are lists with a limit of one.
	Dials, Lists, Checks, Watches int
	// PeakRequests is the most requests that have waited in the Middlebox at once. PeakLists leaves out watches.
	PeakRequests, PeakLists int
}

// A Wire serves lists and watches to real clients. Unlike a Conn, it brings in client-go's retries and rate
// limiter, and Go's pool of connections. It has pages and watch-lists, and serves the kinds in endpointAt.
type Wire struct {
	conn      *Conn
	transport transport

	mu      sync.Mutex
	box     Middlebox
	traffic Traffic
	// These count the requests that are in the Middlebox now.
	waitingRequests, waitingLists int
}

// A transport carries a Wire's requests in one Protocol.
type transport interface {
	// roundTripper returns the client's end.
	roundTripper() http.RoundTripper
	// cut ends what is open, and accepts new requests.
	cut()
	// close ends what is open, and accepts no more.
	close()
}

// Serve returns a Wire without a Middlebox. The caller must call Close.
func (s *Server) Serve(protocol Protocol) *Wire {
	w := &Wire{conn: s.Connect()}
	w.conn.EnablePages()
	w.conn.EnableWatchLists()
	switch protocol {
	case HTTP1, HTTP2:
		w.transport = newNetwork(w, protocol)
	case Direct, Untraced:
		w.transport = newDirect(w, protocol)
	default:
		panic("memserver: unknown protocol " + protocol)
	}
	return w
}

// Config returns the settings of a client with the given rate limit, or none if that is negative.
func (w *Wire) Config(qps float32) *rest.Config {
	host := "http://" + w.conn.server.name + ".invalid"
	return &rest.Config{Host: host, Transport: w.transport.roundTripper(), QPS: qps}
}

// Close ends all connections.
func (w *Wire) Close() { w.transport.close() }

// Cut closes the connections that are open. In a Protocol without connections, it ends the watches.
func (w *Wire) Cut() { w.transport.cut() }

// Watching counts the watches that are open.
func (w *Wire) Watching() int { return w.conn.Watching(metav1.NamespaceAll) }

// Put replaces the Middlebox. Requests that are under way keep the last one.
func (w *Wire) Put(box Middlebox) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.box = box
}

func (w *Wire) middlebox() Middlebox {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.box
}

// Traffic returns what w has carried since the last call.
func (w *Wire) Traffic() Traffic {
	w.mu.Lock()
	defer w.mu.Unlock()
	traffic := w.traffic
	w.traffic = Traffic{}
	return traffic
}

func (w *Wire) countDial() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.traffic.Dials++
}

// countRequest adds a request to the Traffic. It counts as waiting until answered is called.
func (w *Wire) countRequest(opts metav1.ListOptions) (answered func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if opts.Continue == "" {
		switch {
		case opts.Watch && opts.SendInitialEvents == nil:
			w.traffic.Watches++
		case opts.Limit == 1:
			w.traffic.Checks++
		default:
			w.traffic.Lists++
		}
	}
	w.addWaiting(opts, 1)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.addWaiting(opts, -1)
	}
}

// addWaiting changes the number of waiting requests by n, and notes the peaks. w.mu is held.
func (w *Wire) addWaiting(opts metav1.ListOptions, n int) {
	w.waitingRequests += n
	if !opts.Watch {
		w.waitingLists += n
	}
	w.traffic.PeakRequests = max(w.traffic.PeakRequests, w.waitingRequests)
	w.traffic.PeakLists = max(w.traffic.PeakLists, w.waitingLists)
}
