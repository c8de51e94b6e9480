package router

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A relay is the ResponseWriter of a handler whose connection no deadline of ours can
// end. The handler runs on a goroutine of its own, and the server's goroutine makes its
// writes. So a write that is stuck holds only the server's goroutine, and the handler ends.
type relay struct {
	w      http.ResponseWriter
	header http.Header
	calls  chan func()
	// patience ends when the handler is to stop waiting for its reads and writes.
	patience context.Context
	cut      context.CancelFunc
	timer    *time.Timer // It calls cut, and is nil until cutOff.
	// hasLost says that a read or a write has failed because of the cut.
	hasLost atomic.Bool

	mu     sync.Mutex // It is held for a write.
	buffer []byte
}

// runRelayed blocks until handle has returned and no write is in progress. It repeats a
// panic of handle, such as http.ErrAbortHandler, and reports whether anything was cut.
func runRelayed(w http.ResponseWriter, handle func(*relay)) (isIncomplete bool) {
	r := &relay{w: w, header: w.Header(), calls: make(chan func())}
	r.patience, r.cut = context.WithCancel(context.Background()) //nolint:gosec // A hijacked connection may outlive a handler that was not cut.
	ended := make(chan func(), 1)
	go callAndSend(func() { handle(r) }, ended)
	for {
		select {
		case call := <-r.calls:
			call()
		case repeatPanic := <-ended:
			if r.timer != nil {
				r.timer.Stop()
			}
			repeatPanic()
			return r.hasLost.Load()
		}
	}
}

// callAndSend calls f, and then sends a function that panics as f did, if it did.
func callAndSend(f func(), ended chan<- func()) {
	defer func() {
		failure := recover()
		ended <- func() {
			if failure != nil {
				panic(failure)
			}
		}
	}()
	f()
}

// cutOff makes writes fail from at on. It is called at most once.
func (r *relay) cutOff(at time.Time) {
	r.timer = time.AfterFunc(time.Until(at), r.cut)
}

// do has the server's goroutine make a call, and waits for that unless the relay is cut.
// The call's results may be read only if do reports true.
func (r *relay) do(call func()) (isDone bool) {
	ended := make(chan func(), 1)
	select {
	case r.calls <- func() { callAndSend(call, ended) }:
	case <-r.patience.Done():
		return false
	}
	select {
	case repeatPanic := <-ended:
		repeatPanic()
		return true
	case <-r.patience.Done():
		return false
	}
}

func (r *relay) Header() http.Header { return r.header }

func (r *relay) WriteHeader(code int) { r.do(func() { r.w.WriteHeader(code) }) }

// Write copies p, because the server's goroutine may still be writing when it returns.
func (r *relay) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.patience.Err() == nil {
		r.buffer = append(r.buffer[:0], p...)
		var written int
		var err error
		if r.do(func() { written, err = r.w.Write(r.buffer) }) {
			return written, err
		}
	}
	r.hasLost.Store(true)
	return 0, os.ErrDeadlineExceeded
}

// Flush implements http.Flusher.
func (r *relay) Flush() {
	r.do(func() { _ = http.NewResponseController(r.w).Flush() })
}

// Hijack implements http.Hijacker. It does not block. The cut closes the connection.
func (r *relay) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(r.w).Hijack()
	if err == nil {
		context.AfterFunc(r.patience, func() { _ = conn.Close() })
	}
	return conn, buffered, err
}

// Unwrap lets an http.ResponseController find what else the wrapped writer has.
func (r *relay) Unwrap() http.ResponseWriter { return r.w }

// A relayedBody is a request's body whose reads end with the cut.
type relayedBody struct {
	relay  *relay
	body   io.Reader
	buffer []byte
}

// bodyOf leaves the closing to the server, because that blocks as a read does.
func (r *relay) bodyOf(req *http.Request) io.ReadCloser {
	if req.Body == nil || req.Body == http.NoBody {
		return req.Body
	}
	return io.NopCloser(&relayedBody{relay: r, body: req.Body})
}

// Read waits for its goroutine unless the relay is cut. The server then aborts the request,
// which ends that one.
func (b *relayedBody) Read(p []byte) (int, error) {
	if b.relay.patience.Err() == nil {
		b.buffer = slices.Grow(b.buffer[:0], len(p))[:len(p)]
		var n int
		var err error
		ended := make(chan func(), 1)
		go callAndSend(func() { n, err = b.body.Read(b.buffer) }, ended)
		select {
		case repeatPanic := <-ended:
			repeatPanic()
			return copy(p, b.buffer[:n]), err
		case <-b.relay.patience.Done():
		}
	}
	b.relay.hasLost.Store(true)
	return 0, os.ErrDeadlineExceeded
}
