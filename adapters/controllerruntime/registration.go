package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/tenure/tenure/informerset"
)

// A registration is one handler on all parts of an informer. As in client-go, it has
// a queue of its own, so one that blocks holds up no other.
type registration struct {
	informer *informer
	handler  toolscache.ResourceEventHandler
	period   *time.Duration // of its resync, if not each part's
	synced   latch
	removed  latch
	asAdds   atomic.Bool                         // its last resync was a replay
	on       map[*part]*informerset.Registration // guarded by the informer's lock
}

func (r *registration) HasSynced() bool                          { return r.synced.isDone() }
func (r *registration) HasSyncedChecker() toolscache.DoneChecker { return r.synced }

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
	r := &registration{informer: k, handler: h, period: opts.ResyncPeriod, synced: newLatch("handler of " + k.id.gvk.String()), removed: newLatch("")}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.registrations[r] = true
	r.attach(k.parts.Load())
	on := r.on
	k.cache.goroutines.run(func(ctx context.Context) { k.releaseWhenReceived(ctx, on, r.synced) })
	for _, period := range k.periods() {
		k.cache.goroutines.run(func(ctx context.Context) { r.resyncEvery(ctx, ptr.Deref(r.period, period)) })
		if r.period != nil {
			break
		}
	}
	return r, nil
}

// attach is called under the informer's lock. p may be nil.
func (r *registration) attach(p *parts) {
	if r.on = map[*part]*informerset.Registration{}; p == nil {
		return
	}
	tenants := r.informer.cache.tenants
	for _, part := range p.all {
		r.on[part] = part.view.HandleIndependently(func(_ context.Context, e event) {
			switch {
			case r.informer.removed.isDone(): // its Views close in the background
			case e.Type == informerset.Added:
				// The initial list gets a low priority. A tenant that joins, or is handed
				// over, would then wait for as long as another keeps the queue busy.
				r.handler.OnAdd(e.Object, e.Initial && !r.synced.isDone() && !tenants.lead.isSharded())
			case e.Type == informerset.Updated && e.Old == e.Object && r.asAdds.Load():
				r.handler.OnAdd(e.Object, false) // predicates would drop an update that changes nothing
			case e.Type == informerset.Updated:
				r.handler.OnUpdate(e.Old, e.Object)
			case e.Type == informerset.Deleted || p.uninstalled.Load(): // else a reconciler would take LeftScope for a deletion
				r.handler.OnDelete(e.Object)
			}
		})
	}
}

func (k *informer) RemoveEventHandler(handle toolscache.ResourceEventHandlerRegistration) error {
	r, ok := handle.(*registration)
	if !ok || r == nil || r.informer != k {
		return fmt.Errorf("controllerruntime: the registration is not from the informer of %s", k.id.gvk.Kind)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.registrations, r)
	for _, handler := range r.on {
		handler.Remove()
	}
	r.removed.release()
	return nil
}

// resyncEvery serves the parts that have this period. It blocks until the handler,
// its informer or the cache is gone.
func (r *registration) resyncEvery(ctx context.Context, period time.Duration) {
	if period <= 0 {
		return
	}
	// client-go's floor, and controller-runtime's jitter, which must not overflow.
	every := min(max(period, time.Second), math.MaxInt64/2)
	ticker := time.NewTicker(every - every/10 + rand.N(every/5)) //nolint:gosec // jitter needs no secrecy
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			r.asAdds.Store(false)
			r.resync(func(p *part) bool { return ptr.Deref(r.period, *p.config.SyncPeriod) == period })
		case <-r.removed.done:
			return
		case <-r.informer.removed.done:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (r *registration) resync(wanted func(*part) bool) {
	r.informer.mu.Lock()
	on := r.on
	r.informer.mu.Unlock()
	for part, handler := range on {
		if wanted(part) {
			handler.Resync()
		}
	}
}
