package caches

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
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
	period   *time.Duration // between its resyncs; nil for the SyncPeriod of each part
	synced   signals.Latch
	remove   context.CancelFunc // ends its resyncs
	// byPart has its handler on each View. The Informer's lock guards the field, and attach replaces
	// the map as a whole.
	byPart map[*part]*informerset.Registration
}

func (r *registration) HasSynced() bool                          { return r.synced.IsDone() }
func (r *registration) HasSyncedChecker() toolscache.DoneChecker { return r.synced }

// AddEventHandler implements cache.Informer.
func (inf *Informer) AddEventHandler(
	h toolscache.ResourceEventHandler,
) (toolscache.ResourceEventHandlerRegistration, error) {
	return inf.AddEventHandlerWithOptions(h, toolscache.HandlerOptions{})
}

// AddEventHandlerWithResyncPeriod implements cache.Informer.
func (inf *Informer) AddEventHandlerWithResyncPeriod(
	h toolscache.ResourceEventHandler, period time.Duration,
) (toolscache.ResourceEventHandlerRegistration, error) {
	return inf.AddEventHandlerWithOptions(h, toolscache.HandlerOptions{ResyncPeriod: &period})
}

// AddEventHandlerWithOptions implements cache.Informer.
func (inf *Informer) AddEventHandlerWithOptions(
	h toolscache.ResourceEventHandler, opts toolscache.HandlerOptions,
) (toolscache.ResourceEventHandlerRegistration, error) {
	if h == nil {
		return nil, errors.New("controllerruntime: the event handler is nil")
	}
	if isStockBarrier(h) {
		return nil, errStockBarrier
	}
	if inf.IsStopped() {
		return nil, inf.stoppedError()
	}
	ctx, remove := context.WithCancel(inf.ctx)
	r := &registration{
		informer: inf,
		handler:  h,
		period:   opts.ResyncPeriod,
		synced:   signals.NewLatch("handler of " + inf.id.gvk.String()),
		remove:   remove,
	}
	inf.mu.Lock()
	defer inf.mu.Unlock()
	inf.registrations[r] = true
	r.attach(inf.parts.Load())
	g := inf.cache.group
	byPart := r.byPart
	g.inBackground(func() {
		if inf.awaitAttempts(inf.ctx, byPart) && inf.awaitWhole(inf.ctx, byPart) {
			r.synced.Release()
		}
	})
	for _, period := range r.periods() {
		g.inBackground(func() { r.resyncEvery(ctx, period) })
	}
	return r, nil
}

// attach adds the handler to each of the parts. p may be nil. The caller holds the Informer's lock.
func (r *registration) attach(p *partSet) {
	r.byPart = map[*part]*informerset.Registration{}
	if p == nil {
		return
	}
	for _, part := range p.all {
		r.byPart[part] = part.view.HandleIndependently(func(_ context.Context, e Event) {
			if e.Type == informerset.LeftScope && p.uninstalled.Load() {
				// The kind's CRD has gone, so its objects really are deleted.
				e.Type = informerset.Deleted
			}
			// LeftScope is not delivered, because a reconciler would take it for a deletion. Nor are
			// the events of a removed Informer, whose Views close in the background.
			if e.Type != informerset.LeftScope && !r.informer.isRemoved.Load() {
				r.informer.cache.group.opts.Deliver(e, r.handle)
			}
		})
	}
}

// handle calls the handler's methods for one event.
func (r *registration) handle(e Event) {
	e = unpacked(e)
	switch {
	case e.Type == informerset.Added:
		// controller-runtime gives the initial list a low priority. The objects of a tenant that joins
		// later are not marked so, or they would wait for as long as another keeps the queue busy.
		isInitial := e.Initial && !r.synced.IsDone() && r.informer.cache.group.opts.HasInitialList()
		r.handler.OnAdd(e.Object, isInitial)
	case e.Type == informerset.Deleted:
		r.handler.OnDelete(e.Object)
	case !e.Replayed || e.Old != e.Object:
		// This is an update, or a replay that has been coalesced with one.
		r.handler.OnUpdate(e.Old, e.Object)
	}
	if e.Replayed {
		// A replay is delivered as a creation, because predicates would drop an update that changes
		// nothing.
		r.handler.OnAdd(e.Object, false)
	}
}

// unpacked returns e with whole objects. If Old and Object were the same pointer, they still are.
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
	for _, handler := range r.byPart {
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
	c := r.informer.cache
	gvk := r.informer.id.gvk
	periods := []time.Duration{*c.wholeConfig(gvk).SyncPeriod}
	for _, config := range c.configsByNamespace(gvk) {
		periods = append(periods, *config.SyncPeriod)
	}
	slices.Sort(periods)
	return slices.Compact(periods)
}

// resyncEvery resyncs the handler in the parts that have this period. It blocks until ctx ends, unless
// the period turns resyncs off.
func (r *registration) resyncEvery(ctx context.Context, period time.Duration) {
	if period <= 0 {
		return
	}
	// The floor of a second is client-go's, and the jitter of a tenth is controller-runtime's. The
	// ceiling keeps that from overflowing.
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

// resync resyncs the handler in each part that isDue accepts.
func (r *registration) resync(isDue func(*part) bool) {
	r.informer.mu.Lock()
	byPart := r.byPart
	r.informer.mu.Unlock()
	for part, handler := range byPart {
		if isDue(part) {
			handler.Resync()
		}
	}
}

var errStockBarrier = errors.New("controllerruntime: controller-runtime's own EnableReadYourWritesConsistency " +
	"hangs on this cache; make the client with the Tenants' NewManager or NewClient")

// isStockBarrier reports whether h is the handler through which controller-runtime's own
// read-your-writes client waits for its writes.
func isStockBarrier(h toolscache.ResourceEventHandler) bool {
	const stockPackage = "controller-runtime/pkg/client/internal/consistencyhandler"
	t := reflect.TypeOf(h)
	return t.Kind() == reflect.Pointer && strings.HasSuffix(t.Elem().PkgPath(), stockPackage)
}
