package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

func TestFinalizersAloneDrainEveryKindAndLeaveDeletionsToTheReconciler(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, withFinalizers)
	ns := m.served("deleted", "live")
	m.mayWrite(ns, "patch", "", "configmaps")
	m.mayWrite(ns, "patch", "", "secrets")
	must(t, shared.Apply(t.Context(), ns,
		`{apiVersion: v1, kind: Secret, metadata: {name: key, finalizers: [`+otherFinalizer+`]}}`))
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
	// A drain that did not wait would be over by the time that another tenant has started.
	m.await(m.served(), lifecycle.Active)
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
				labelled := resolver.Namespaces(shared.Client.CoreV1().Namespaces(), o.Selector)
				o.Source, err = offboard.New(labelled, offboard.Options[string]{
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
				`{apiVersion: %s/v1, kind: Timer, metadata: {name: bad, finalizers: [%s]}, every: "1 day"}`,
				kind.group, ourFinalizer)))
			m.mayWrite(ns, "patch", "", "configmaps")
			m.mayWrite(ns, "patch", kind.group, "timers")
			must(t, ctrl.NewControllerManagedBy(m.mgr).Named(m.id).For(&corev1.ConfigMap{}, builder.OnlyMetadata).
				Complete(m.finalizer(&corev1.ConfigMap{}, atOnce)))
			must(t, ctrl.NewControllerManagedBy(m.mgr).Named(m.id+"-timers").For(&Timer{}).
				Complete(m.finalizer(&Timer{}, atOnce)))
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

func TestADrainLetsAControllerFinalizeThatIsOnlyWrapped(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, withFinalizers)
	ns := m.served("deleted", "live")
	m.mayWrite(ns, "patch", "", "configmaps")
	var isDown atomic.Bool
	c, err := controller.NewUnmanaged(m.id, controller.Options{
		NewQueue:   m.tenants.FairQueue(controllerruntime.QueueOptions{}),
		Reconciler: m.tenants.Wrap(m.finalizer(&corev1.ConfigMap{}, failsWhile(&isDown))),
	})
	must(t, err)
	must(t, c.Watch(source.Kind[client.Object](m.mgr.GetCache(), &corev1.ConfigMap{}, &handler.EnqueueRequestForObject{})))
	must(t, m.mgr.Add(manager.RunnableFunc(c.Start)))
	m.start()
	m.awaitFinalizers(ns, coreResource("configmaps"), "deleted "+ourFinalizer, "live "+ourFinalizer)
	m.drainWithADeletionStuck(ns, "deleted", &isDown)
	isDown.Store(false)
	m.await(ns, lifecycle.Stopped)
	m.awaitFinalizers(ns, coreResource("configmaps"))
}

