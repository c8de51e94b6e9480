package router

import (
	"context"
	"net/http"
	"reflect"
	"time"

	"github.com/tenure/tenure/lifecycle"
)

const (
	// lastWords is how long a cancelled handler may take to write its answer.
	lastWords = time.Second
	// mostWrappers ends the search through ResponseWriters that wrap each other.
	mostWrappers = 32
)

// deadlines is what net/http's own ResponseWriters have.
type deadlines interface {
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// forward gives req to b's handler, which the namespace's stop waits for. A client that
// stalls would keep that handler in a read or a write for ever, so the stop ends those: by a
// deadline on the connection if it can reach that, and otherwise through a relay. HTTP/2 needs
// the relay too, because its deadline only queues a reset behind the write that is stuck.
func (t *tenant) forward(w http.ResponseWriter, req *http.Request, b *backend) {
	connection := connectionOf(w)
	expire := func(at time.Time) {
		if connection != nil {
			// These fail only if the connection is closed already.
			_ = connection.SetReadDeadline(at)
			_ = connection.SetWriteDeadline(at)
		}
	}
	if connection != nil && req.ProtoMajor == 1 {
		t.handle(w, req, b, expire)
		return
	}
	isIncomplete := runRelayed(w, func(relay *relay) {
		req.Body = relay.bodyOf(req)
		t.handle(relay, req, b, func(at time.Time) {
			expire(at)
			relay.cutOff(at)
		})
	})
	if isIncomplete && req.Context().Value(http.ServerContextKey) != nil {
		panic(http.ErrAbortHandler) // The server then ends the answer so that it does not look whole.
	}
}

// handle calls cutOff if the handler outlasts the grace, and never after it has returned.
func (t *tenant) handle(w http.ResponseWriter, req *http.Request, b *backend, cutOff func(at time.Time)) {
	err := t.scope.Do(req.Context(), func(inScope context.Context) error {
		// The stop cancels inScope at once, so the handler gets only its values.
		ctx, cancel := context.WithCancelCause(withValues{req.Context(), context.WithoutCancel(inScope)})
		defer cancel(nil)
		isCutOff := make(chan struct{})
		spare := context.AfterFunc(t.graceOver, func() {
			defer close(isCutOff)
			cancel(lifecycle.CauseOf(ctx))
			cutOff(time.Now().Add(lastWords))
		})
		defer func() {
			if !spare() {
				<-isCutOff
			}
		}()
		b.handler.ServeHTTP(w, req.WithContext(ctx))
		return nil
	})
	if err != nil {
		unavailable(w) // The stop has begun since the route was chosen.
	}
}

// withValues ends with one context, and has the values of another.
type withValues struct {
	context.Context
	values context.Context
}

// Value falls back on the context that ends it, where package context looks for the cause.
func (c withValues) Value(key any) any {
	if value := c.values.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

// connectionOf returns the ResponseWriter behind w that has deadlines, or nil. Fission's
// metrics middleware embeds the one that it wraps and has no Unwrap, so fields count too.
func connectionOf(w http.ResponseWriter) deadlines {
	for range mostWrappers {
		switch found := w.(type) {
		case nil:
			return nil
		case deadlines:
			return found
		case interface{ Unwrap() http.ResponseWriter }:
			w = found.Unwrap()
		default:
			w = embeddedWriter(w)
		}
	}
	return nil
}

func embeddedWriter(w http.ResponseWriter) http.ResponseWriter {
	wrapper := reflect.Indirect(reflect.ValueOf(w))
	if wrapper.Kind() != reflect.Struct {
		return nil
	}
	for i := range wrapper.NumField() {
		if field := wrapper.Field(i); field.Type() == reflect.TypeFor[http.ResponseWriter]() && field.CanInterface() {
			inner, _ := reflect.TypeAssert[http.ResponseWriter](field)
			return inner
		}
	}
	return nil
}
