package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/adapters/controllerruntime/tenanttest"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

const managedLabel = "example.com/managed"

// The subtests share one server and one manager, and each has tenants of its own.
func TestTenantsInTrouble(t *testing.T) {
	o := startOperator(t, startServer(t))

	t.Run("a forbidden tenant is served once it grants the rights", func(t *testing.T) {
		t.Parallel()
		allow := o.cluster.Forbid(t, "forbidden")
		o.addTenant(t, "forbidden")
		if err := o.awaitPhase(t, "forbidden", lifecycle.Failed).Err; !apierrors.IsForbidden(err) {
			t.Errorf("its status has %v, want a 403", err)
		}
		o.addTenant(t, "beside-forbidden")
		o.awaitMirror(t, "beside-forbidden", "first")

		allow()
		o.awaitMirror(t, "forbidden", "first")
	})

	t.Run("a tenant that takes the rights away catches up when they return", func(t *testing.T) {
		t.Parallel()
		o.addTenant(t, "revoked")
		o.awaitMirror(t, "revoked", "first")
		allow := o.cluster.Forbid(t, "revoked")
		o.awaitPhase(t, "revoked", lifecycle.Degraded)
		o.editSource(t, "revoked", "second")

		allow()
		o.awaitMirror(t, "revoked", "second")
	})

	t.Run("a tenant that hangs holds up no other", func(t *testing.T) {
		t.Parallel()
		o.addTenant(t, "slow")
		o.awaitMirror(t, "slow", "first")
		resume := o.cluster.Slow(t, "slow", time.Hour)
		o.editSource(t, "slow", "second")
		o.addTenant(t, "beside-slow")
		o.awaitMirror(t, "beside-slow", "first")
		o.awaitMirror(t, "slow", "first")

		resume()
		o.awaitMirror(t, "slow", "second")
	})

	t.Run("a deselected tenant keeps its mirror and no finalizer", func(t *testing.T) {
		t.Parallel()
		o.addTenant(t, "deselected")
		o.awaitMirror(t, "deselected", "first")
		reselect := o.cluster.Deselect(t, "deselected", managedLabel)
		o.awaitPhase(t, "deselected", lifecycle.Stopped) // This takes the grace period of ten seconds.
		o.awaitFinalizers(t, "deselected")
		o.awaitMirror(t, "deselected", "first")

		reselect()
		o.awaitFinalizers(t, "deselected", finalizer)
	})

	t.Run("a deleted tenant goes, and its name can be used again", func(t *testing.T) {
		t.Parallel()
		o.addTenant(t, "deleted")
		o.awaitFinalizers(t, "deleted", finalizer)
		recreate := o.cluster.Delete(t, "deleted") // It fails unless the reconciler removes that finalizer.
		o.awaitPhase(t, "deleted", lifecycle.Stopped)

		recreate()
		o.addSource(t, "deleted", "again")
		o.awaitMirror(t, "deleted", "again")
	})
}

// startServer runs an API server on loopback until the test ends, and returns its admin's config.
func startServer(t *testing.T) *rest.Config {
	t.Helper()
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		t.Skip("KUBEBUILDER_ASSETS is not set: run `make test`, or set it to what hack/testbins.sh prints")
	}
	ctrl.SetLogger(logr.Discard()) // Otherwise envtest prints a stack to complain of having none.
	env := &envtest.Environment{
		UseExistingCluster:       new(false),
		ControlPlaneStartTimeout: 2 * time.Minute,
		ControlPlaneStopTimeout:  time.Minute,
	}
	env.ControlPlane.GetAPIServer().Configure().
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none")
	admin, err := env.Start()
	must(t, err)
	t.Cleanup(func() { must(t, env.Stop()) })
	return admin
}

// An operator is the example's manager, with what a test needs around it.
type operator struct {
	cluster *tenanttest.Cluster
	tenants *controllerruntime.Tenants
	admin   client.Client // No fault affects it.
}

// startOperator runs the manager until the test ends.
func startOperator(t *testing.T, admin *rest.Config) *operator {
	t.Helper()
	cluster := tenanttest.New(t, admin)
	mgr, tenants, err := newManager(cluster.Config(), options{
		selector:       managedLabel + "=true",
		stateNamespace: metav1.NamespaceDefault,
	})
	must(t, err)
	// A tenant that starts before the controller does would otherwise have no kind to be forbidden yet.
	_, err = mgr.GetCache().GetInformer(t.Context(), &corev1.ConfigMap{})
	must(t, err)
	direct, err := client.New(admin, client.Options{})
	must(t, err)
	done := make(chan error, 1)
	go func() { done <- mgr.Start(t.Context()) }()
	t.Cleanup(func() { must(t, <-done) })
	return &operator{cluster: cluster, tenants: tenants, admin: direct}
}

func (o *operator) addTenant(t *testing.T, namespace string) {
	t.Helper()
	must(t, o.admin.Create(t.Context(), &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: map[string]string{managedLabel: "true"}},
	}))
	o.addSource(t, namespace, "first")
}

func (o *operator) addSource(t *testing.T, namespace, value string) {
	t.Helper()
	must(t, o.admin.Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "source", Labels: map[string]string{mirrorLabel: "true"}},
		Data:       map[string]string{"value": value},
	}))
}

func (o *operator) editSource(t *testing.T, namespace, value string) {
	t.Helper()
	before := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "source"}}
	after := before.DeepCopy()
	after.Data = map[string]string{"value": value}
	must(t, o.admin.Patch(t.Context(), after, client.MergeFrom(before)))
}

func (o *operator) awaitPhase(t *testing.T, namespace string, phase lifecycle.Phase) lifecycle.Status[string] {
	t.Helper()
	return lifecycletest.WaitForPhase(t, o.tenants.Lifecycle(), namespace, phase)
}

func (o *operator) awaitMirror(t *testing.T, namespace, value string) {
	t.Helper()
	o.await(t, namespace, "source-mirror", "the value "+value, func(mirror *corev1.ConfigMap) bool {
		return mirror.Data["value"] == value
	})
}

func (o *operator) awaitFinalizers(t *testing.T, namespace string, want ...string) {
	t.Helper()
	o.await(t, namespace, "source", fmt.Sprint("the finalizers ", want), func(source *corev1.ConfigMap) bool {
		return slices.Equal(source.Finalizers, want)
	})
}

func (o *operator) await(t *testing.T, namespace, name, what string, has func(*corev1.ConfigMap) bool) {
	t.Helper()
	err := wait.PollUntilContextTimeout(t.Context(), 25*time.Millisecond, time.Minute, true,
		func(ctx context.Context) (bool, error) {
			var found corev1.ConfigMap
			err := o.admin.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &found)
			return err == nil && has(&found), client.IgnoreNotFound(err)
		})
	if err != nil {
		t.Fatalf("%s/%s did not get %s: %v", namespace, name, what, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
