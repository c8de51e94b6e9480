package e2e

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/lifecycle"
)

const (
	ourFinalizer   = "example.com/ours"
	otherFinalizer = "example.com/other"
)

func withFinalizers(o *controllerruntime.Options, _ *ctrl.Options) {
	o.Finalizers = []string{ourFinalizer}
	o.GracePeriod = time.Millisecond
}

func withDrainTimeout(timeout time.Duration) tweak {
	return func(o *controllerruntime.Options, _ *ctrl.Options) { o.DrainTimeout = timeout }
}

// mayWrite grants what a reconciler needs to keep a finalizer.
func (m *managerFixture) mayWrite(namespace, verb, group, resource string) (revoke func(context.Context) error) {
	m.Helper()
	return grantRule(m.T, m.account, namespace, testcluster.Rule(group, resource, "list", "watch", verb))
}

// finalizer returns an ordinary reconciler. It calls before, which may block or fail, ahead of each write.
func (m *managerFixture) finalizer(kind client.Object, before func(context.Context, client.Object) error) reconcile.Func {
	return func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		c, obj := m.mgr.GetClient(), kind.DeepCopyObject().(client.Object)
		if err := c.Get(ctx, req.NamespacedName, obj); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		old := obj.DeepCopyObject().(client.Object)
		change := controllerutil.AddFinalizer
		obeysADrain := m.removesWhenDraining && lifecycle.IsDraining(ctx)
		if obj.GetDeletionTimestamp() != nil || obeysADrain {
			change = controllerutil.RemoveFinalizer
		}
		if !change(obj, ourFinalizer) {
			return ctrl.Result{}, nil
		}
		if err := before(ctx, obj); err != nil {
			return ctrl.Result{}, err
		}
		return ctrl.Result{}, c.Patch(ctx, obj, client.MergeFrom(old))
	}
}

// atOnce lets the reconciler of finalizer write without delay.
func atOnce(context.Context, client.Object) error { return nil }

// awaitFinalizers waits until exactly these objects have finalizers. Each is given as its name, followed by
// its finalizers in order.
func (m *managerFixture) awaitFinalizers(namespace string, resource schema.GroupVersionResource, want ...string) {
	m.Helper()
	eventually(m.T, func() error {
		list, err := shared.Dynamic.Resource(resource).Namespace(namespace).List(m.Context(), metav1.ListOptions{})
		must(m.T, err)
		var got []string
		for _, obj := range list.Items {
			if finalizers := obj.GetFinalizers(); len(finalizers) > 0 {
				got = append(got, obj.GetName()+" "+strings.Join(slices.Sorted(slices.Values(finalizers)), " "))
			}
		}
		return differ("finalizers", want, got)
	})
}

func coreResource(name string) schema.GroupVersionResource {
	return corev1.SchemeGroupVersion.WithResource(name)
}

func (m *managerFixture) awaitDraining(namespace string) {
	m.Helper()
	eventually(m.T, func() error {
		status, _ := m.lc.Status(namespace)
		return differ("draining", true, status.Draining)
	})
}

// failsWhile keeps the reconciler of finalizer from finishing a deletion while isDown is set.
func failsWhile(isDown *atomic.Bool) func(context.Context, client.Object) error {
	return func(_ context.Context, obj client.Object) error {
		if obj.GetDeletionTimestamp() != nil && isDown.Load() {
			return errors.New("the backend is down")
		}
		return nil
	}
}

// drainWithADeletionStuck begins a drain that lasts until the caller clears isDown.
func (m *managerFixture) drainWithADeletionStuck(namespace, name string, isDown *atomic.Bool) {
	m.Helper()
	isDown.Store(true)
	m.delete(namespace, name)
	m.unlabel(namespace)
	m.awaitDraining(namespace)
}
