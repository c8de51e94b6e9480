package testcluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// A Mode is how a Proxy treats its clients.
type Mode int

const (
	// Pass forwards everything.
	Pass Mode = iota
	// Refuse closes all connections and refuses new ones, like a dead server.
	Refuse
	// Cut closes all connections, and each new one once it carries a request.
	Cut
	// Stall holds back requests, and the events of open watches, until the next
	// mode. Connections still answer HTTP/2 pings.
	Stall
	// Gone ends open watches, and answers those that would resume with 410.
	// Lists and watch-lists pass.
	Gone
	// Throttle ends open watches, and answers every request with 429.
	Throttle
	// ThrottleRetryAfter adds "Retry-After: 1", which client-go obeys in silence.
	ThrottleRetryAfter
)

// A Request is one that reached a Proxy, whatever became of it.
type Request struct {
	Method string
	// Namespace is empty unless the request is for objects within one.
	Namespace string
	Path      string
	Query     url.Values
	Watch     bool
	// Status is the server's, or zero until it has answered.
	Status int
	// Open says that the answer has not ended.
	Open bool
}

// A Proxy stands between clients and the API server, to count and to break what
// passes. It speaks TLS and HTTP/2, and has no identity: it passes on tokens.
type Proxy struct {
	address     string
	certificate tls.Certificate
	upstream    *http.Transport
	forward     *httputil.ReverseProxy
	// reserved is a connection to ourselves. It keeps the kernel from giving the
	// port to someone else while Refuse has closed the listener.
	reserved   [2]net.Conn
	running    sync.WaitGroup // the listener, connections and requests
	expirePage atomic.Bool

	mu       sync.Mutex
	server   *http.Server // nil during Refuse
	mode     Mode
	changed  chan struct{} // closed at each change of mode
	requests []Request
	watches  map[int]context.CancelFunc // end the open watches, by their index in requests
	conns    map[net.Conn]struct{}
	dials    int
}

// NewProxy starts a proxy on loopback, in mode Pass. The caller must call Close.
func (c *Cluster) NewProxy() (*Proxy, error) {
	target, err := url.Parse(c.Admin.Host)
	if err != nil {
		return nil, err
	}
	trust, err := rest.TLSConfigFor(rest.AnonymousClientConfig(c.Admin))
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		upstream: &http.Transport{TLSClientConfig: trust, ForceAttemptHTTP2: true},
		changed:  make(chan struct{}),
		watches:  map[int]context.CancelFunc{},
		conns:    map[net.Conn]struct{}{},
	}
	// With the server's own certificate, a client needs only another address.
	p.certificate, err = tls.LoadX509KeyPair(filepath.Join(c.dir, "apiserver.crt"), filepath.Join(c.dir, "apiserver.key"))
	if err != nil {
		return nil, err
	}
	p.forward = &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:     p.upstream,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p.address = listener.Addr().String()
	p.reserved[0], err = net.Dial("tcp", p.address)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	p.reserved[1], err = listener.Accept()
	if err != nil {
		return nil, errors.Join(err, listener.Close(), p.reserved[0].Close())
	}
	p.serve(listener)
	return p, nil
}

// Config returns a copy of an Account's config that goes through the proxy.
func (p *Proxy) Config(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Host = "https://" + p.address
	return config
}

// Set changes the mode. Calls to Set and Close must not overlap.
func (p *Proxy) Set(mode Mode) error {
	p.mu.Lock()
	p.mode = mode
	close(p.changed)
	p.changed = make(chan struct{})
	p.mu.Unlock()

	if mode == Refuse {
		return p.stopServing()
	}
	if p.server == nil {
		listener, err := net.Listen("tcp", p.address)
		if err != nil {
			return err
		}
		p.serve(listener)
	}
	switch mode {
	case Cut:
		p.closeConnections()
	case Gone, Throttle, ThrottleRetryAfter:
		p.EndWatches()
	}
	return nil
}

// EndWatches ends the open watches cleanly, as the server does at their timeout.
func (p *Proxy) EndWatches() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, end := range p.watches {
		end()
	}
}

// ExpireNextPage answers the next list that carries a continue token with 410,
// as the server does once etcd has compacted the list's revision.
func (p *Proxy) ExpireNextPage() { p.expirePage.Store(true) }

// Requests returns every request so far, oldest first.
func (p *Proxy) Requests() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

// OpenWatches counts the watches within namespace, or with "" the cluster-wide ones.
func (p *Proxy) OpenWatches(namespace string) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := range p.watches {
		if p.requests[i].Namespace == namespace {
			n++
		}
	}
	return n
}

// Connections counts the clients' connections: those open now, and all so far.
func (p *Proxy) Connections() (open, dialled int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.conns), p.dials
}

// Close ends all connections and waits for the proxy's goroutines.
func (p *Proxy) Close() error {
	err := p.Set(Refuse)
	p.upstream.CloseIdleConnections()
	return errors.Join(err, p.reserved[0].Close(), p.reserved[1].Close())
}

func (p *Proxy) serve(listener net.Listener) {
	server := &http.Server{
		Handler:           http.HandlerFunc(p.handle),
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{p.certificate}, MinVersion: tls.VersionTLS12},
		ConnState:         p.trackConnection,
		ReadHeaderTimeout: patience,
		ErrorLog:          log.New(io.Discard, "", 0),
	}
	p.server = server
	p.running.Go(func() {
		// ServeTLS returns when stopServing closes the server. It leaves the listener open if that came first.
		_ = server.ServeTLS(listener, "", "")
		_ = listener.Close()
	})
}

