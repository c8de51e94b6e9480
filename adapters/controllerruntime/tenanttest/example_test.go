package tenanttest_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/adapters/controllerruntime/tenanttest"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

// This is the body of a test that takes a tenant's rights away, and gives them back. It needs a real
// API server, on which the namespace "blue" has the label.
func ExampleNew() {
	var (
		t      *testing.T   // the test's
		config *rest.Config // from envtest.Environment.Start
	)
	faults := tenanttest.New(t, config)

	tenants, err := controllerruntime.New(controllerruntime.Options{Selector: "example.com/managed=true"})
	if err != nil {
		t.Fatal(err)
	}
	mgr, err := tenants.NewManager(faults.Config(), manager.Options{Metrics: metrics.Options{BindAddress: "0"}})
	if err != nil {
		t.Fatal(err)
	}
	// Ask for each kind that the controllers watch, so that a tenant is Active only once it has synced.
	if _, err := mgr.GetCache().GetInformer(t.Context(), &corev1.ConfigMap{}); err != nil {
		t.Fatal(err)
	}
	// Add your controllers here.
	done := make(chan error)
	go func() { done <- mgr.Start(t.Context()) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	lifecycletest.WaitForPhase(t, tenants.Lifecycle(), "blue", lifecycle.Active)

	allow := faults.Forbid(t, "blue")
	status := lifecycletest.WaitForPhase(t, tenants.Lifecycle(), "blue", lifecycle.Degraded)
	if !apierrors.IsForbidden(status.Err) {
		t.Errorf("got %v, want a 403", status.Err)
	}

	allow()
	lifecycletest.WaitForPhase(t, tenants.Lifecycle(), "blue", lifecycle.Active)
}