func TestACalledOffDrainPutsBackEveryFinalizerIfTheWatchLags(t *testing.T) {
	t.Parallel()
	var isDown atomic.Bool
	m, lag := newLaggingFixture(t, withFinalizers)
	ns := m.served("live")
	m.mayWrite(ns, "patch", "", "configmaps")
	must(t, shared.Apply(t.Context(), ns,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: deleted, finalizers: [`+ourFinalizer+`]}}`))
	m.delete(ns, "deleted")
	isDown.Store(true)
	must(t, m.controller().WithEventFilter(predicate.GenerationChangedPredicate{}).
		Complete(m.finalizer(&corev1.ConfigMap{}, failsWhile(&isDown))))
	m.start()
	m.awaitFinalizers(ns, coreResource("configmaps"), "deleted "+ourFinalizer, "live "+ourFinalizer)
	eventually(t, func() error {
		var live corev1.ConfigMap
		return errors.Join(m.get(ns, "live", &live), differ("cached finalizers", 1, len(live.Finalizers)))
	})

	catchUp := lag("/api/v1/namespaces/" + ns + "/configmaps")
	m.unlabel(ns)
	m.awaitFinalizers(ns, coreResource("configmaps"), "deleted "+ourFinalizer)
	m.label(ns)
	// The start of another tenant leaves time for the outdated object to be reconciled again.
	m.await(m.served(), lifecycle.Active)
	catchUp()
	m.awaitFinalizers(ns, coreResource("configmaps"), "deleted "+ourFinalizer, "live "+ourFinalizer)
}

// An owner whose child is stuck is live, and so should have been let go.
func TestADrainThatTimesOutLeavesNoFinalizerOnLiveObjects(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, withFinalizers, withDrainTimeout(5*time.Second))
	ns := m.served("owner", "bystander")
	m.mayWrite(ns, "patch", "", "configmaps")
	m.mayWrite(ns, "patch", "", "secrets")
	m.putSecret(ns, "child", metav1.OwnerReference{
		APIVersion: "v1",
		Kind:       "ConfigMap",
		Name:       "owner",
		UID:        "uid",
		Controller: new(true),
	})
	var isDown atomic.Bool
	isDown.Store(true)
	must(t, m.controller().Owns(&corev1.Secret{}).Complete(m.finalizer(&corev1.ConfigMap{}, atOnce)))
	must(t, ctrl.NewControllerManagedBy(m.mgr).Named(m.id+"-secrets").For(&corev1.Secret{}).
		Complete(m.finalizer(&corev1.Secret{}, failsWhile(&isDown))))
	m.start()
	m.awaitFinalizers(ns, coreResource("configmaps"), "bystander "+ourFinalizer, "owner "+ourFinalizer)
	m.awaitFinalizers(ns, coreResource("secrets"), "child "+ourFinalizer)
	must(t, shared.Client.CoreV1().Secrets(ns).Delete(t.Context(), "child", metav1.DeleteOptions{}))
	m.unlabel(ns)
	m.await(ns, lifecycle.Stopped)
	m.awaitFinalizers(ns, coreResource("configmaps"))
}

// The user unlabels a namespace and empties it. The reconciler cleans up on NotFound.
func TestDeletionsSeenDuringADrainAreReconciled(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, withFinalizers)
	ns := m.served("slow")
	m.mayWrite(ns, "patch", "", "configmaps")
	m.allow(ns, "secrets")
	for i := range 20 {
		m.putSecret(ns, fmt.Sprint("s", i))
	}
	var isDown atomic.Bool
	var cleaned sync.Map
	count := func() (n int) {
		for range cleaned.Range {
			n++
		}
		return n
	}
	must(t, m.controller().Complete(m.finalizer(&corev1.ConfigMap{}, failsWhile(&isDown))))
	must(t, ctrl.NewControllerManagedBy(m.mgr).Named(m.id+"-secrets").For(&corev1.Secret{}).
		Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			if err := m.mgr.GetClient().Get(ctx, req.NamespacedName, &corev1.Secret{}); !apierrors.IsNotFound(err) {
				return ctrl.Result{}, err
			}
			// A cleanup takes longer than the rest of the drain.
			time.Sleep(100 * time.Millisecond)
			cleaned.Store(req.Name, true)
			return ctrl.Result{}, nil
		})))
	m.start()
	m.awaitFinalizers(ns, coreResource("configmaps"), "slow "+ourFinalizer)
	m.drainWithADeletionStuck(ns, "slow", &isDown)
	must(t, shared.Client.CoreV1().Secrets(ns).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	eventually(t, func() error { return differ("a cleanup has run", true, count() > 0) })
	isDown.Store(false)
	m.await(ns, lifecycle.Stopped)
	must(t, differ("deletions reconciled", 20, count()))
}

// A type of the user's embeds a controller, and starts it only once some feature is on.
type gatedController struct{ controller.Controller }

func (gatedController) Start(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

func TestAControllerThatHasNotStartedKeepsNoOtherKindFromBeingDrained(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, withFinalizers, withDrainTimeout(5*time.Second))
	ns := m.served("x")
	m.mayWrite(ns, "patch", "", "configmaps")
	must(t, m.controller().Complete(m.finalizer(&corev1.ConfigMap{}, atOnce)))
	c, err := controller.NewUnmanaged(m.id+"-gated", controller.Options{Reconciler: m.record()})
	must(t, err)
	must(t, m.mgr.Add(gatedController{c}))
	m.start()
	m.awaitFinalizers(ns, coreResource("configmaps"), "x "+ourFinalizer)
	m.unlabel(ns)
	m.await(ns, lifecycle.Stopped)
	m.awaitFinalizers(ns, coreResource("configmaps"))
}

// A backup that takes no time: the finalizer of "db" creates "backup", and waits for its reconciler.
func TestAFinalizerThatWaitsForALiveObjectsReconcileFinishesInADrain(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, withFinalizers, withDrainTimeout(30*time.Second))
	ns := m.served("db")
	m.mayWrite(ns, "patch", "", "configmaps")
	m.mayWrite(ns, "create", "", "secrets")
	var isDown, isBackedUp atomic.Bool
	must(t, m.controller().Complete(m.finalizer(&corev1.ConfigMap{}, func(ctx context.Context, obj client.Object) error {
		if obj.GetDeletionTimestamp() == nil || isBackedUp.Load() {
			return nil
		}
		if !isDown.Load() {
			backup := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "backup"}}
			// The backup may exist already.
			_ = m.mgr.GetClient().Create(ctx, backup)
		}
		return errors.New("waiting for the backup")
	})))
	must(t, ctrl.NewControllerManagedBy(m.mgr).Named(m.id+"-backups").For(&corev1.Secret{}).
		Complete(reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
			isBackedUp.Store(true)
			return ctrl.Result{}, nil
		})))
	m.start()
	m.awaitFinalizers(ns, coreResource("configmaps"), "db "+ourFinalizer)
	m.drainWithADeletionStuck(ns, "db", &isDown)
	isDown.Store(false)
	m.await(ns, lifecycle.Stopped)
	m.awaitFinalizers(ns, coreResource("configmaps"))
}

func TestTheLastRemovalOfADrainThatTimesOutIsTriedAgain(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, withFinalizers, withDrainTimeout(time.Second))
	ns := m.served("x")
	m.mayWrite(ns, "patch", "", "configmaps")
	must(t, m.controller().Complete(m.finalizer(&corev1.ConfigMap{}, atOnce)))
	m.start()
	m.awaitFinalizers(ns, coreResource("configmaps"), "x "+ourFinalizer)
	var removalsAtStop atomic.Int32
	m.refuseWith(http.StatusBadGateway, func(req *http.Request) bool {
		status, _ := m.lc.Status(ns)
		if req.Method != http.MethodPatch {
			return false
		}
		// Every patch of the drain fails, and so does the first one at the stop.
		if status.Phase != lifecycle.Stopping {
			return true
		}
		return removalsAtStop.Add(1) == 1
	})
	m.unlabel(ns)
	m.await(ns, lifecycle.Stopped)
	m.awaitFinalizers(ns, coreResource("configmaps"))
	must(t, differ("the removals at the stop", 2, int(removalsAtStop.Load())))
}
