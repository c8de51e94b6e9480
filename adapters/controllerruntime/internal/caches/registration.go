package caches

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/packed"
	"github.com/tenure/tenure/adapters/controllerruntime/internal/signals"
	"github.com/tenure/tenure/informerset"
)

// A registration is one handler on all parts of an informer. As in client-go, it has
// a queue of its own, so one that blocks holds up no other.
type registration struct {
	informer *Informer
	handler  toolscache.ResourceEventHandler
	period   *time.Duration // of its resync, if not each part's
	synced   signals.Latch
	remove   context.CancelFunc                  // ends its goroutines
	on       map[*part]*informerset.Registration // guarded by the informer's lock
}

func (r *registration) HasSynced() bool                          { return r.synced.IsDone() }
func (r *registration) HasSyncedChecker() toolscache.DoneChecker { return r.synced }

// AddEventHandler implements cache.Informer.
func (inf *Informer) AddEventHandler(h toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return inf.AddEventHandlerWithOptions(h, toolscache.HandlerOptions{})
}

// AddEventHandlerWithResyncPeriod implements cache.Informer.
func (inf *Informer) AddEventHandlerWithResyncPeriod(h toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return inf.AddEventHandlerWithOptions(h, toolscache.HandlerOptions{ResyncPeriod: &period})
}

// AddEventHandlerWithOptions implements cache.Informer.
func (inf *Informer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, opts toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	if h == nil {
		return nil, errors.New("controllerruntime: the event handler is nil")
	}
	if isStockBarrier(h) {
		return nil, errStockBarrier
	}
	if inf.IsStopped() {
		return nil, inf.stoppedError()
	}
	ctx, remove := context.WithCancel(inf.ctx) // RemoveEventHandler cancels it
	r := &registration{informer: inf, handler: h, period: opts.ResyncPeriod, synced: signals.NewLatch("handler of " + inf.id.gvk.String()), remove: remove}
	inf.mu.Lock()
	defer inf.mu.Unlock()
	inf.registrations[r] = true
	r.attach(inf.parts.Load())
	g, on := inf.cache.group, r.on
	g.inBackground(func() {
		if inf.awaitAttempts(inf.ctx, on) && inf.awaitWhole(inf.ctx, on) {
			r.synced.Release()
		}
	})
	for _, period := range r.periods() {
		g.inBackground(func() { r.resyncEvery(ctx, period) })
	}
	return r, nil
}

// attach is called under the informer's lock. p may be nil.
func (r *registration) attach(p *partSet) {
	r.on = map[*part]*informerset.Registration{}
	if p == nil {
		return
	}
	for _, part := range p.all {
		r.on[part] = part.view.HandleIndependently(func(_ context.Context, e Event) {
			if e.Type == informerset.LeftScope && p.uninstalled.Load() {
				e.Type = informerset.Deleted
			}
			// A reconciler would take LeftScope for a deletion. The Views of an informer that
			// has been removed close in the background.
			if e.Type != informerset.LeftScope && !r.informer.isRemoved.Load() {
				r.informer.cache.group.opts.Deliver(e, r.handle)
			}
		})
	}
}

func (r *registration) handle(e Event) {
	e = unpacked(e)
	switch {
	case e.Type == informerset.Added:
		// The initial list gets a low priority. A tenant that joins would then wait for as long
		// as another keeps the queue busy.
		r.handler.OnAdd(e.Object, e.Initial && !r.synced.IsDone() && r.informer.cache.group.opts.HasInitialList())
	case e.Type == informerset.Deleted:
		r.handler.OnDelete(e.Object)
	case !e.Replayed || e.Old != e.Object: // a replay may have been coalesced with a change
		r.handler.OnUpdate(e.Old, e.Object)
	}
	if e.Replayed {
		r.handler.OnAdd(e.Object, false) // predicates would drop an update that changes nothing
	}
}

func unpacked(e Event) Event {
	isUnchanged := e.Old == e.Object
	e.Object = packed.Share(e.Object)
	if isUnchanged {
		e.Old = e.Object
	}
	e.Old = packed.Share(e.Old)
	return e
}

// RemoveEventHandler implements cache.Informer.
func (inf *Informer) RemoveEventHandler(handle toolscache.ResourceEventHandlerRegistration) error {
	r, ok := handle.(*registration)
	if !ok || r == nil || r.informer != inf {
		return fmt.Errorf("controllerruntime: the registration is not from the informer of %s", inf.id.gvk.Kind)
	}
	inf.mu.Lock()
	defer inf.mu.Unlock()
	delete(inf.registrations, r)
	for _, handler := range r.on {
		handler.Remove()
	}
	r.remove()
	return nil
}

// periods returns each resync period that the handler can have in one of the kind's parts.
func (r *registration) periods() []time.Duration {
	if r.period != nil {
		return []time.Duration{*r.period}
	}
	c, gvk := r.informer.cache, r.informer.id.gvk
	periods := []time.Duration{*c.wholeConfig(gvk).SyncPeriod}
	for _, config := range c.configsByNamespace(gvk) {
		periods = append(periods, *config.SyncPeriod)
	}
	slices.Sort(periods)
	return slices.Compact(periods)
}

// resyncEvery serves the parts that have this period, until ctx ends.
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
			r.resync(func(p *part) bool { return ptr.Deref(r.period, *p.config.SyncPeriod) == period })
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
