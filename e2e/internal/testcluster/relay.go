package testcluster

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"
)

// A Relay passes TCP connections to the API server. Unlike a Proxy, it carries client
// certificates, and can lose a connection's bytes in silence.
type Relay struct {
	listener net.Listener
	running  sync.WaitGroup

	mu    sync.Mutex
	conns map[net.Conn]*atomic.Bool // says whether each connection is lost; nil after Close
	dials int
}

// NewRelay starts a relay on loopback. The caller must call Close.
func (c *Cluster) NewRelay() (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Relay{listener: listener, conns: map[net.Conn]*atomic.Bool{}}
	server := strings.Trim(strings.TrimPrefix(c.Admin.Host, "https://"), "/")
	r.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.running.Go(func() { r.pass(client, server) })
		}
	})
	return r, nil
}

// Config returns a copy of config that goes through the relay.
func (r *Relay) Config(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Host = "https://" + r.listener.Addr().String()
	return config
}

// Lose drops all further bytes of the connections that are open. New ones work.
func (r *Relay) Lose() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, lost := range r.conns {
		lost.Store(true)
	}
}

// Connections counts the clients' connections: those open now, and all so far.
func (r *Relay) Connections() (open, dialled int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.conns), r.dials
}

// Close ends all connections and waits for the relay's goroutines.
func (r *Relay) Close() error {
	err := r.listener.Close()
	r.mu.Lock()
	for conn := range r.conns {
		// The connection may be closed already.
		_ = conn.Close()
	}
	r.conns = nil
	r.mu.Unlock()
	r.running.Wait()
	return err
}

// pass copies between client and the server at address. It blocks until either of them hangs up.
func (r *Relay) pass(client net.Conn, address string) {
	server, err := net.Dial("tcp", address)
	if err != nil {
		_ = client.Close()
		return
	}
	hangUp := func() { _ = errors.Join(client.Close(), server.Close()) }
	lost := &atomic.Bool{}
	r.mu.Lock()
	r.dials++
	if r.conns == nil {
		hangUp()
	} else {
		r.conns[client] = lost
	}
	r.mu.Unlock()
	copyAll := func(to, from net.Conn) {
		// The copy ends when either side hangs up.
		_, _ = io.Copy(lossy{to: to, lost: lost}, from)
		hangUp()
	}
	r.running.Go(func() { copyAll(client, server) })
	copyAll(server, client)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conns, client)
}

// A lossy is a writer that drops everything once its connection is lost.
type lossy struct {
	to   io.Writer
	lost *atomic.Bool
}

func (l lossy) Write(p []byte) (int, error) {
	if l.lost.Load() {
		return len(p), nil
	}
	return l.to.Write(p)
}
