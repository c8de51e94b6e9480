package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

const ourFinalizer, otherFinalizer = "example.com/ours", "example.com/other"

func withFinalizers(o *controllerruntime.Options, _ *ctrl.Options) {
	o.Finalizers, o.GracePeriod = []string{ourFinalizer}, time.Millisecond
}

// mayWrite grants what a reconciler needs to keep a finalizer.
func (m *managerFixture) mayWrite(namespace, verb, group, resource string) (revoke func(context.Context) error) {
	m.Helper()
	revoke, err := m.account.Grant(m.Context(), namespace, rbacv1.PolicyRule{
		APIGroups: []string{group}, Resources: []string{resource}, Verbs: []string{"list", "watch", verb},
	})
	must(m.T, err)
	return revoke
}

// finalizer returns an ordinary reconciler. It calls before, which may block or fail, ahead of each write.
func (m *managerFixture) finalizer(kind client.Object, before func(context.Context, client.Object) error) reconcile.Func {
	return func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		c, obj := m.mgr.GetClient(), kind.DeepCopyObject().(client.Object)
		if err := c.Get(ctx, req.NamespacedName, obj); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		old, change := obj.DeepCopyObject().(client.Object), controllerutil.AddFinalizer
		if obj.GetDeletionTimestamp() != nil || lifecycle.IsDraining(ctx) && m.removesWhenDraining {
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

func atOnce(context.Context, client.Object) error { return nil }

// awaitFinalizers takes each object that has any as "name finalizer...".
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

func TestFinalizersAloneDrainEveryKindAndLeaveDeletionsToTheReconciler(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, withFinalizers)
	ns := m.served("deleted", "live")
	m.mayWrite(ns, "patch", "", "configmaps")
	m.mayWrite(ns, "patch", "", "secrets")
	must(t, shared.Apply(t.Context(), ns, `{apiVersion: v1, kind: Secret, metadata: {name: key, finalizers: [`+otherFinalizer+`]}}`))
	var mayCleanUp, isCleanedUp atomic.Bool
	cleanUp := func(_ context.Context, obj client.Object) error {
		if obj.GetDeletionTimestamp() == nil {
			return nil
		}
		if !mayCleanUp.Load() {
			return errors.New("the backend is down")
		}
		// It may run twice for one object, because the cache lags behind the reconciler's own patch.
		if obj.GetName() != "deleted" {
			t.Errorf("%s was cleaned up", obj.GetName())
		}
		isCleanedUp.Store(true)
		return nil
	}
	secret := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
	must(t, m.controller().Complete(m.finalizer(&corev1.ConfigMap{}, cleanUp)))
	must(t, ctrl.NewControllerManagedBy(m.mgr).Named(m.id+"-secrets").
		For(secret, builder.WithPredicates(predicate.GenerationChangedPredicate{})).Complete(m.finalizer(secret, atOnce)))
	m.start()
	isServed := func() {
		t.Helper()
		m.awaitFinalizers(ns, coreResource("configmaps"), "deleted "+ourFinalizer, "live "+ourFinalizer)
		m.awaitFinalizers(ns, coreResource("secrets"), "key "+otherFinalizer+" "+ourFinalizer)
	}
	isDraining := func() {
		t.Helper()
		m.awaitFinalizers(ns, coreResource("configmaps"), "deleted "+ourFinalizer)
		m.awaitFinalizers(ns, coreResource("secrets"), "key "+otherFinalizer)
		m.awaitDraining(ns)
	}
	isServed()
	m.delete(ns, "deleted")
	m.unlabel(ns)
	isDraining()
	m.label(ns)
	isServed()
	m.unlabel(ns)
	isDraining()

	mayCleanUp.Store(true)
	m.await(ns, lifecycle.Stopped)
	m.awaitFinalizers(ns, coreResource("configmaps"))
	must(t, differ("the deleted object was cleaned up", true, isCleanedUp.Load()))
}

func TestADrainWaitsForAReconcileThatIsAboutToAddAFinalizer(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, withFinalizers)
	ns, began, finish := m.served("x"), make(chan struct{}, 1), make(chan struct{})
	m.mayWrite(ns, "patch", "", "configmaps")
	must(t, m.controller().WithOptions(controller.Options{MaxConcurrentReconciles: 2}).
		Complete(m.finalizer(&corev1.ConfigMap{}, func(ctx context.Context, obj client.Object) error {
			began <- struct{}{}
			select {
			case <-finish:
			case <-ctx.Done():
			}
			return ctx.Err()
		})))
	m.start()
	<-began
	m.unlabel(ns)
	m.awaitDraining(ns)
	m.await(m.served(), lifecycle.Active) // time enough for a drain that does not wait
	m.awaitDraining(ns)
	close(finish)
	m.await(ns, lifecycle.Stopped)
	m.awaitFinalizers(ns, coreResource("configmaps"))
	must(t, differ("further reconciles", 0, len(began)))
}