// stopServing closes the listener and all connections, and waits for their goroutines.
func (p *Proxy) stopServing() error {
	if p.server == nil {
		return nil
	}
	err := p.server.Close()
	p.server = nil
	p.running.Wait()
	return err
}

func (p *Proxy) trackConnection(conn net.Conn, state http.ConnState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch state {
	case http.StateNew:
		p.running.Add(1)
		p.conns[conn] = struct{}{}
		p.dials++
	case http.StateClosed, http.StateHijacked:
		delete(p.conns, conn)
		p.running.Done()
	}
}

func (p *Proxy) closeConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.conns {
		// The connection may be closed already.
		_ = conn.(*tls.Conn).NetConn().Close()
	}
}

func (p *Proxy) handle(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	query := r.URL.Query()
	request := Request{
		Method: r.Method, Path: r.URL.Path, Namespace: namespaceOf(r.URL.Path),
		Query: query, Watch: query.Get("watch") == "true", Open: true,
	}
	answered, done, ok := p.record(request, cancel)
	if !ok {
		panic(http.ErrAbortHandler)
	}
	defer done()

	mode := p.awaitFlow(ctx)
	isResumedWatch := request.Watch && !query.Has("sendInitialEvents")
	switch {
	case mode == Cut || mode == Refuse:
		p.closeConnections()
	case mode == Throttle || mode == ThrottleRetryAfter:
		if mode == ThrottleRetryAfter {
			w.Header().Set("Retry-After", "1")
		}
		refusal := apierrors.NewTooManyRequests("the proxy says: too many requests", 0)
		writeJSON(w, http.StatusTooManyRequests, status(refusal))
	case mode == Gone && isResumedWatch:
		// Like the server, it accepts the watch and then sends the error.
		expired := status(apierrors.NewResourceExpired("too old resource version"))
		writeJSON(w, http.StatusOK, errorEvent{Type: watch.Error, Object: expired})
	case query.Has("continue"):
		p.passPage(w, r.WithContext(ctx), answered)
	default:
		p.pass(w, r.WithContext(ctx), answered)
	}
}

// passPage forwards the request for a later page of a list, unless ExpireNextPage has been called.
func (p *Proxy) passPage(w http.ResponseWriter, r *http.Request, answered func(status int)) {
	hasExpired := p.expirePage.Swap(false)
	if hasExpired {
		writeJSON(w, http.StatusGone, status(apierrors.NewResourceExpired("the provided continue parameter is too old")))
		return
	}
	p.pass(w, r, answered)
}

// pass reads the request's body before it forwards it. The server may refuse a request without
// reading its body. The client then sends no more of it, and a ReverseProxy that is still waiting
// for the rest never ends its answer.
func (p *Proxy) pass(w http.ResponseWriter, r *http.Request, answered func(status int)) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	forward := *p.forward
	forward.ModifyResponse = func(resp *http.Response) error {
		answered(resp.StatusCode)
		resp.Body = &stallingBody{ReadCloser: resp.Body, proxy: p, ctx: resp.Request.Context()}
		return nil
	}
	forward.ServeHTTP(w, r)
}

// record notes a request, and returns functions to call when the server has answered and when the answer has
// ended. end is what EndWatches calls. During Refuse it reports false, because stopServing may be waiting for
// the last request.
func (p *Proxy) record(request Request, end context.CancelFunc) (answered func(status int), done func(), ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mode == Refuse {
		return nil, nil, false
	}
	p.running.Add(1)
	i := len(p.requests)
	p.requests = append(p.requests, request)
	if request.Watch {
		p.watches[i] = end
	}
	answered = func(status int) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.requests[i].Status = status
	}
	done = func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.requests[i].Open = false
		delete(p.watches, i)
		p.running.Done()
	}
	return answered, done, true
}

// awaitFlow blocks during Stall, until ctx ends, and returns the mode.
func (p *Proxy) awaitFlow(ctx context.Context) Mode {
	for {
		p.mu.Lock()
		mode, changed := p.mode, p.changed
		p.mu.Unlock()
		if mode != Stall {
			return mode
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return mode
		}
	}
}

// A stallingBody is an answer's body, which holds back what it has read during Stall. It ends cleanly when
// ctx does.
type stallingBody struct {
	io.ReadCloser
	proxy *Proxy
	ctx   context.Context
}

func (b *stallingBody) Read(buf []byte) (int, error) {
	n, err := b.ReadCloser.Read(buf)
	mode := b.proxy.awaitFlow(b.ctx)
	if mode == Refuse || mode == Cut {
		// What Stall has held back must not slip out.
		return 0, net.ErrClosed
	}
	if b.ctx.Err() != nil {
		return 0, io.EOF
	}
	return n, err
}

// namespaceOf returns the namespace within which a path lies, or "" if it is cluster-wide or names a
// namespace itself.
func namespaceOf(path string) string {
	_, below, _ := strings.Cut(path, "/namespaces/")
	if namespace, _, within := strings.Cut(below, "/"); within {
		return namespace
	}
	return ""
}

// An errorEvent is how a watch brings an error.
type errorEvent struct {
	Type   watch.EventType `json:"type"`
	Object metav1.Status   `json:"object"`
}

func status(err *apierrors.StatusError) metav1.Status {
	s := err.Status()
	s.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return s
}

func writeJSON[T any](w http.ResponseWriter, code int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	// This fails only if the client has left.
	_ = json.NewEncoder(w).Encode(body)
}
