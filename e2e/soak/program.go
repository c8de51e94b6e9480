package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

const (
	// Namespaces, and the untouched tenant's two kinds. Each may end up holding a
	// connection of its own, with one goroutine.
	lastingWatches = 3
	// Under 110 bytes for each flip.
	heapSlack = 1 << 20
)

// A program is the router under test, with a Role in each tenant.
type program struct {
	lifecycle *lifecycle.Lifecycle[string]
	routes    http.Handler
	client    *http.Client
	stop      func() error

	sockets, starts, failures atomic.Int64
}

func startProgram(ctx context.Context, config *rest.Config) (p *program, err error) {
	p = &program{lifecycle: lifecycle.New[string](lifecycle.Options{})}
	config = rest.CopyConfig(config)
	config.Dial = p.dial
	p.client, err = rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	client, err := dynamic.NewForConfigAndClient(config, p.client)
	if err != nil {
		return nil, err
	}
	routes, err := router.New(fission.Cluster{Client: client}, p, router.Options{})
	if err != nil {
		return nil, err
	}
	p.routes = routes
	p.lifecycle.Observe(p.count)
	if err := p.lifecycle.Register("router", routes); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	source := resolver.Namespaces(client.Resource(corev1.SchemeGroupVersion.WithResource("namespaces")), label+"=true")
	go func() { done <- p.lifecycle.Run(ctx, resolver.New(source)) }()
	p.stop = func() error {
		cancel()
		return <-done
	}
	return p, nil
}

func (p *program) count(e lifecycle.Event[string]) {
	if e.Subscriber != "" && e.New.Phase == lifecycle.Starting && e.Old.Phase != lifecycle.Starting {
		p.starts.Add(1)
	}
	if e.Subscriber != "" && e.New.Failures > e.Old.Failures {
		p.failures.Add(1)
	}
}

func (*program) NamespaceStopped(context.Context, string, lifecycle.Cause) error { return nil }

func (*program) FunctionHandler(context.Context, *fission.Function) (http.Handler, error) {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }), nil
}

func (p *program) ask(path string) int {
	answer := httptest.NewRecorder()
	p.routes.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
	return answer.Code
}

func (p *program) keepAsking(path string) (stop func() (asked, lost int)) {
	ctx, cancel := context.WithCancel(context.Background())
	var asking sync.WaitGroup
	var asked, lost int
	asking.Go(func() {
		for ; backoff.Sleep(ctx, 2*time.Millisecond); asked++ {
			if p.ask(path) != http.StatusNoContent {
				lost++
			}
		}
	})
	return func() (int, int) {
		cancel()
		asking.Wait()
		return asked, lost
	}
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func (p *program) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	p.sockets.Add(1)
	return &countedConn{conn, sync.OnceFunc(func() { p.sockets.Add(-1) })}, nil
}

func (p *program) closeIdleConnections() { utilnet.CloseIdleConnectionsFor(p.client.Transport) }

type footprint struct{ goroutines, sockets, heap int }

func (p *program) footprint() footprint {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // pools take two
	runtime.ReadMemStats(&m)
	return footprint{runtime.NumGoroutine(), int(p.sockets.Load()), int(m.HeapAlloc)} //nolint:gosec // it fits
}

func (f footprint) String() string {
	return fmt.Sprintf("%d goroutines, %d sockets, %d KiB of heap", f.goroutines, f.sockets, f.heap>>10)
}

func (f footprint) exceeds(before footprint) error {
	if f.sockets > lastingWatches || f.goroutines-f.sockets > before.goroutines-before.sockets || f.heap > before.heap+heapSlack {
		return errors.New("something leaked: " + f.String() + ", up from " + before.String())
	}
	return nil
}
