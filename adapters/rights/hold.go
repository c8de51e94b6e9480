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

// A hold is a Holder's work in one namespace that it serves. It watches the binding and its Role, and
// reconciles them as a pair. Its queue has one item, so reconciles never overlap.
type hold struct {
	pair
	scope *lifecycle.Scope[string]
	queue *kit.Queue[string, string]

	watchedRole   atomic.Pointer[string] // nil until followRole is first called
	stopRoleWatch context.CancelFunc
	// awaitsLead says that a standby has found a finalizer missing, and that nothing has changed since.
	// Until the standby leads, a reconcile then needs no request.
	awaitsLead atomic.Bool
	// cancelFinished ends the latest reconcile's call of Options.Finished.
	cancelFinished atomic.Pointer[context.CancelFunc]
}

// Start implements lifecycle.Subscriber. It adds the finalizers, and fails if it cannot read the
// binding, or cannot add them to a pair whose binding has none yet. It adds nothing on a standby,
// if there is no binding yet, or if the binding or its Role is being deleted.
func (h *Holder) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	held := &hold{pair: pair{Holder: h, namespace: scope.Key()}, scope: scope, stopRoleWatch: func() {}}
	sweeper := h.sweeperOf(scope.Lifecycle())
	sweeper.holdBegan(scope.Key())
	scope.Defer(func(ctx context.Context) error {
		sweeper.holdEnded(scope.Key(), lifecycle.CauseOf(ctx))
		return nil
	})
	scope.Defer(held.releaseIfDeselected)

	status, _ := scope.Lifecycle().Status(scope.Key())
	found, err := held.read(ctx, gate.Request{Class: gate.NewKey, Failures: status.Failures})
	if err == nil && !found.isBeingDeleted() && !held.isOnStandby() {
		err = held.confirmAndTake(ctx, found)
	}
	// If the binding already has the finalizer, the hold must run despite an error, to notice a revocation.
	if err != nil && !h.hasFinalizer(found.binding) {
		return err
	}
	held.queue = kit.NewQueue(scope, "rolebinding", 1, held.reconcile)
	held.followRole()
	held.watch(scope.Context(), bindingKind, h.opts.Binding)
	return nil
}

// releaseIfDeselected is the hold's cleanup. A stop for any other reason releases nothing.
func (h *hold) releaseIfDeselected(ctx context.Context) error {
	if lifecycle.DepartureOf(ctx) != lifecycle.Deselected {
		return nil
	}
	return h.readAndRelease(ctx)
}

// confirmAndTake adds the finalizers that are missing. It first confirms that the namespace is still the
// scope's tenant, because a new namespace with the same name may be no tenant at all.
func (h *hold) confirmAndTake(ctx context.Context, found snapshot) error {
	if h.lacksAnyFinalizer(found) {
		if err := h.scope.Confirm(ctx); err != nil {
			return err
		}
	}
	return h.take(ctx, found)
}

// isOnStandby reports whether the hold must take nothing. A namespace that came and went while
// nobody led would never be recorded, and so never be released.
func (h *hold) isOnStandby() bool { return h.scope.Lifecycle().Health().Standby }

// takeOnceLeading adds the finalizers that are missing. A standby instead polls until it leads, or until
// the leader has added them.
func (h *hold) takeOnceLeading(ctx context.Context, found snapshot) error {
	if !h.isOnStandby() {
		return h.confirmAndTake(ctx, found)
	}
	if h.lacksAnyFinalizer(found) {
		h.awaitsLead.Store(true)
		h.queue.AddAfter(h.opts.Binding, pollEvery)
	}
	return found.roleErr
}

// reconcile reads the pair. It keeps the finalizers in place until the binding or its Role is deleted.
func (h *hold) reconcile(ctx context.Context, _ string) error {
	if h.awaitsLead.Load() && h.isOnStandby() {
		h.queue.AddAfter(h.opts.Binding, pollEvery)
		return nil
	}
	h.awaitsLead.Store(false)
	untilChange, cancel := context.WithCancel(ctx)
	defer cancel()
	h.cancelFinished.Store(&cancel)

	found, err := h.read(ctx, gate.Request{Class: gate.Repair})
	if err != nil {
		return err
	}
	h.followRole()
	formerErr := h.releaseFormerRole(ctx)
	switch {
	case !found.isBeingDeleted():
		err = h.takeOnceLeading(ctx, found)
	case h.hasFinalizer(found.binding) || h.hasFinalizer(found.role):
		err = h.handleDeletion(ctx, untilChange, found)
	default:
		// Another program's finalizer keeps a binding that has been released.
		err = h.checkUnread(ctx, h.role, found.roleErr)
	}
	return errors.Join(err, formerErr)
}

