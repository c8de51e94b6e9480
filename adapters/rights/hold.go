package rights

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// A hold is a Holder's work in one namespace. Its queue has one item.
type hold struct {
	*Holder
	scope *lifecycle.Scope[string]
	queue *kit.Queue[string, string]

	role         string // that is watched
	stopWatching context.CancelFunc
}

// Start implements lifecycle.Subscriber. It fails until the finalizers are in place,
// or it is known that there is no binding yet.
func (h *Holder) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	scope.Defer(func(ctx context.Context) error {
		if lifecycle.DepartureOf(ctx) != lifecycle.Deselected {
			return nil
		}
		return h.Release(ctx, scope.Key())
	})
	status, _ := scope.Lifecycle().Status(scope.Key())
	binding, role, err := h.read(ctx, scope.Key(), gate.Request{Class: gate.NewKey, Failures: status.Failures})
	if err == nil && !isGoing(binding) && !isGoing(role) {
		err = h.take(ctx, binding, role)
	}
	if err != nil && !h.holds(binding) { // otherwise it must stay up, to notice a revocation
		return err
	}
	held := &hold{Holder: h, scope: scope, stopWatching: func() {}}
	held.queue = kit.NewQueue(scope, "rolebinding", 1, held.reconcile)
	held.watch(scope.Context(), "RoleBinding", h.opts.Binding)
	return nil
}

// take marks the binding first. It is what names the Role, and so must outlast its mark.
func (h *Holder) take(ctx context.Context, binding, role *unstructured.Unstructured) error {
	if err := h.mark(ctx, binding, true); err != nil {
		return err
	}
	return h.mark(ctx, role, true)
}

func (h *hold) reconcile(ctx context.Context, _ string) error {
	namespace := h.scope.Key()
	binding, role, err := h.read(ctx, namespace, gate.Request{Class: gate.Repair})
	if err != nil && !isGoing(binding) { // trouble with the Role must not hold up a revocation
		return err
	}
	h.follow(roleOf(binding))
	if !isGoing(binding) && !isGoing(role) {
		return h.take(ctx, binding, role)
	}
	if !h.holds(binding) && !h.holds(role) {
		return nil
	}
	roleIsLoose := err == nil && roleOf(binding) != "" && !h.holds(role)
	switch found, err := h.find(ctx, gate.Request{Class: gate.Urgent}, "Namespace", "", namespace); {
	case err != nil:
		return err
	case isGoing(found) && roleIsLoose: // a release was cut short, and the rights go with the Role
	case isGoing(found):
		if err := h.opts.Finished(ctx, namespace); err != nil {
			return errors.Join(errors.New("kept until the namespace is finished with"), err)
		}
	case !isGoing(binding): // only the Role is revoked
		return h.mark(ctx, role, false)
	}
	return h.Release(ctx, namespace)
}

// follow keeps a watch on the Role that the binding names.
func (h *hold) follow(role string) {
	if role == h.role {
		return
	}
	h.stopWatching()
	h.role = role
	if role != "" {
		var ctx context.Context
		ctx, h.stopWatching = context.WithCancel(h.scope.Context())
		h.watch(ctx, "Role", role)
	}
}

func (h *hold) watch(ctx context.Context, kind, name string) {
	h.scope.Go(func(context.Context) error {
		defer h.scope.Report(kind+" "+name, nil)
		opts := listwatch.Options{FieldSelector: named(name), Class: gate.Repair}
		listwatch.Run(ctx, h.resource(kind, h.scope.Key()), opts, trigger{h, kind + " " + name})
		return nil
	})
}

// A trigger is a listwatch.Sink that keeps nothing, and asks for a reconcile.
type trigger struct {
	*hold
	topic string
}

func (trigger) Keep(runtime.Object) struct{} { return struct{}{} }
func (t trigger) Replace([]struct{})         { t.queue.Add(t.opts.Binding) }
func (t trigger) Put(runtime.Object)         { t.Replace(nil) }
func (t trigger) Delete(runtime.Object)      { t.Replace(nil) }
func (t trigger) Watching()                  { t.Trouble(nil) }
func (t trigger) Trouble(err error)          { t.scope.Report(t.topic, err) }
