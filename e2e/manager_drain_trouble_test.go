package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
)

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

func TestADrainLetsAControllerFinalizeThatIsOnlyWrapped(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, withFinalizers)
	ns := m.served("deleted", "live")
	m.mayWrite(ns, "patch", "", "configmaps")
	var isDown atomic.Bool
	c, err := controller.NewUnmanaged(m.id, controller.Options{
		NewQueue: m.tenants.FairQueue(controllerruntime.QueueOptions{}), Reconciler: m.tenants.Wrap(m.finalizer(&corev1.ConfigMap{}, failsWhile(&isDown))),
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

// A laggingBody holds back what it has read while the lock is taken.
type laggingBody struct {
	io.ReadCloser
	lag *sync.RWMutex
}

func (b laggingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.lag.RLock()
	defer b.lag.RUnlock()
	return n, err
}

// newLaggingFixture can hold back the events of the watches on one path.
func newLaggingFixture(t *testing.T, tweaks ...func(*controllerruntime.Options, *ctrl.Options)) (m *managerFixture, lag func(path string) (catchUp func())) {
	t.Helper()
	var locks sync.Map
	lockOf := func(path string) *sync.RWMutex {
		lock, _ := locks.LoadOrStore(path, &sync.RWMutex{})
		return lock.(*sync.RWMutex)
	}
	m = newFixtureWith(t, func(tenants *controllerruntime.Tenants, config *rest.Config, opts ctrl.Options) (ctrl.Manager, error) {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripFunc(func(req *http.Request) (*http.Response, error) {
				resp, err := next.RoundTrip(req)
				if err == nil && req.URL.Query().Has("watch") {
					resp.Body = laggingBody{resp.Body, lockOf(req.URL.Path)}
				}
				return resp, err
			})
		})
		return tenants.NewManager(config, opts)
	}, tweaks...)
	return m, func(path string) func() {
		lockOf(path).Lock()
		catchUp := sync.OnceFunc(lockOf(path).Unlock)
		context.AfterFunc(t.Context(), catchUp)
		return catchUp
	}
}

func TestACalledOffDrainPutsBackEveryFinalizerIfTheWatchLags(t *testing.T) {
	t.Parallel()
	var isDown atomic.Bool
	m, lag := newLaggingFixture(t, withFinalizers)
	ns := m.served("live")
	m.mayWrite(ns, "patch", "", "configmaps")
	must(t, shared.Apply(t.Context(), ns, `{apiVersion: v1, kind: ConfigMap, metadata: {name: deleted, finalizers: [`+ourFinalizer+`]}}`))
	m.delete(ns, "deleted")
	isDown.Store(true)
	must(t, m.controller().WithEventFilter(predicate.GenerationChangedPredicate{}).Complete(m.finalizer(&corev1.ConfigMap{}, failsWhile(&isDown))))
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
	m.await(m.served(), lifecycle.Active) // time enough for a replay of the outdated object
	catchUp()
	m.awaitFinalizers(ns, coreResource("configmaps"), "deleted "+ourFinalizer, "live "+ourFinalizer)
}

// An owner whose child is stuck is live, and so should have been let go.
func TestADrainThatTimesOutLeavesNoFinalizerOnLiveObjects(t *testing.T) {
	t.Parallel()
	m := newManagerFixture(t, withFinalizers, func(o *controllerruntime.Options, _ *ctrl.Options) { o.DrainTimeout = 5 * time.Second })
	ns := m.served("owner", "bystander")
	m.mayWrite(ns, "patch", "", "configmaps")
	m.mayWrite(ns, "patch", "", "secrets")
	m.putSecret(ns, "child", metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "owner", UID: "uid", Controller: new(true)})
	var isDown atomic.Bool
	isDown.Store(true)
	must(t, m.controller().Owns(&corev1.Secret{}).Complete(m.finalizer(&corev1.ConfigMap{}, atOnce)))
	must(t, ctrl.NewControllerManagedBy(m.mgr).Named(m.id+"-secrets").For(&corev1.Secret{}).Complete(m.finalizer(&corev1.Secret{}, failsWhile(&isDown))))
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
			time.Sleep(100 * time.Millisecond) // a cleanup takes longer than the rest of the drain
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
	m := newManagerFixture(t, withFinalizers, func(o *controllerruntime.Options, _ *ctrl.Options) { o.DrainTimeout = 5 * time.Second })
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
	m := newManagerFixture(t, withFinalizers, func(o *controllerruntime.Options, _ *ctrl.Options) { o.DrainTimeout = 30 * time.Second })
	ns := m.served("db")
	m.mayWrite(ns, "patch", "", "configmaps")
	m.mayWrite(ns, "create", "", "secrets")
	var isDown, isBackedUp atomic.Bool
	must(t, m.controller().Complete(m.finalizer(&corev1.ConfigMap{}, func(ctx context.Context, obj client.Object) error {
		if obj.GetDeletionTimestamp() == nil || isBackedUp.Load() {
			return nil
		}
		if !isDown.Load() {
			backup := &corev1.Secret{}
			backup.Namespace, backup.Name = ns, "backup"
			_ = m.mgr.GetClient().Create(ctx, backup) // it may exist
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
	m := newManagerFixture(t, withFinalizers, func(o *controllerruntime.Options, _ *ctrl.Options) { o.DrainTimeout = time.Second })
	ns := m.served("x")
	m.mayWrite(ns, "patch", "", "configmaps")
	must(t, m.controller().Complete(m.finalizer(&corev1.ConfigMap{}, atOnce)))
	m.start()
	m.awaitFinalizers(ns, coreResource("configmaps"), "x "+ourFinalizer)
	var failuresAtStop atomic.Int32
	m.refuseWith(http.StatusBadGateway, func(req *http.Request) bool {
		status, _ := m.lc.Status(ns)
		return req.Method == http.MethodPatch && (status.Phase != lifecycle.Stopping || failuresAtStop.Add(1) == 1)
	})
	m.unlabel(ns)
	m.await(ns, lifecycle.Stopped)
	m.awaitFinalizers(ns, coreResource("configmaps"))
	must(t, differ("the removals at the stop", 2, int(failuresAtStop.Load())))
}
