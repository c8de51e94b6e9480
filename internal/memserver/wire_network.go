package memserver

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"syscall"
	"time"
)

// A network is the transport for HTTP1 and HTTP2. It has net/http on both ends of connections in memory.
type network struct {
	wire     *Wire
	client   *http.Transport
	server   *http.Server
	listener listener
	serving  sync.WaitGroup

	mu   sync.Mutex
	open []net.Conn // the server's ends
}

func newNetwork(wire *Wire, protocol Protocol) *network {
	var protocols http.Protocols
	protocols.SetHTTP1(protocol == HTTP1)
	protocols.SetUnencryptedHTTP2(protocol == HTTP2)

	n := &network{wire: wire, listener: listener{accepted: make(chan net.Conn), closed: make(chan struct{})}}
	n.client = &http.Transport{DialContext: n.dial, Protocols: &protocols, MaxIdleConnsPerHost: 25}
	n.server = &http.Server{ //nolint:gosec // It needs no timeouts in memory.
		Handler:   wire,
		Protocols: &protocols,
		HTTP2:     &http.HTTP2Config{MaxConcurrentStreams: 100},
	}
	n.serving.Go(func() { _ = n.server.Serve(&n.listener) })
	return n
}

func (n *network) roundTripper() http.RoundTripper { return n.client }

func (n *network) cut() {
	n.mu.Lock()
	open := n.open
	n.open = nil
	n.mu.Unlock()
	for _, conn := range open {
		_ = conn.Close()
	}
}

func (n *network) close() {
	_ = n.server.Close()
	n.cut()
	n.serving.Wait()
}

// dial ignores its context, because net/http does not cancel a dial with its request. Only close ends it early.
func (n *network) dial(_ context.Context, network, _ string) (net.Conn, error) {
	refused := &net.OpError{Op: "dial", Net: network, Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	box := n.wire.middlebox()
	if box.Refuse {
		return nil, refused
	}
	// Go 1.26's race detector crashes if two goroutines of a bubble start timers of no length.
	if box.DialTime > 0 {
		select {
		case <-time.After(box.DialTime):
		case <-n.listener.closed:
			return nil, refused
		}
	}

	client, server := net.Pipe()
	n.wire.countDial()
	n.mu.Lock()
	n.open = append(n.open, server)
	n.mu.Unlock()
	if box.HangUp {
		return tcpLike{client}, server.Close()
	}
	select {
	case n.listener.accepted <- server:
		return tcpLike{client}, nil
	case <-n.listener.closed:
		return nil, refused
	}
}

// A listener is a net.Listener that accepts the connections which dial sends it.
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

// A tcpLike is a net.Pipe that fails as a TCP connection does, because client-go decides by the text of an
// error whether to retry.
type tcpLike struct{ net.Conn }

func (c tcpLike) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if errors.Is(err, io.ErrClosedPipe) {
		err = &net.OpError{Op: "read", Net: "tcp", Err: net.ErrClosed}
	}
	return n, err
}

func (c tcpLike) Write(b []byte) (int, error) {
	n, err := c.Conn.Write(b)
	if err != nil {
		err = &net.OpError{Op: "write", Net: "tcp", Err: os.NewSyscallError("write", syscall.ECONNRESET)}
	}
	return n, err
}
