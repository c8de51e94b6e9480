package memserver

import (
	"context"
	"net"
	"net/http"
	"os"
	"sync"
	"syscall"
	"time"

	"k8s.io/client-go/rest"
)

// A Protocol is a version of HTTP.
type Protocol string

// The Protocols. HTTP2 has 100 streams on a connection, as the API server does.
const (
	HTTP1 Protocol = "HTTP1"
	HTTP2 Protocol = "HTTP2"
)

// A Middlebox is what a proxy, a balancer or the network does to a Wire's requests. The
// zero value does nothing.
type Middlebox struct {
	// DialTime is how long a new connection takes.
	DialTime time.Duration
	// Refuse refuses new connections, and HangUp accepts and closes them.
	Refuse, HangUp bool
	// Hang takes requests, and never answers them.
	Hang bool
	// Status answers requests with this code, and with Retry-After if that is not zero.
	Status     int
	RetryAfter time.Duration
	// OnlyWatches limits Status to them.
	OnlyWatches bool
	// HoldHeaders sends a watch's headers only with its first event.
	HoldHeaders bool
	NoBookmarks bool
	// ResetAfter breaks each watch's stream at that age, and CloseAfter ends it properly.
	ResetAfter, CloseAfter time.Duration
	// Warning is sent with every answer.
	Warning string
}

// Traffic counts what a Wire has carried. A list of several pages counts once, and a
// watch-list as a list. Checks are lists with a limit of one.
type Traffic struct{ Dials, Lists, Checks, Watches int }

// A Wire serves a Server's ConfigMaps and namespaces to real clients, through net/http on
// both ends of connections in memory. Unlike a Conn, it brings in client-go's retries and rate
// limiter, and Go's pool of connections.
type Wire struct {
	conn      *Conn
	transport *http.Transport
	server    *http.Server
	listener  listener
	serving   sync.WaitGroup

	mu      sync.Mutex
	box     Middlebox
	traffic Traffic
	open    []net.Conn
	pages   pages
}

// Serve returns a Wire without a Middlebox. The caller must call Close.
func (s *Server) Serve(protocol Protocol) *Wire {
	var protocols http.Protocols
	protocols.SetHTTP1(protocol == HTTP1)
	protocols.SetUnencryptedHTTP2(protocol == HTTP2)
	w := &Wire{conn: s.Connect(), listener: listener{accepted: make(chan net.Conn), closed: make(chan struct{})}}
	w.pages.rest = map[string][]Object{}
	w.transport = &http.Transport{DialContext: w.dial, Protocols: &protocols, MaxIdleConnsPerHost: 25}
	w.server = &http.Server{ //nolint:gosec // in memory
		Handler:   http.HandlerFunc(w.serve),
		Protocols: &protocols,
		HTTP2:     &http.HTTP2Config{MaxConcurrentStreams: 100},
	}
	w.serving.Go(func() { _ = w.server.Serve(&w.listener) })
	return w
}

// Config returns the settings of a client with the given rate limit, or none if that is negative.
func (w *Wire) Config(qps float32) *rest.Config {
	return &rest.Config{Host: "http://" + w.conn.server.name + ".invalid", Transport: w.transport, QPS: qps}
}

// Close ends all connections.
func (w *Wire) Close() {
	_ = w.server.Close()
	w.Cut()
	w.serving.Wait()
}

// Put replaces the Middlebox. Requests that are under way keep the last one.
func (w *Wire) Put(box Middlebox) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.box = box
}

// Cut closes the connections that are open.
func (w *Wire) Cut() {
	w.mu.Lock()
	open := w.open
	w.open = nil
	w.mu.Unlock()
	for _, conn := range open {
		_ = conn.Close()
	}
}

// Traffic returns what w has carried since the last call.
func (w *Wire) Traffic() Traffic {
	w.mu.Lock()
	defer w.mu.Unlock()
	traffic := w.traffic
	w.traffic = Traffic{}
	return traffic
}

// count returns the present Middlebox.
func (w *Wire) count(add func(*Traffic)) Middlebox {
	w.mu.Lock()
	defer w.mu.Unlock()
	add(&w.traffic)
	return w.box
}

func (w *Wire) dial(_ context.Context, network, _ string) (net.Conn, error) {
	refused := &net.OpError{Op: "dial", Net: network, Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	box := w.count(func(*Traffic) {})
	if box.Refuse {
		return nil, refused
	}
	// Go 1.26's race detector crashes if two goroutines of a bubble start timers of no length.
	if box.DialTime > 0 {
		select {
		case <-time.After(box.DialTime):
		case <-w.listener.closed: // net/http does not cancel a dial with its request
			return nil, refused
		}
	}
	client, server := newPipe()
	w.count(func(t *Traffic) {
		t.Dials++
		w.open = append(w.open, server)
	})
	if box.HangUp {
		return client, server.Close()
	}
	select {
	case w.listener.accepted <- server:
		return client, nil
	case <-w.listener.closed:
		return nil, refused
	}
}

type listener struct {
	accepted chan net.Conn
	closed   chan struct{}
	closing  sync.Once
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (l *listener) Addr() net.Addr { return &net.TCPAddr{} }

// A pipe is a net.Pipe that fails as a TCP connection does, because client-go decides by the
// text of an error whether to retry.
type pipe struct{ net.Conn }

func newPipe() (client, server net.Conn) {
	client, server = net.Pipe()
	return pipe{client}, server
}

func (p pipe) Write(b []byte) (int, error) {
	n, err := p.Conn.Write(b)
	if err != nil {
		err = &net.OpError{Op: "write", Net: "tcp", Err: os.NewSyscallError("write", syscall.ECONNRESET)}
	}
	return n, err
}
