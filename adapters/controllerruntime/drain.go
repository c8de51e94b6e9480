package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// drainPatience is how long a drain may go without progress before status says so.
const drainPatience = 30 * time.Second

// An admission is the scope that a namespace's reconciles run in.
type admission struct {
	scope *lifecycle.Scope[string]
	// unaware counts the reconciles in flight that began before a drain, and so may
	// still add a finalizer.
	unaware atomic.Int32
}

func (a *admission) enter(ctx context.Context) (leave func()) {
	a.unaware.Add(1) // before the question, or Drain could miss both
	leave = func() { a.unaware.Add(-1) }
	if lifecycle.IsDraining(ctx) {
		leave()
		return func() {}
	}
	return leave
}

// Drain has the objects of kinds that hold one of finalizers in namespace reconciled,
// and blocks until none is left. Call it from offboard.Options.Drain. A reconciler under
// [Tenants.Wrap] must remove its finalizers, and add none, while lifecycle.IsDraining.
//
// It also serves as rights.Options.Finished. In a namespace that is not draining, and so
// must be terminating, it waits until all objects of kinds are being deleted too.
//
// After 30 seconds without progress it returns an error that names an object.
func (t *Tenants) Drain(ctx context.Context, namespace string, finalizers []string, kinds ...client.Object) error {
	c, err := t.firstCache()
	if err != nil {
		return err
	}
	if len(finalizers) == 0 || len(kinds) == 0 {
		return errors.New("controllerruntime: Drain needs a finalizer and a kind")
	}
	d := drain{cache: c, namespace: namespace, finalizers: finalizers, kinds: kinds}
	fewest, giveUp := -1, time.Now().Add(drainPatience)
	for pause := shortestRequeue; ; pause = min(2*pause, time.Second) {
		left, err := d.look(ctx)
		if err == nil {
			return nil
		}
		if left > 0 && (fewest < 0 || left < fewest) {
			fewest, giveUp = left, time.Now().Add(drainPatience)
		}
		if time.Now().After(giveUp) || !sleep(ctx, pause) {
			return errors.Join(err, ctx.Err())
		}
	}
}

// undoDrain lets the reconcilers put back their finalizers when a drain is called off.
func (t *Tenants) undoDrain(e lifecycle.Event[string]) {
	if !e.Old.Draining || e.New.Draining || e.New.Cause != 0 {
		return
	}
	for _, c := range *t.caches.Load() {
		for _, k := range c.informers() {
			if p := k.parts.Load(); p != nil && !p.clusterScoped {
				if part, key := p.locate(e.Key); part != nil {
					k.replay(part, key, func(obj client.Object) bool { return obj.GetNamespace() == e.Key })
				}
			}
		}
	}
}

type drain struct {
	cache      *tenantCache
	namespace  string
	finalizers []string
	kinds      []client.Object

	replayedIn *admission
}

// look returns nil once the server has confirmed that nothing is left.
func (d *drain) look(ctx context.Context) (left int, err error) {
	admitted, ok := d.cache.tenants.scopes.Get(d.namespace)
	if !ok {
		return 0, fmt.Errorf("namespace %s is not being served", d.namespace)
	}
	draining := lifecycle.IsDraining(admitted.scope.Context())
	blocks := func(obj client.Object) bool {
		return !draining && obj.GetDeletionTimestamp() == nil ||
			slices.ContainsFunc(obj.GetFinalizers(), func(name string) bool { return slices.Contains(d.finalizers, name) })
	}
	unaware := draining && admitted.unaware.Load() > 0 // before the objects are read
	replay := draining && d.replayedIn != admitted
	var errs []error
	for _, kind := range d.kinds {
		n, err := d.count(ctx, kind, blocks, replay, false)
		left, errs = left+n, append(errs, err)
	}
	if draining {
		d.replayedIn = admitted
	}
	if unaware {
		errs = append(errs, errors.New("a reconcile that began before the drain has not returned"))
	}
	for i := 0; errors.Join(errs...) == nil && i < len(d.kinds); i++ {
		left, err = d.count(ctx, d.kinds[i], blocks, false, true)
		errs = append(errs, err)
	}
	return left, errors.Join(errs...)
}

// count returns an error unless no object of kind blocks the drain.
func (d *drain) count(ctx context.Context, kind client.Object, blocks func(client.Object) bool, replay, confirm bool) (int, error) {
	id, err := d.cache.identify(kind)
	if err != nil {
		return 0, err
	}
	k, p, err := d.cache.reader(id)
	if errors.Is(err, ErrKindAbsent) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	part, key := p.locate(d.namespace)
	if part == nil || p.clusterScoped {
		return 0, fmt.Errorf("%s in namespace %s: %w", id.gvk.Kind, d.namespace, informerset.ErrNotWatched)
	}
	if replay {
		k.replay(part, key, func(obj client.Object) bool { return obj.GetNamespace() == d.namespace && blocks(obj) })
	}
	q := query{informer: k, parts: p, ListOptions: client.ListOptions{UnsafeDisableDeepCopy: new(true)}}
	if confirm {
		q.found, err = k.askServer(ctx, p, d.namespace, part.config, "")
	} else {
		err = q.collect(ctx, d.namespace, true)
	}
	left := slices.DeleteFunc(q.found, func(raw runtime.Object) bool {
		obj, ok := raw.(client.Object)
		return !ok || !blocks(obj)
	})
	if err == nil && len(left) > 0 {
		err = fmt.Errorf("%d objects of kind %s are left, such as %s", len(left), id.gvk.Kind, left[0].(client.Object).GetName())
	}
	return len(left), err
}
