package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	clientrest "k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenure/tenure/internal/backoff"
)

// An arena is what a contender is given. Its process ends without cleanup.
type arena struct {
	settings
	config *clientrest.Config
	client *kubernetes.Clientset

	tenants   []string // those that the contender starts with
	isTenant  sets.Set[string]
	selector  string // matches the tenants' label
	isPartial bool   // it is to start only some of the labelled namespaces
	each      counts // what every tenant holds
	listeners int    // how many consumers there should be

	// received counts the tenants' objects that consumers were given.
	received        struct{ pods, configMaps, secrets atomic.Int64 }
	dials, requests atomic.Int64 // a refused dial does not count
	bytesRead       atomic.Int64 // see countedConn
	watches         atomic.Int64 // those that are open; see countWatches
}

// A countedConn counts below TLS, so a response that the server compresses
// counts at its compressed size. The server does so for large lists, and not for watches.
type countedConn struct {
	net.Conn
	read *atomic.Int64
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.read.Add(int64(n))
	return n, err
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func newArena(s settings, w workload, c contender, kubeconfig string) (a *arena, err error) {
	a = &arena{settings: s, each: w.each, listeners: consumers}
	a.tenants, a.selector = c.share.of(w.namespaces)
	d := c.disturbance
	a.config, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	a.config.QPS, a.config.Burst = float32(s.qps), 2*int(s.qps)
	a.config.ContentType = "application/vnd.kubernetes.protobuf"
	if d == slowDials {
		a.config.NextProtos = []string{"http/1.1"}
		a.tenants = a.tenants[:min(len(a.tenants), slowNamespaces)]
		a.isPartial = true
	}
	a.isTenant = sets.New(a.tenants...)
	a.config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if d == slowDials {
			backoff.Sleep(ctx, slowDial)
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		a.dials.Add(1)
		return countedConn{conn, &a.bytesRead}, nil
	}
	if d == restart {
		a.config.Wrap(a.countWatches)
	}
	a.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			a.requests.Add(1)
			return next.RoundTrip(req)
		})
	})
	a.client, err = kubernetes.NewForConfig(a.config)
	return a, err
}

// receive is every consumer's handler.
func (a *arena) receive(obj any) {
	count := func(received *atomic.Int64, namespace string) {
		if a.isTenant.Has(namespace) {
			received.Add(1)
		}
	}
	switch obj := obj.(type) {
	case *corev1.Pod:
		count(&a.received.pods, obj.Namespace)
	case *corev1.ConfigMap:
		count(&a.received.configMaps, obj.Namespace)
	case *corev1.Secret:
		count(&a.received.secrets, obj.Namespace)
	}
}

func (a *arena) receivedSoFar() counts {
	return counts{
		pods:       int(a.received.pods.Load()),
		configMaps: int(a.received.configMaps.Load()),
		secrets:    int(a.received.secrets.Load()),
	}
}

// settle waits for a second without a request, a dial or an event, because handlers
// may lag behind a cache that has synced. Then it checks that the contender did the work.
func (a *arena) settle(ctx context.Context) error {
	activity := func() int64 {
		return a.requests.Load() + a.dials.Load() + int64(a.receivedSoFar().total())
	}
	for last := int64(-1); last != activity(); {
		last = activity()
		backoff.Sleep(ctx, time.Second)
	}
	got, want := a.receivedSoFar(), a.each.times(len(a.tenants)*a.listeners)
	if got != want {
		return fmt.Errorf("its %d consumers received %+v in all, want %+v", a.listeners, got, want)
	}
	return nil
}
