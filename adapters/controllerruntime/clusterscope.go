package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// clusterKey is a clusterScope's one key.
const clusterKey = "cluster"

// A clusterScope caches the kinds that have no namespace. It outlives the
// namespaces, whose cleanups may read it.
type clusterScope struct {
	set       *informerset.Set[string]
	lifecycle *lifecycle.Lifecycle[string]
}

func newClusterScope() *clusterScope {
	return &clusterScope{informerset.New(informerset.Options[string]{}), lifecycle.New[string](lifecycle.Options{})}
}

// start waits for no request, because the kinds are all optional. The caller must
// call stop, also after an error.
func (c *clusterScope) start(ctx context.Context) (stop func() error, err error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	err = c.lifecycle.Register(CacheSubscriber, c.set)
	done := make(chan error, 1)
	go func() { done <- c.lifecycle.Run(ctx, nil) }()
	return func() error {
		cancel()
		return <-done
	}, errors.Join(err, c.lifecycle.Add(ctx, clusterKey))
}

// Run makes it a source that wants no namespace, so that its watches' errors show
// in the Health of the Lifecycle that users see.
func (c *clusterScope) Run(ctx context.Context, sink lifecycle.Sink[string]) error {
	var inOrder sync.Mutex
	report := func() {
		inOrder.Lock()
		defer inOrder.Unlock()
		status, _ := c.lifecycle.Status(clusterKey)
		if status.Err != nil {
			status.Err = fmt.Errorf("cluster-scoped kinds: %w", status.Err)
		}
		sink.Report(status.Err)
	}
	defer c.lifecycle.Observe(func(e lifecycle.Event[string]) {
		if e.Subscriber == "" {
			report()
		}
	})()
	report()
	sink.Synced()
	<-ctx.Done()
	return nil
}
