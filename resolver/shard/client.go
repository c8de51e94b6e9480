package shard

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// A leaseClient is the part of a Lease client that this package needs.
type leaseClient interface {
	Get(ctx context.Context, name string, opts metav1.GetOptions) (*coordinationv1.Lease, error)
	List(ctx context.Context, opts metav1.ListOptions) (*coordinationv1.LeaseList, error)
	Create(ctx context.Context, lease *coordinationv1.Lease, opts metav1.CreateOptions) (*coordinationv1.Lease, error)
	Update(ctx context.Context, lease *coordinationv1.Lease, opts metav1.UpdateOptions) (*coordinationv1.Lease, error)
	Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error
}

// newLeaseClient returns a client that shares no connection and no rate limit with the program's
// others. disconnect closes its connections.
func newLeaseClient(config *rest.Config, opts Options) (_ leaseClient, disconnect func(), _ error) {
	config = rest.CopyConfig(config)
	perRound := 2 * (opts.Shards + 2) // a read and a write of each Lease
	config.RateLimiter = nil
	config.Burst = 2 * perRound
	config.QPS = float32(float64(perRound) / opts.RetryPeriod.Seconds())
	if config.Proxy == nil {
		// This is the default, but any Proxy keeps client-go from sharing the transport.
		config.Proxy = http.ProxyFromEnvironment
	}
	disconnect = dropDeadConnections(config)
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, nil, err
	}
	client, err := coordination.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, nil, err
	}
	return client.Leases(opts.Namespace), disconnect, nil
}

// dropDeadConnections makes config's clients dial anew once a request has timed out
// with no other answered meanwhile. HTTP/2 would use a dead connection for 45 s, which
// is longer than a Lease lasts.
func dropDeadConnections(config *rest.Config) (closeAll func()) {
	dial := config.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	dialer := connrotation.NewDialer(dial)
	config.Dial = dialer.DialContext
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return &redialer{next: next, closeAll: dialer.CloseAll}
	})
	return dialer.CloseAll
}

// A redialer is the http.RoundTripper of dropDeadConnections.
type redialer struct {
	next     http.RoundTripper
	closeAll func()
	// generation advances with each answer, and each time that the connections are closed. A
	// timeout shows a dead connection only if neither has happened since its request began.
	generation atomic.Int64
}

func (r *redialer) RoundTrip(req *http.Request) (*http.Response, error) {
	before := r.generation.Load()
	resp, err := r.next.RoundTrip(req)
	if err == nil {
		r.generation.Add(1)
		return resp, nil
	}
	if errors.Is(req.Context().Err(), context.DeadlineExceeded) {
		if r.generation.CompareAndSwap(before, before+1) {
			r.closeAll()
		}
	}
	return resp, err
}
