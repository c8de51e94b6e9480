package rights

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// A hold is a Holder's work in one namespace that it serves. Its queue has one item.
type hold struct {
	pair
	scope *lifecycle.Scope[string]
	queue *kit.Queue[string, string]

	watchedRole  atomic.Pointer[string] // nil until followRole is first called
	stopWatching context.CancelFunc
	awaitsLead   atomic.Bool // nothing has changed since a standby found the pair loose
	// outdate ends the latest reconcile's call of Finished.
	outdate atomic.Pointer[context.CancelFunc]
}

// Start implements lifecycle.Subscriber. It fails until the finalizers are in place,
// or it is known that there is no binding yet.
func (h *Holder) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	held := &hold{pair: pair{Holder: h, namespace: scope.Key()}, scope: scope, stopWatching: func() {}}
	sweeper := h.sweeperOf(scope.Lifecycle())
	sweeper.holdBegan(scope.Key())
	scope.Defer(func(ctx context.Context) error {
		sweeper.holdEnded(scope.Key(), lifecycle.CauseOf(ctx))
		return nil
	})
	scope.Defer(held.leave)

	status, _ := scope.Lifecycle().Status(scope.Key())
	found, err := held.read(ctx, gate.Request{Class: gate.NewKey, Failures: status.Failures})
	if err == nil && !found.isGoing() && !held.isOnStandby() {
		err = held.takeIfOwn(ctx, found)
	}
	if err != nil && !h.holds(found.binding) { // Otherwise it must stay up, to notice a revocation.
		return err
	}
	held.queue = kit.NewQueue(scope, "rolebinding", 1, held.reconcile)
	held.followRole()
	held.watch(scope.Context(), bindingKind, h.opts.Binding)
	return nil
}

// leave is the hold's cleanup.
func (h *hold) leave(ctx context.Context) error {
	if lifecycle.DepartureOf(ctx) != lifecycle.Deselected {
		return nil
	}
	return h.readAndRelease(ctx)
}

// takeIfOwn leaves alone the pair of the next namespace with this name, which may be no tenant.
func (h *hold) takeIfOwn(ctx context.Context, found snapshot) error {
	if h.isLoose(found.binding) || h.isLoose(found.role) {
		if err := h.scope.Confirm(ctx); err != nil {
			return err
		}
	}
	return h.take(ctx, found)
}

// isOnStandby reports whether the hold must take nothing. A namespace that came and went while
// nobody led would never be recorded, and so never be released.
func (h *hold) isOnStandby() bool { return h.scope.Lifecycle().Health().Standby }

// takeOnceLeading takes the pair, or on a standby asks again later unless the leader has.
func (h *hold) takeOnceLeading(ctx context.Context, found snapshot) error {
	if !h.isOnStandby() {
		return h.takeIfOwn(ctx, found)
	}
	if h.isLoose(found.binding) || h.isLoose(found.role) {
		h.awaitsLead.Store(true)
		h.queue.AddAfter(h.opts.Binding, askEvery)
	}
	return found.roleErr
}

func (h *hold) reconcile(ctx context.Context, _ string) error {
	if h.awaitsLead.Load() && h.isOnStandby() {
		h.queue.AddAfter(h.opts.Binding, askEvery)
		return nil
	}
	h.awaitsLead.Store(false)
	current, outdate := context.WithCancel(ctx)
	defer outdate()
	h.outdate.Store(&outdate)

	found, err := h.read(ctx, gate.Request{Class: gate.Repair})
	if err != nil {
		return err
	}
	h.followRole()
	formerErr := h.releaseFormerRole(ctx)
	switch {
	case !found.isGoing():
		err = h.takeOnceLeading(ctx, found)
	case h.holds(found.binding) || h.holds(found.role):
		err = h.letGo(ctx, current, found)
	}
	return errors.Join(err, formerErr)
}

// letGo deals with a pair of which a part is being deleted. In a terminating namespace it blocks
// in Finished until current ends, as that does when found may be out of date.
func (h *hold) letGo(ctx, current context.Context, found snapshot) error {
	namespace, err := h.findNext(ctx, namespaceKind, "", h.namespace)
	switch {
	case err != nil:
		return err
	case !isGoing(namespace) && !isGoing(found.binding):
		return h.revokeRole(ctx, found)
	case !isGoing(namespace), h.isOfNoUse(found):
		return h.release(ctx, found)
	}
	switch err := h.opts.Finished(current, h.namespace); {
	case err == nil, apierrors.IsForbidden(err):
		return h.readAndRelease(ctx)
	case current.Err() != nil:
		return nil // Another reconcile follows, unless the scope is stopping.
	default:
		return fmt.Errorf("kept until the namespace is finished with: %w", err)
	}
}

// followRole keeps a watch on the Role that the binding names.
func (h *hold) followRole() {
	if h.watchesRole(h.role) {
		return
	}
	h.stopWatching()
	role := h.role
	h.watchedRole.Store(&role)
	if h.role != "" {
		var ctx context.Context
		ctx, h.stopWatching = context.WithCancel(h.scope.Context())
		h.watch(ctx, roleKind, h.role)
	}
}

func (h *hold) watchesRole(name string) bool {
	watched := h.watchedRole.Load()
	return watched != nil && *watched == name
}

// watch asks for a reconcile whenever an object may need one, until ctx ends.
func (h *hold) watch(ctx context.Context, kind, name string) {
	h.scope.Go(func(context.Context) error {
		topic := kind + " " + name
		defer h.scope.Report(topic, nil)
		opts := listwatch.Options{FieldSelector: named(name), Class: gate.Repair}
		listwatch.Run(ctx, h.resource(kind, h.namespace), opts, trigger{hold: h, name: name, topic: topic})
		return nil
	})
}

// changed cancels before it adds, so that a reconcile follows each one that it cuts short.
func (h *hold) changed() {
	if outdate := h.outdate.Load(); outdate != nil {
		(*outdate)()
	}
	h.awaitsLead.Store(false)
	h.queue.Add(h.opts.Binding)
}

// A trigger is a listwatch.Sink that asks for a reconcile, unless its object is in order. That
// spares four in ten requests at boot, and those that would follow each relist.
type trigger struct {
	hold        *hold
	name, topic string
}

// Keep reports whether obj is the watched object, and is in order.
func (t trigger) Keep(obj runtime.Object) (inOrder bool) {
	found, ok := obj.(object)
	if !ok || found.GetName() != t.name || !t.hold.holds(found) || isGoing(found) {
		return false
	}
	if found.GetKind() == bindingKind {
		return hasSubjects(found) && t.hold.watchesRole(roleOf(found))
	}
	return true
}

func (t trigger) Replace(inOrder []bool) {
	if !slices.Contains(inOrder, true) {
		t.hold.changed()
	}
}

func (t trigger) Put(obj runtime.Object) {
	if !t.Keep(obj) || t.hold.awaitsLead.Load() {
		t.hold.changed()
	}
}

func (t trigger) Delete(runtime.Object) { t.hold.changed() }
func (t trigger) Watching()             { t.Trouble(nil) }
func (t trigger) Trouble(err error)     { t.hold.scope.Report(t.topic, err) }
