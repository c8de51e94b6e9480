package memserver

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A direct is the transport for Direct and Untraced. It serves each request on a goroutine of its own, which
// writes the body of the answer to a pipe.
type direct struct {
	wire     *Wire
	isTraced bool
	ctx      context.Context // close ends it, and with it every request
	cancel   context.CancelFunc
}

func newDirect(wire *Wire, protocol Protocol) *direct {
	d := &direct{wire: wire, isTraced: protocol == Direct}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	return d
}

func (d *direct) roundTripper() http.RoundTripper { return d }
func (d *direct) cut()                            { d.wire.conn.cutWatches(metav1.NamespaceAll) }
func (d *direct) close()                          { d.cancel() }

// RoundTrip blocks until the server has sent its headers, or the request's context ends.
func (d *direct) RoundTrip(req *http.Request) (*http.Response, error) {
	trace := httptrace.ContextClientTrace(req.Context())
	if trace == nil || !d.isTraced {
		trace = &httptrace.ClientTrace{}
	}
	if trace.GetConn != nil {
		trace.GetConn(req.URL.Host)
	}
	if trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Reused: true})
	}

	// As over a network, the server gets none of the values of the client's context.
	ctx, cancel := context.WithCancel(d.ctx)
	reader, writer := io.Pipe()
	body := &pipeBody{PipeReader: reader, cancel: cancel}
	stopFollowing := context.AfterFunc(req.Context(), func() {
		_ = writer.CloseWithError(req.Context().Err())
		cancel()
	})
	out := &pipeResponse{PipeWriter: writer, header: http.Header{}, status: make(chan int, 1)}
	go func() {
		defer cancel()
		defer stopFollowing()
		err := d.wire.serve(out, req.WithContext(ctx))
		out.Flush()
		_ = writer.CloseWithError(err)
	}()

	status := <-out.status
	if err := req.Context().Err(); err != nil {
		_ = body.Close()
		return nil, err
	}
	if trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	return &http.Response{StatusCode: status, Header: out.header, Body: body, Request: req}, nil
}

// A pipeBody is the client's end of an answer. Closing it ends the request on the server.
type pipeBody struct {
	*io.PipeReader
	cancel context.CancelFunc
}

func (b *pipeBody) Close() error {
	b.cancel()
	return b.PipeReader.Close()
}

// A pipeResponse is the server's end of an answer, as an http.ResponseWriter.
type pipeResponse struct {
	*io.PipeWriter
	header  http.Header
	status  chan int // gets one value, once the header is complete
	sending sync.Once
}

func (r *pipeResponse) Header() http.Header    { return r.header }
func (r *pipeResponse) WriteHeader(status int) { r.sending.Do(func() { r.status <- status }) }
func (r *pipeResponse) Flush()                 { r.WriteHeader(http.StatusOK) }

func (r *pipeResponse) Write(b []byte) (int, error) {
	r.Flush()
	return r.PipeWriter.Write(b)
}
