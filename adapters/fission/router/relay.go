package router

import (
	"bufio"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/signals"
)

// A relay is the ResponseWriter of a handler whose connection has no deadlines that we can
// reach. The handler runs on a goroutine of its own, and the server's goroutine makes its
// writes. So a write that is stuck holds only the server's goroutine, and the handler ends.
type relay struct {
	w      http.ResponseWriter
	header http.Header
	calls  chan func()
	// isCut is closed when the handler is to stop waiting for its writes.
	isCut chan struct{}
	timer *time.Timer // It closes isCut, and is nil until cutOff.

	mu      sync.Mutex // It is held for a write.
	buffer  []byte
	hasLost bool // It says that a write has failed because of the cut.
}

// runRelayed blocks until handle has returned and no write is in progress. It repeats a
// panic of handle, such as http.ErrAbortHandler, and reports whether a write was cut.
func runRelayed(w http.ResponseWriter, handle func(*relay)) (isIncomplete bool) {
	r := &relay{w: w, header: w.Header(), calls: make(chan func()), isCut: make(chan struct{})}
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
			return r.hasLost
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
	r.timer = time.AfterFunc(time.Until(at), func() { close(r.isCut) })
}

// do has the server's goroutine make a call, and waits for that unless the relay is cut.
// The call's results may be read only if do reports true.
func (r *relay) do(call func()) (isDone bool) {
	ended := make(chan func(), 1)
	select {
	case r.calls <- func() { callAndSend(call, ended) }:
	case <-r.isCut:
		return false
	}
	select {
	case repeatPanic := <-ended:
		repeatPanic()
		return true
	case <-r.isCut:
		return false
	}
}

func (r *relay) Header() http.Header { return r.header }

func (r *relay) WriteHeader(code int) { r.do(func() { r.w.WriteHeader(code) }) }

// Write copies p, because the server's goroutine may still be writing when it returns.
func (r *relay) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !signals.IsClosed(r.isCut) {
		r.buffer = append(r.buffer[:0], p...)
		var written int
		var err error
		if r.do(func() { written, err = r.w.Write(r.buffer) }) {
			return written, err
		}
	}
	r.hasLost = true
	return 0, os.ErrDeadlineExceeded
}

// Flush implements http.Flusher.
func (r *relay) Flush() {
	r.do(func() { _ = http.NewResponseController(r.w).Flush() })
}

// Hijack implements http.Hijacker. It does not block, and the connection is then the handler's.
func (r *relay) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(r.w).Hijack()
}

// Unwrap lets an http.ResponseController find what else the wrapped writer has.
func (r *relay) Unwrap() http.ResponseWriter { return r.w }
