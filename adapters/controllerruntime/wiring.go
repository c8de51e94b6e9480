package controllerruntime

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// controller-runtime has no hook for a controller's reconciler and queue. They are exported
// fields of an internal type, which this file sets by reflection.

// controllerRuntimePackages begins the path of each of controller-runtime's packages.
const controllerRuntimePackages = "sigs.k8s.io/controller-runtime/pkg/"

var errUnknownController = errors.New("it is not a controller of a controller-runtime version that tenure knows; " +
	"make it with controller.NewUnmanaged, a reconciler from tenants.Wrap and tenants.FairQueue, " +
	"and add manager.RunnableFunc(c.Start)")

type newQueueFunc[R comparable] = func(string, workqueue.TypedRateLimiter[R]) workqueue.TypedRateLimitingInterface[R]

// controllerFields are the settable fields Do and NewQueue of one controller.
type controllerFields struct{ do, newQueue reflect.Value }

// A wirable is a wrapped without its request type.
type wirable interface {
	wire(fields controllerFields, isElected bool) (undo func(), err error)
}

// isController reports whether r has the methods of a controller. No interface can say so, because
// their types depend on the request type.
func isController(r manager.Runnable) bool {
	v := reflect.ValueOf(r)
	has := func(method string) bool { return v.MethodByName(method).IsValid() }
	return v.IsValid() && has("Watch") && has("Reconcile") && has("GetLogger")
}

// Wire ties a controller from controller.NewUnmanaged to the tenants, as the manager does for those
// that are added to it. Call it just before you start the controller, because drains wait for each
// wired controller to start. It fails for a request type of your own unless the reconciler is from
// [WrapTyped].
func (t *Tenants) Wire(c manager.Runnable) error {
	_, err := t.wire(c, false)
	return cannotWire(err)
}

// cannotWire adds context to an error of wire. It returns nil for nil.
func cannotWire(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("controllerruntime: cannot tie a controller to the tenants: %w", err)
}

// wire ties a controller to the tenants. isElected says that it runs only on the manager's leader.
// Call undo if the controller will never start, so that nothing waits for it.
func (t *Tenants) wire(c manager.Runnable, isElected bool) (undo func(), err error) {
	fields, ok := fieldsOf(reflect.ValueOf(c))
	if !ok {
		return nil, errUnknownController
	}
	switch do := fields.do.Interface().(type) {
	case wirable:
		return do.wire(fields, isElected)
	case reconcile.Reconciler:
		return newWrapped(t, requestNamespace, do).wire(fields, isElected)
	}
	return nil, fmt.Errorf("its reconciler is a %v, and tenure cannot tell the namespace of such a request; "+
		"give the controller controllerruntime.WrapTyped(tenants, namespaceOf, reconciler)", fields.do.Type())
}

// fieldsOf finds the fields of the controller v, or of one that v embeds. It reports false if there is
// none, or if they cannot be set.
func fieldsOf(v reflect.Value) (controllerFields, bool) {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if v.Kind() != reflect.Struct {
		return controllerFields{}, false
	}
	if strings.HasPrefix(v.Type().PkgPath(), controllerRuntimePackages) {
		fields := controllerFields{do: v.FieldByName("Do"), newQueue: v.FieldByName("NewQueue")}
		return fields, fields.do.CanSet() && fields.newQueue.CanSet()
	}
	for i := range v.NumField() {
		if !v.Type().Field(i).Anonymous {
			continue
		}
		if fields, ok := fieldsOf(v.Field(i)); ok {
			return fields, true
		}
	}
	return controllerFields{}, false
}

// wire sets the controller's reconciler and queue. The controller gets a copy of w, because several
// controllers may share one reconciler.
func (w *wrapped[R]) wire(fields controllerFields, isElected bool) (undo func(), err error) {
	do, hasDo := fields.do.Addr().Interface().(*reconcile.TypedReconciler[R])
	newQueue, hasNewQueue := fields.newQueue.Addr().Interface().(*newQueueFunc[R])
	if !hasDo || !hasNewQueue {
		return nil, errUnknownController
	}
	if w.state != nil {
		// The controller has been wired before.
		return func() {}, nil
	}
	chosen, err := w.chooseQueue(*newQueue)
	if err != nil {
		return nil, err
	}
	own := newWrapped(w.tenants, w.namespaceOf, w.inner)
	own.state = &controllerState[R]{tenants: w.tenants, namespaceOf: w.namespaceOf, elected: isElected}
	own.state.unregister = w.tenants.controllers.add(own.state)
	*do = own
	*newQueue = func(name string, limiter workqueue.TypedRateLimiter[R]) workqueue.TypedRateLimitingInterface[R] {
		return own.state.watch(chosen(name, limiter))
	}
	return own.state.unregister, nil
}

// chooseQueue returns the fair queue if given is controller-runtime's default, and otherwise given,
// which is the user's own.
func (w *wrapped[R]) chooseQueue(given newQueueFunc[R]) (newQueueFunc[R], error) {
	// The field is never nil, so the default is known by the function that a new controller gets.
	opts := controller.TypedOptions[R]{Reconciler: w, SkipNameValidation: new(true)}
	sample, err := controller.NewTypedUnmanaged("sample", opts)
	if err != nil {
		return nil, err
	}
	defaults, ok := fieldsOf(reflect.ValueOf(sample))
	if !ok {
		return nil, errUnknownController
	}
	if nameOfFunc(reflect.ValueOf(given)) != nameOfFunc(defaults.newQueue) {
		return given, nil
	}
	fair := FairQueueTyped(w.tenants, w.namespaceOf, QueueOptions{})
	if hasPriorities(given) {
		return fair, nil
	}
	return func(name string, limiter workqueue.TypedRateLimiter[R]) workqueue.TypedRateLimitingInterface[R] {
		return withoutPriorities[R]{fair(name, limiter)}
	}, nil
}

func nameOfFunc(f reflect.Value) string { return runtime.FuncForPC(f.Pointer()).Name() }

// hasPriorities reports whether newQueue makes a priority queue. It does not if the user has turned
// UsePriorityQueue off.
func hasPriorities[R comparable](newQueue newQueueFunc[R]) bool {
	// A queue without a name has no metrics.
	sample := newQueue("", workqueue.DefaultTypedControllerRateLimiter[R]())
	defer sample.ShutDown()
	_, ok := sample.(priorityqueue.PriorityQueue[R])
	return ok
}

// withoutPriorities hides the methods by which controller-runtime knows a priority queue.
type withoutPriorities[R comparable] struct {
	workqueue.TypedRateLimitingInterface[R]
}
