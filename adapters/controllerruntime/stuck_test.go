package controllerruntime_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

const remedy = "; grant the rights to the finalized kinds in a ClusterRole, or set Options.Rights"

// putTerminating stores an object that is being deleted.
func (s *fakeServer) putTerminating(resource string, obj metav1.ObjectMeta) {
	s.mu.Lock()
	defer s.mu.Unlock()
	obj.DeletionTimestamp = new(metav1.Now())
	s.put(resource, obj)
}

// withTerminatingTenant is withManager with the tenant "a", whose namespace is being deleted.
func withTerminatingTenant(t *testing.T, test func(*testing.T, *rig)) {
	addTenant := func(source lifecycle.Source[string]) (lifecycle.Source[string], error) {
		server := newFakeServer()
		server.putTerminating("namespaces", metav1.ObjectMeta{Name: "a", Labels: map[string]string{"tenant": "yes"}})
		client, err := metadata.NewForConfig(server.config())
		if err != nil {
			return nil, err
		}
		namespaces := client.Resource(corev1.SchemeGroupVersion.WithResource("namespaces"))
		return resolver.New(source, resolver.Namespaces(namespaces, "tenant=yes")), nil
	}
	withManager(t, rigOptions{wrapSource: addTenant}, test)
}

// wantStatusEnding lets a minute pass, and checks that the error of the tenant "a" has part and ends
// with ending.
func (r *rig) wantStatusEnding(part, ending string) {
	r.t.Helper()
	time.Sleep(time.Minute)
	status, _ := r.tenants.Lifecycle().Status("a")
	wantError(r.t, status.Err, part)
	if !strings.HasSuffix(fmt.Sprint(status.Err), ending) {
		r.t.Errorf("got error %v, want one that ends with %q", status.Err, ending)
	}
}

func TestATerminatingTenantThatCannotStartShowsTheRemedy(t *testing.T) {
	withTerminatingTenant(t, func(_ *testing.T, r *rig) {
		r.server.fail("a", http.StatusForbidden)
		r.addController(doNothing)
		r.start()
		r.wantStatusEnding("any objects that hold the operator's finalizers will keep it", remedy)
	})
}

func TestAStuckObjectShowsTheRemedyOnlyIfRightsAreMissing(t *testing.T) {
	forbidden := func() *apierrors.StatusError {
		return apierrors.NewForbidden(corev1.Resource("configmaps"), "x", errors.New("no"))
	}
	refusedCreate := forbidden()
	refusedCreate.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
	for name, test := range map[string]struct {
		listCode     int
		reconcileErr error
		ending       string
	}{
		"a refused list":   {listCode: http.StatusForbidden, ending: remedy},
		"a refused update": {reconcileErr: forbidden(), ending: remedy},
		"a refused create": {reconcileErr: refusedCreate, ending: "forbidden: no"},
		"another failure":  {reconcileErr: errors.New("boom"), ending: "boom"},
	} {
		t.Run(name, func(t *testing.T) {
			withTerminatingTenant(t, func(_ *testing.T, r *rig) {
				r.addController(func(context.Context, reconcile.Request) (reconcile.Result, error) {
					return reconcile.Result{}, test.reconcileErr
				})
				r.start()
				r.server.fail("a", test.listCode)
				r.server.putTerminating("configmaps", metav1.ObjectMeta{
					Namespace:  "a",
					Name:       "x",
					Finalizers: []string{"example.com/thing"},
				})
				r.wantStatusEnding("waits for 1 object", test.ending)
			})
		})
	}
}