// handleDeletion is called when the binding or its Role is being deleted. Outside a terminating namespace
// that is a revocation, which wins at once. Inside one, handleDeletion blocks in Options.Finished, whose
// context is untilChange. That ends when either object changes, because found is then out of date.
func (h *hold) handleDeletion(ctx, untilChange context.Context, found snapshot) error {
	namespace, err := h.findUrgently(ctx, namespaceKind, "", h.namespace)
	if err != nil {
		return err
	}
	isRevocation := !isBeingDeleted(namespace)
	if isRevocation && !isBeingDeleted(found.binding) {
		return h.revokeRole(ctx, found)
	}
	if isRevocation || h.isOfNoUse(found) {
		return h.release(ctx, found)
	}

	err = h.opts.Finished(untilChange, h.namespace)
	switch {
	case err == nil, apierrors.IsForbidden(err):
		return h.readAndRelease(ctx)
	case untilChange.Err() != nil:
		// Another reconcile follows, unless the scope is stopping.
		return nil
	default:
		return fmt.Errorf("kept until the namespace is finished with: %w", err)
	}
}

// followRole keeps a watch on the Role that the binding names.
func (h *hold) followRole() {
	if h.watchesRole(h.role) {
		return
	}
	h.stopRoleWatch()
	role := h.role
	h.watchedRole.Store(&role)
	if h.role != "" {
		var ctx context.Context
		ctx, h.stopRoleWatch = context.WithCancel(h.scope.Context())
		h.watch(ctx, roleKind, h.role)
	}
}

func (h *hold) watchesRole(name string) bool {
	watched := h.watchedRole.Load()
	return watched != nil && *watched == name
}

// watch starts a goroutine in the scope, which asks for a reconcile whenever the named object may need one.
// The goroutine runs until ctx ends.
func (h *hold) watch(ctx context.Context, kind, name string) {
	h.scope.Go(func(context.Context) error {
		topic := kind + " " + name
		defer h.scope.Report(topic, nil)
		opts := listwatch.Options{FieldSelector: byName(name), Class: gate.Repair}
		listwatch.Run(ctx, h.resource(kind, h.namespace), opts, trigger{hold: h, name: name, topic: topic})
		return nil
	})
}

// requestReconcile is called when either object has changed. It cancels Options.Finished before it adds
// to the queue, so that every reconcile that it cuts short is followed by another.
func (h *hold) requestReconcile() {
	if cancel := h.cancelFinished.Load(); cancel != nil {
		(*cancel)()
	}
	h.awaitsLead.Store(false)
	h.queue.Add(h.opts.Binding)
}

// A trigger is the listwatch.Sink of a hold's watch. It asks for a reconcile, unless its object is in order.
// That spares four in ten requests at boot, and those that would follow each relist.
type trigger struct {
	hold        *hold
	name, topic string
}

// Keep reports whether obj is the watched object, and is in order: it has the finalizer, and is not being
// deleted. A binding must also have subjects, and name the Role that is watched.
func (t trigger) Keep(obj runtime.Object) (inOrder bool) {
	found, ok := obj.(object)
	if !ok || found.GetName() != t.name {
		return false
	}
	if !t.hold.hasFinalizer(found) || isBeingDeleted(found) {
		return false
	}
	if found.GetKind() == bindingKind {
		return hasSubjects(found) && t.hold.watchesRole(roleOf(found))
	}
	return true
}

func (t trigger) Replace(inOrder []bool) {
	if !slices.Contains(inOrder, true) {
		t.hold.requestReconcile()
	}
}

// Put also asks for a reconcile when the leader has added the finalizer, so that a standby stops polling.
func (t trigger) Put(obj runtime.Object) {
	if !t.Keep(obj) || t.hold.awaitsLead.Load() {
		t.hold.requestReconcile()
	}
}

func (t trigger) Delete(runtime.Object) { t.hold.requestReconcile() }
func (t trigger) Watching()             { t.Trouble(nil) }
func (t trigger) Trouble(err error)     { t.hold.scope.Report(t.topic, err) }
