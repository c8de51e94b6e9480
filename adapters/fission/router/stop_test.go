package router_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

type handlerHost struct {
	fixture.Calls
	handler http.HandlerFunc
}

func (h *handlerHost) FunctionHandler(context.Context, *fission.Function) (http.Handler, error) {
	return h.handler, nil
}

// A pipeListener accepts one connection that has no buffer, so a client that stops reading blocks the server.
type pipeListener struct {
	net.Listener
	conns chan net.Conn
}

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error   { close(l.conns); return nil }
func (l pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

type (
	// Fission's metrics middleware has this shape.
	embedding  struct{ http.ResponseWriter }
	unwrapping struct{ opaque }
	opaque     struct{ inner func() http.ResponseWriter }
)

func (w unwrapping) Unwrap() http.ResponseWriter { return w.inner() }
func (w opaque) Header() http.Header             { return w.inner().Header() }
func (w opaque) Write(p []byte) (int, error)     { return w.inner().Write(p) }
func (w opaque) WriteHeader(code int)            { w.inner().WriteHeader(code) }

func (w opaque) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.inner()).Hijack()
}

func (w embedding) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

const (
	plainGet      = "GET /x HTTP/1.1\r\nHost: a\r\n\r\n"
	stalledUpload = "GET /x HTTP/1.1\r\nHost: a\r\nContent-Length: 100\r\n\r\nsome"
)

// withEachWriter sends request to handler through each kind of wrapper around the ResponseWriter,
// and then calls test. isReachable says that the router can find the connection's deadlines behind
// that wrapper.
func withEachWriter(t *testing.T, request string, handler http.HandlerFunc, test func(t *testing.T, r *rig, client net.Conn, isReachable bool)) {
	for name, wrap := range map[string]func(http.ResponseWriter) http.ResponseWriter{
		"bare":      func(w http.ResponseWriter) http.ResponseWriter { return w },
		"embedding": func(w http.ResponseWriter) http.ResponseWriter { return &embedding{w} },
		"unwrapping": func(w http.ResponseWriter) http.ResponseWriter {
			return unwrapping{opaque{func() http.ResponseWriter { return w }}}
		},
		"opaque": func(w http.ResponseWriter) http.ResponseWriter {
			return opaque{func() http.ResponseWriter { return w }}
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				var err error
				r.router, err = router.New(r.Fission(), &handlerHost{handler: handler}, router.Options{})
				assert.NoError(t, err)
				r.route("a", "f", getX)
				fixture.Add(t, r.router, "a")
				client, accepted := net.Pipe()
				defer client.Close()
				listener := pipeListener{conns: make(chan net.Conn, 1)}
				listener.conns <- accepted
				server := &http.Server{ReadHeaderTimeout: time.Hour,
					Handler: http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
						defer func() { _ = r.host.Record(req.Context(), "request ended") }()
						r.router.ServeHTTP(wrap(out), req)
					})}
				go func() { _ = server.Serve(listener) }()
				defer server.Close()
				fmt.Fprint(client, request)
				synctest.Wait()
				test(t, r, client, name != "opaque")
			})
		})
	}
}

func readAnswer(client net.Conn) (string, error) {
	resp, err := http.ReadResponse(bufio.NewReader(client), nil)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return fmt.Sprintf("%d %s %.20s", resp.StatusCode, resp.Header.Get("X-Own"), body), err
}

func TestAStopEndsARequestThatIsStuckWriting(t *testing.T) {
	flood := func(w http.ResponseWriter, _ *http.Request) {
		chunk := make([]byte, 8192)
		for {
			if _, err := w.Write(chunk); err != nil {
				return
			}
		}
	}
	withEachWriter(t, plainGet, flood, func(t *testing.T, r *rig, client net.Conn, isReachable bool) {
		began := time.Now()
		fixture.Remove(t, r.router, "a")
		assert.Equal(t, 6*time.Second, time.Since(began))
		if isReachable {
			r.host.Expect(t, "request ended")
		}
		_, err := readAnswer(client)
		assert.ErrorContains(t, err, "EOF") // The answer does not look whole.
	})
}

