package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/informerset"
)

// A controller has 2 minutes for two waits, of two rounds each if a namespace hangs.
const progressRound = 15 * time.Second

type event = informerset.Event[string, client.Object]

// An informer is one kind across all namespaces. It implements cache.Informer.
type informer struct {
	cache         *tenantCache
	gvk           schema.GroupVersionKind
	config        cache.ByObject
	view          *informerset.View[string, client.Object]
	clusterScoped bool
	synced        latch
	removed       latch
	indexes       sync.Map // from name to client.IndexerFunc
}

func newInformer(c *tenantCache, gvk schema.GroupVersionKind, view *informerset.View[string, client.Object], clusterScoped bool) *informer {
	k := &informer{
		cache: c, gvk: gvk, config: c.of(gvk), view: view, clusterScoped: clusterScoped,
		synced: newLatch(gvk.String()), removed: newLatch(gvk.String()),
	}
	c.crew.run(func(ctx context.Context) {
		probe := view.Handle(func(context.Context, event) {})
		defer probe.Remove()
		k.releaseWhenHeard(ctx, probe, k.synced)
	})
	return k
}

// releaseWhenHeard blocks until each initial namespace has failed once, or has
// synced and been heard by the handler.
func (k *informer) releaseWhenHeard(ctx context.Context, handler *informerset.Registration, l latch) {
	if !k.cache.started.wait(ctx, nil) || !k.clusterScoped && k.cache.tenants.lifecycle.WaitReady(ctx) != nil {
		return
	}
	k.waitWhileProgressing(ctx, handler)
	if ctx.Err() == nil {
		l.release()
	}
}

// waitWhileProgressing counts namespaces that hang as failed, or one of them would
// make a controller time out and end the manager.
func (k *informer) waitWhileProgressing(ctx context.Context, handler *informerset.Registration) {
	for before := math.MaxInt; ; {
		round, cancel := context.WithTimeout(ctx, progressRound)
		_ = handler.Wait(round) // a namespace that failed is in the Lifecycle's status
		timedOut := round.Err() != nil && ctx.Err() == nil
		if cancel(); !timedOut {
			return
		}
		_, missing := k.view.ListSynced()
		if len(missing) > 0 && len(missing) >= before {
			return
		}
		before = len(missing)
	}
}

func (k *informer) HasSynced() bool                          { return k.synced.isDone() }
func (k *informer) HasSyncedChecker() toolscache.DoneChecker { return k.synced }
func (k *informer) IsStopped() bool                          { return k.removed.isDone() || isClosed(k.cache.crew.ended) }

func (k *informer) stoppedError() error {
	return fmt.Errorf("controllerruntime: the informer of %s has stopped", k.gvk.Kind)
}

func (k *informer) AddEventHandler(h toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return k.AddEventHandlerWithOptions(h, toolscache.HandlerOptions{})
}

func (k *informer) AddEventHandlerWithResyncPeriod(h toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return k.AddEventHandlerWithOptions(h, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (k *informer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, opts toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	if h == nil {
		return nil, errors.New("controllerruntime: the event handler is nil")
	}
	if k.IsStopped() {
		return nil, k.stoppedError()
	}
	r := &registration{informer: k, synced: newLatch("handler of " + k.gvk.String()), removed: newLatch("")}
	r.handler = k.view.Handle(func(_ context.Context, e event) {
		if k.removed.isDone() { // its View closes in the background
			return
		}
		switch e.Type {
		case informerset.Added:
			h.OnAdd(e.Object, e.Initial)
		case informerset.Updated:
			h.OnUpdate(e.Old, e.Object)
		case informerset.Deleted:
			h.OnDelete(e.Object)
		case informerset.LeftScope: // a reconciler would take it for a deletion
		}
	})
	k.cache.crew.run(func(ctx context.Context) {
		k.releaseWhenHeard(ctx, r.handler, r.synced)
		r.resyncEvery(ctx, ptr.Deref(opts.ResyncPeriod, *k.config.SyncPeriod))
	})
	return r, nil
}

func (k *informer) RemoveEventHandler(handle toolscache.ResourceEventHandlerRegistration) error {
	r, ok := handle.(*registration)
	if !ok || r == nil || r.informer != k {
		return fmt.Errorf("controllerruntime: the registration is not from the informer of %s", k.gvk.Kind)
	}
	r.handler.Remove()
	r.removed.release()
	return nil
}

// AddIndexers takes controller-runtime's convention, in which a field's values
// begin with a namespace. Here each namespace has an index of its own.
func (k *informer) AddIndexers(indexers toolscache.Indexers) error {
	var errs []error
	for name, index := range indexers {
		errs = append(errs, k.addIndex(name, withoutNamespaces(index)))
	}
	return errors.Join(errs...)
}

// withoutNamespaces drops the values that no field selector could ask for.
func withoutNamespaces(index toolscache.IndexFunc) client.IndexerFunc {
	if index == nil {
		return nil // for the View to refuse
	}
	return func(obj client.Object) (bare []string) {
		values, err := index(obj)
		if err != nil {
			panic(err) // as in client-go; the View makes it the error of the query
		}
		for _, value := range values {
			namespace, rest, ok := strings.Cut(value, "/")
			if ok && (namespace == obj.GetNamespace() || namespace == "__all_namespaces") {
				bare = append(bare, rest)
			}
		}
		return bare
	}
}

func (k *informer) addIndex(name string, values client.IndexerFunc) error {
	if k.IsStopped() {
		return k.stoppedError()
	}
	err := k.view.AddIndex(name, values)
	if err == nil {
		k.indexes.Store(name, values)
	}
	return err
}

func fieldIndex(field string) string { return "field:" + field }

type registration struct {
	informer *informer
	handler  *informerset.Registration
	synced   latch
	removed  latch
}

func (r *registration) HasSynced() bool                          { return r.synced.isDone() }
func (r *registration) HasSyncedChecker() toolscache.DoneChecker { return r.synced }

// resyncEvery blocks until the handler, its informer or the cache is gone.
func (r *registration) resyncEvery(ctx context.Context, period time.Duration) {
	if period <= 0 {
		return
	}
	// client-go's floor, and controller-runtime's jitter, which must not overflow.
	period = min(max(period, time.Second), math.MaxInt64/2)
	ticker := time.NewTicker(period - period/10 + rand.N(period/5)) //nolint:gosec // jitter needs no secrecy
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			r.handler.Resync()
		case <-r.removed.done:
			return
		case <-r.informer.removed.done:
			return
		case <-ctx.Done():
			return
		}
	}
}
