package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// clusterKey is the key of the watches that span the cluster. A pinned namespace
// of that name may share it, as each View runs in one key only.
const clusterKey = "cluster"

// fixedKeys caches what does not follow the tenants: cluster-scoped kinds, and the
// namespaces that cache.Options pin. It outlives the tenants, whose cleanups may
// read it. Its keys start at once, because their kinds are all optional.
type fixedKeys struct {
	set       *informerset.Set[string]
	lifecycle *lifecycle.Lifecycle[string]
}

func newFixedKeys() (*fixedKeys, error) {
	f := &fixedKeys{informerset.New(informerset.Options[string]{Tolerant: true}), lifecycle.New[string](lifecycle.Options{})}
	return f, f.lifecycle.Register(CacheSubscriber, f.set)
}

// Run makes it a source that wants no namespace, so that its watches' errors show
// in the Health of the Lifecycle that users see.
func (f *fixedKeys) Run(ctx context.Context, sink lifecycle.Sink[string]) error {
	const shown = 5
	var inOrder sync.Mutex
	report := func() {
		inOrder.Lock()
		defer inOrder.Unlock()
		var errs []error
		for status := range f.lifecycle.All() {
			if status.Err != nil && status.Key == clusterKey {
				errs = append(errs, fmt.Errorf("cluster-scoped kinds: %w", status.Err))
			} else if status.Err != nil && len(errs) < shown {
				errs = append(errs, fmt.Errorf("pinned namespace %s: %w", status.Key, status.Err))
			}
		}
		sink.Report(errors.Join(errs...))
	}
	defer f.lifecycle.Observe(func(e lifecycle.Event[string]) {
		if e.Subscriber == "" && (e.New.Err != nil || e.Old.Err != nil) {
			report()
		}
	})()
	report()
	sink.Synced()
	<-ctx.Done()
	return nil
}
