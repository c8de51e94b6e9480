package kubeconfig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/tenure/tenure/lifecycle"
)

// Config returns the client configuration of scope's cluster. Call it in Start:
// the connections of requests and watches that are made from it close in that scope's
// stop, after the cleanups that were deferred later.
//
// Those of exec, attach and port-forward do not, because client-go dials them by itself.
// End each such stream with the scope's context, and wait for it, as Scope.Go does.
//
// A kubeconfig that is broken or refused gives a lifecycle.Permanent error, so the key
// waits for the Secret's next edit. One whose credentials go unused, because its server
// is http://, marks the key Degraded.
//
// Leave the Config's Dial and Proxy as they are. They keep client-go from holding
// a transport for each set of credentials for ever.
func (s *Source) Config(scope *lifecycle.Scope[Cluster]) (*rest.Config, error) {
	current := s.stateOf(scope.Key())
	if current == nil || current.version != scope.Version() {
		return nil, fmt.Errorf("kubeconfig: Secret %v has changed or gone", scope.Key())
	}
	config, err := s.configOf(scope, current)
	if err != nil {
		return nil, lifecycle.Permanent(fmt.Errorf("kubeconfig: Secret %v: %w", scope.Key(), err))
	}
	if config.Proxy == nil {
		// This is the default, but any Proxy keeps client-go from caching the transport.
		config.Proxy = http.ProxyFromEnvironment
	}
	closeConnectionsWith(scope, config)
	if current.config != nil {
		return s.rotating(scope.Key(), current, config), nil
	}
	return config, nil
}

// configOf decodes and checks a cluster's kubeconfig. It reports to scope the one fault that is no
// reason to refuse it.
func (s *Source) configOf(scope *lifecycle.Scope[Cluster], current *clusterState) (*rest.Config, error) {
	if current.err != nil {
		return nil, current.err
	}
	file, err := decode(current.kubeconfig)
	if err != nil {
		return nil, err
	}
	config, err := s.opts.restConfig(file, scope.Key().String()+"/"+current.version)
	if err != nil {
		return nil, s.opts.Format.inFormatTerms(err)
	}
	scope.Report("kubeconfig", s.opts.Format.inFormatTerms(file.transportFault()))
	return config, nil
}

// closeConnectionsWith gives config a Dial whose connections close in a cleanup of scope. After
// that cleanup, every dial fails with lifecycle.ErrStopped.
func closeConnectionsWith(scope *lifecycle.Scope[Cluster], config *rest.Config) {
	base := &net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}
	dialer := connrotation.NewDialer(base.DialContext)
	// net/http goes on with a dial after its request has been cancelled, so the cleanup cancels it.
	open, cancelDials := context.WithCancel(context.Background())
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stop := context.AfterFunc(open, cancel)
		defer stop()
		if open.Err() != nil {
			return nil, lifecycle.ErrStopped
		}
		conn, err := dialer.DialContext(ctx, network, address)
		if err == nil && open.Err() != nil {
			// The cleanup has run during the dial, and may have missed this connection.
			return nil, errors.Join(lifecycle.ErrStopped, conn.Close())
		}
		return conn, err
	}
	scope.Defer(func(context.Context) error {
		cancelDials()
		dialer.CloseAll()
		return nil
	})
}