func TestADrainEndsForAKindThatIsWatchedAsMetadataOrDoesNotDecode(t *testing.T) {
	t.Parallel()
	for _, isOwn := range []bool{false, true} {
		t.Run(fmt.Sprint("own source=", isOwn), func(t *testing.T) {
			t.Parallel()
			kind := newTimers(t)
			var m *managerFixture
			m = newManagerFixture(t, kind.addToScheme, func(o *controllerruntime.Options, _ *ctrl.Options) {
				if !isOwn {
					withFinalizers(o, nil)
					return
				}
				var err error
				o.Source, err = offboard.New(resolver.Namespaces(shared.Client.CoreV1().Namespaces(), o.Selector), offboard.Options[string]{
					GracePeriod: time.Millisecond,
					Drain: func(ctx context.Context, namespace string) error {
						return m.tenants.Drain(ctx, namespace, []string{ourFinalizer}, &corev1.ConfigMap{}, &Timer{})
					},
				})
				must(t, err)
				o.Selector = ""
			})
			m.removesWhenDraining = isOwn
			ns, resource := m.served("x"), kind.resource("v1")
			kind.install()
			kind.put(ns, "good", "1h")
			must(t, shared.Apply(t.Context(), ns, fmt.Sprintf(
				`{apiVersion: %s/v1, kind: Timer, metadata: {name: bad, finalizers: [%s]}, every: "1 day"}`, kind.group, ourFinalizer)))
			m.mayWrite(ns, "patch", "", "configmaps")
			m.mayWrite(ns, "patch", kind.group, "timers")
			must(t, ctrl.NewControllerManagedBy(m.mgr).Named(m.id).For(&corev1.ConfigMap{}, builder.OnlyMetadata).
				Complete(m.finalizer(&corev1.ConfigMap{}, atOnce)))
			must(t, ctrl.NewControllerManagedBy(m.mgr).Named(m.id+"-timers").For(&Timer{}).Complete(m.finalizer(&Timer{}, atOnce)))
			m.start()
			m.awaitFinalizers(ns, coreResource("configmaps"), "x "+ourFinalizer)
			m.awaitFinalizers(ns, resource, "bad "+ourFinalizer, "good "+ourFinalizer)

			m.unlabel(ns)
			m.await(ns, lifecycle.Stopped)
			m.awaitFinalizers(ns, coreResource("configmaps"))
			m.awaitFinalizers(ns, resource)
		})
	}
}

func TestADrainNeedsRightsOnlyToTheKindsThatHoldFinalizers(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, withFinalizers)
	ns := m.served("x")
	m.mayWrite(ns, "patch", "", "configmaps")
	revoke := m.mayWrite(ns, "patch", "", "secrets")
	must(t, m.controller().Owns(&corev1.Secret{}).Complete(m.finalizer(&corev1.ConfigMap{}, atOnce)))
	m.start()
	m.awaitFinalizers(ns, coreResource("configmaps"), "x "+ourFinalizer)
	m.await(ns, lifecycle.Active)
	must(t, revoke(t.Context()))
	m.unlabel(ns)
	m.await(ns, lifecycle.Stopped)
	m.awaitFinalizers(ns, coreResource("configmaps"))
}

func TestStatusNamesWhatIsStuckInATerminatingTenantThatHasLostItsRights(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	ns := m.forbidden("held")
	revoke := m.mayWrite(ns, "patch", "", "configmaps")
	must(t, m.controller().Complete(m.finalizer(&corev1.ConfigMap{}, atOnce)))
	m.start()
	m.awaitFinalizers(ns, coreResource("configmaps"), "held "+ourFinalizer)
	m.awaitWatches(ns, 1)
	must(t, shared.Client.CoreV1().Namespaces().Delete(t.Context(), ns, metav1.DeleteOptions{}))
	must(t, revoke(t.Context()))
	m.delete(ns, "held")

	text := fmt.Sprint(m.await(ns, lifecycle.Degraded).Err)
	for _, words := range []string{"is being deleted", "ConfigMap", "held", ourFinalizer, "forbidden"} {
		if !strings.Contains(text, words) {
			t.Errorf("status lacks %q: %s", words, text)
		}
	}
}

func TestStatusSaysAfterARestartThatAForbiddenTenantIsBeingDeleted(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t)
	ns := m.forbidden()
	must(t, shared.Client.CoreV1().Namespaces().Delete(t.Context(), ns, metav1.DeleteOptions{}))
	m.served("x")
	must(t, m.controller().Complete(m.record()))
	m.start()
	eventually(t, func() error {
		status, _ := m.lc.Status(ns)
		return differ("status says so", true, status.Terminating && strings.Contains(fmt.Sprint(status.Err), "is being deleted"))
	})
	must(t, m.lists(&corev1.ConfigMapList{}, []string{"x"})) // it can never be read again, and so must block nobody
}
