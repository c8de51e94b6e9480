package shard

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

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
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return &watchdog{next: next, drop: dialer.CloseAll} })
	return dialer.CloseAll
}

type watchdog struct {
	next    http.RoundTripper
	drop    func()
	answers atomic.Int64 // and drops, after which older timeouts say nothing
}

func (w *watchdog) RoundTrip(req *http.Request) (*http.Response, error) {
	before := w.answers.Load()
	resp, err := w.next.RoundTrip(req)
	if err == nil {
		w.answers.Add(1)
	} else if errors.Is(req.Context().Err(), context.DeadlineExceeded) && w.answers.CompareAndSwap(before, before+1) {
		w.drop()
	}
	return resp, err
}