func TestAStopEndsAStalledUploadAndAnIdleSocket(t *testing.T) {
	upload := func(_ http.ResponseWriter, req *http.Request) {
		defer req.Body.Close()
		got, _ := io.ReadAll(req.Body)
		assert.Equal(t, "some", string(got))
	}
	socket := func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		assert.NoError(t, err)
		defer conn.Close()
		_, _ = io.Copy(io.Discard, conn)
	}
	for request, handler := range map[string]http.HandlerFunc{stalledUpload: upload, plainGet: socket} {
		withEachWriter(t, request, handler, func(t *testing.T, r *rig, _ net.Conn, _ bool) {
			began := time.Now()
			fixture.Remove(t, r.router, "a")
			assert.Equal(t, 6*time.Second, time.Since(began))
			r.host.Expect(t, "request ended")
		})
	}
}

// A frozenWriter is that of an HTTP/2 stream whose socket is full: a deadline ends no write.
type frozenWriter struct {
	http.ResponseWriter
	thawed chan struct{}
}

func (frozenWriter) SetReadDeadline(time.Time) error  { return nil }
func (frozenWriter) SetWriteDeadline(time.Time) error { return nil }
func (w frozenWriter) Write([]byte) (int, error)      { <-w.thawed; return 0, net.ErrClosed }

func TestAStopEndsAnHTTP2RequestThatNoDeadlineEnds(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.route("a", "f", getX)
		fixture.Add(t, r.router, "a")
		writer := frozenWriter{httptest.NewRecorder(), make(chan struct{})}
		defer close(writer.thawed)
		req := httptest.NewRequest(http.MethodGet, "/x", nil)
		req.ProtoMajor = 2
		go r.router.ServeHTTP(writer, req)
		synctest.Wait()
		began := time.Now()
		fixture.Remove(t, r.router, "a")
		assert.Equal(t, 6*time.Second, time.Since(began))
	})
}

func TestARequestInFlightHasAGraceAndThenTimeToAnswer(t *testing.T) {
	for takes, want := range map[time.Duration]string{4 * time.Second: "200 set done", time.Hour: "502 set removed"} {
		answer := func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("X-Own", "set")
			select {
			case <-time.After(takes):
				fmt.Fprint(w, "done")
			case <-req.Context().Done():
				w.WriteHeader(http.StatusBadGateway)
				fmt.Fprint(w, context.Cause(req.Context()))
			}
		}
		withEachWriter(t, plainGet, answer, func(t *testing.T, r *rig, client net.Conn, _ bool) {
			began := time.Now()
			fixture.Remove(t, r.router, "a")
			assert.Equal(t, min(takes, 5*time.Second), time.Since(began))
			got, err := readAnswer(client)
			assert.NoError(t, err)
			assert.Equal(t, want, got)
		})
	}
}

func TestAHandlersPanicReachesItsCaller(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.host.serve = func(*http.Request) { panic(http.ErrAbortHandler) }
		r.route("a", "f", getX)
		fixture.Add(t, r.router, "a")
		defer func() {
			isSame := recover() == http.ErrAbortHandler //nolint:errorlint // net/http compares it so.
			assert.Equal(t, true, isSame, "the same panic")
		}()
		r.router.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/x", nil))
	})
}

func TestRemovalCancelsARequestAndWaitsForIt(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		release := make(chan struct{})
		var cause error
		r.host.serve = func(req *http.Request) {
			<-req.Context().Done()
			cause = context.Cause(req.Context())
			<-release
		}
		r.route("a", "f", getX)
		fixture.Add(t, r.router, "a")
		var request sync.WaitGroup
		request.Go(func() { ask(r.router, "GET /x") })
		synctest.Wait()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := r.router.RemoveNamespace(ctx, "a"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("RemoveNamespace with a request in flight: %v", err)
		}
		r.expect("GET /x", "404")
		close(release)
		fixture.Remove(t, r.router, "a")
		request.Wait()
		if !errors.Is(cause, lifecycle.CauseRemoved) {
			t.Errorf("the request ended with %v", cause)
		}
	})
}
