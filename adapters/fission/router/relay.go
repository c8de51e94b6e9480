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

// A relay is the ResponseWriter of a handler whose connection no deadline of ours can end. The
// handler runs on a goroutine of its own, and the server's goroutine makes its writes. When the
// relay is cut, the handler's reads and writes fail. So a write that is stuck holds only the
// server's goroutine, and the handler can return.
type relay struct {
	w      http.ResponseWriter
	header http.Header
	// calls carries the handler's calls on w to the server's goroutine.
	calls chan func()
	// untilCut ends when cut is called. The handler then stops waiting for its reads and writes.
	untilCut context.Context
	cut      context.CancelFunc
	// timer calls cut, and is nil until cutOff.
	timer *time.Timer
	// isIncomplete says that a read or a write has failed because of the cut.
	isIncomplete atomic.Bool

	// mu is held during a Write, and guards buffer.
	mu     sync.Mutex
	buffer []byte
}

// runRelayed calls handle with a relay to w, and blocks until handle has returned and no write is
// in progress. It repeats a panic of handle, such as http.ErrAbortHandler. It reports whether a
// read or a write has failed because the relay was cut.
func runRelayed(w http.ResponseWriter, handle func(*relay)) (isIncomplete bool) {
	r := &relay{w: w, header: w.Header(), calls: make(chan func())}
	//nolint:gosec // cut is not deferred, because a hijacked connection may outlive its handler.
	r.untilCut, r.cut = context.WithCancel(context.Background())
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
			return r.isIncomplete.Load()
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

// cutOff cuts the relay at the given time. It is called at most once.
func (r *relay) cutOff(at time.Time) {
	r.timer = time.AfterFunc(time.Until(at), r.cut)
}

// do has the server's goroutine make a call, and waits for that unless the relay is cut.
// The call's results may be read only if do reports true.
func (r *relay) do(call func()) (isDone bool) {
	ended := make(chan func(), 1)
	select {
	case r.calls <- func() { callAndSend(call, ended) }:
	case <-r.untilCut.Done():
		return false
	}
	select {
	case repeatPanic := <-ended:
		repeatPanic()
		return true
	case <-r.untilCut.Done():
		return false
	}
}

func (r *relay) Header() http.Header { return r.header }

func (r *relay) WriteHeader(code int) { r.do(func() { r.w.WriteHeader(code) }) }

// Write copies p, because after a cut the server's goroutine may still be writing when Write
// returns.
func (r *relay) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.untilCut.Err() == nil {
		r.buffer = append(r.buffer[:0], p...)
		var written int
		var err error
		isDone := r.do(func() { written, err = r.w.Write(r.buffer) })
		if isDone {
			return written, err
		}
	}
	r.isIncomplete.Store(true)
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
		context.AfterFunc(r.untilCut, func() { _ = conn.Close() })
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

// bodyOf returns req's body as a relayedBody. Its Close does nothing and leaves that to the server,
// because closing a body can block as a read does.
func (r *relay) bodyOf(req *http.Request) io.ReadCloser {
	if req.Body == nil || req.Body == http.NoBody {
		return req.Body
	}
	return io.NopCloser(&relayedBody{relay: r, body: req.Body})
}

// Read reads on another goroutine, and waits for that unless the relay is cut. After a cut the
// server aborts the request, which ends that goroutine.
func (b *relayedBody) Read(p []byte) (int, error) {
	if b.relay.untilCut.Err() == nil {
		b.buffer = slices.Grow(b.buffer[:0], len(p))[:len(p)]
		var n int
		var err error
		ended := make(chan func(), 1)
		go callAndSend(func() { n, err = b.body.Read(b.buffer) }, ended)
		select {
		case repeatPanic := <-ended:
			repeatPanic()
			return copy(p, b.buffer[:n]), err
		case <-b.relay.untilCut.Done():
		}
	}
	b.relay.isIncomplete.Store(true)
	return 0, os.ErrDeadlineExceeded
}
