package router

import (
	"context"
	"net/http"
	"reflect"
	"time"

	"github.com/tenure/tenure/internal/scoped"
	"github.com/tenure/tenure/lifecycle"
)

const (
	// answerTimeout is how long a cancelled handler may take to write its answer.
	answerTimeout = time.Second
	// maxWrappers ends the search through ResponseWriters that wrap each other.
	maxWrappers = 32
)

// deadlines are the methods with which net/http's own ResponseWriters end reads and writes.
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
	// Under an http.Server, this panic ends the answer so that the client cannot take it for whole.
	if isIncomplete && req.Context().Value(http.ServerContextKey) != nil {
		panic(http.ErrAbortHandler)
	}
}

// handle runs b's handler in the namespace's scope. If the handler outlasts Options.StopGrace,
// handle cancels it and calls cutOff with the time at which its reads and writes are to fail.
// cutOff is never called after handle has returned.
func (t *tenant) handle(w http.ResponseWriter, req *http.Request, b *backend, cutOff func(at time.Time)) {
	err := t.scope.Do(req.Context(), func(context.Context) error {
		// The stop cancels the context of Do at once, so the handler gets another that has the scope.
		ctx, cancel := context.WithCancelCause(scoped.Of(t.scope).Attach(req.Context()))
		defer cancel(nil)
		isCutOff := make(chan struct{})
		stopWaiting := context.AfterFunc(t.graceOver, func() {
			defer close(isCutOff)
			cancel(lifecycle.CauseOf(ctx))
			cutOff(time.Now().Add(answerTimeout))
		})
		defer func() {
			hasBegun := !stopWaiting()
			if hasBegun {
				<-isCutOff
			}
		}()
		b.handler.ServeHTTP(w, req.WithContext(ctx))
		return nil
	})
	if err != nil {
		// The stop has begun since the route was chosen.
		unavailable(w)
	}
}

// connectionOf returns the ResponseWriter behind w that has deadlines, or nil. Fission's
// metrics middleware embeds the one that it wraps and has no Unwrap, so fields count too.
func connectionOf(w http.ResponseWriter) deadlines {
	for range maxWrappers {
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

// embeddedWriter returns the first exported field of w that is an http.ResponseWriter, or nil.
func embeddedWriter(w http.ResponseWriter) http.ResponseWriter {
	wrapper := reflect.Indirect(reflect.ValueOf(w))
	if wrapper.Kind() != reflect.Struct {
		return nil
	}
	for i := range wrapper.NumField() {
		field := wrapper.Field(i)
		if field.Type() == reflect.TypeFor[http.ResponseWriter]() && field.CanInterface() {
			inner, _ := reflect.TypeAssert[http.ResponseWriter](field)
			return inner
		}
	}
	return nil
}
