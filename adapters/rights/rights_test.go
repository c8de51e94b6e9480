package rights_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/adapters/rights"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestRemovalReleases(t *testing.T) {
	inTenant(t, func(w *tenant) {
		assert.NoError(w, w.lc.Remove(w.Context(), "blue"))
		w.holds()
	})
}

func TestShutdownReleasesNothing(t *testing.T) {
	inTenant(t, func(w *tenant) {
		w.shutDown()
		w.holds("rolebindings", "roles")
	})
}

func TestAStandbyTakesNothingUntilItLeads(t *testing.T) {
	withTenant(t, func(w *tenant) {
		w.run(lifecycle.Options{Standby: true}, nil)
		assert.NoError(w, w.lc.Add(w.Context(), "blue"))
		w.holds()
		requests := len(w.client.Actions())
		time.Sleep(time.Minute)
		assert.Equal(w, requests, len(w.client.Actions()), "requests while it waits")

		term, end := context.WithTimeout(w.Context(), time.Minute)
		defer end()
		w.lc.Lead(term)
		w.holds("rolebindings", "roles")
	})
}

func TestOnlyThePairOfTheTenantItselfIsTakenWhileTheSourceLags(t *testing.T) {
	for uid, want := range map[types.UID][]string{"first": {"rolebindings", "roles"}, "second": nil} {
		withTenant(t, func(w *tenant) {
			server := memserver.New("uid")
			server.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "blue", UID: "first"}})
			conn := server.Connect()
			binding := w.get("rolebindings", "app")
			w.remove("rolebindings")
			w.run(lifecycle.Options{}, resolver.Namespaces(conn.Namespaces(), ""))
			w.holds()

			conn.Lag(true)
			server.Remove(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "blue"}})
			server.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "blue", UID: uid}})
			assert.NoError(w, w.client.Tracker().Add(binding))
			w.holds(want...)
		})
	}
}

func TestARevocationWins(t *testing.T) {
	inTenant(t, func(w *tenant) {
		w.delete("roles")
		w.holds("rolebindings")
		w.delete("rolebindings")
		w.holds()
	})
}

func TestATerminatingNamespaceIsKeptUntilFinishedThoughItsRoleCannotBeRead(t *testing.T) {
	inTenant(t, func(w *tenant) {
		w.roleIsDown.Store(true)
		w.delete("namespaces", "roles", "rolebindings")
		w.holds("rolebindings", "roles")
		if status, _ := w.lc.Status("blue"); !strings.Contains(fmt.Sprint(status.Err), "things are left") {
			w.Errorf("status has %v", status.Err)
		}
		w.roleIsDown.Store(false)
		w.holds("rolebindings", "roles")
		w.finishWith(func(context.Context) error { return nil })
		w.holds()
	})
}

func TestOtherObjectsInAListAreLeftAlone(t *testing.T) {
	withTenant(t, func(w *tenant) {
		other := w.get("rolebindings", "app")
		other.SetName("admin")
		other.SetFinalizers(nil)
		assert.NoError(w, w.client.Tracker().Add(other))
		w.serve()
		assert.Equal(w, nil, w.get("rolebindings", "admin").GetFinalizers())
	})
}

func TestA404IsBelievedOnlyIfTheObjectIsGone(t *testing.T) {
	inTenant(t, func(w *tenant) {
		w.failPatches("rolebindings", apierrors.NewNotFound(rbacv1.Resource("roles"), "app"))
		w.delete("rolebindings")
		w.holds("rolebindings", "roles")
		status, _ := w.lc.Status("blue")
		assert.ErrorContains(w, status.Err, "RoleBinding app exists, but cannot be edited")
		w.failPatches("rolebindings", nil)
		w.holds()
	})
}

func TestAStampedBindingGoesFirst(t *testing.T) {
	for _, deleted := range []string{"roles", "rolebindings"} {
		inTenant(t, func(w *tenant) {
			w.stamps.Store(true)
			w.delete(deleted)
			w.holds()
			assert.Equal(w, []string{"rolebindings", "roles"}, w.releases(), deleted)
		})
	}
}

func TestAStampThatADryRunMissesIsRememberedFromTheTaking(t *testing.T) {
	withTenant(t, func(w *tenant) {
		w.stamps.Store(true)
		w.serve()
		w.stamps.Store(false)
		w.delete("rolebindings")
		w.holds()
		assert.Equal(w, []string{"rolebindings", "roles"}, w.releases())
	})
}

func TestAnUnstampedBindingGoesLast(t *testing.T) {
	inTenant(t, func(w *tenant) {
		w.delete("rolebindings")
		w.holds()
		assert.Equal(w, []string{"roles", "rolebindings"}, w.releases())
	})
}

func TestABrokenWebhookDoesNotHoldUpTheRevocationOfARole(t *testing.T) {
	inTenant(t, func(w *tenant) {
		w.failPatches("rolebindings", apierrors.NewInternalError(errors.New("failed calling webhook")))
		w.delete("roles")
		w.holds("rolebindings")
	})
}

func TestARoleThatOutlivesItsBindingIsReleased(t *testing.T) {
	inTenant(t, func(w *tenant) {
		w.failPatches("roles", errors.New("the server is busy"))
		w.remove("rolebindings")
		w.holds("roles")
		w.failPatches("roles", nil)
		w.holds()
	})
	inTenant(t, func(w *tenant) {
		w.shutDown()
		w.remove("rolebindings")
		w.run(lifecycle.Options{}, resolver.Static("blue"))
		w.holds()
	})
}

func TestAForbiddenFromFinishedReleases(t *testing.T) {
	inTenant(t, func(w *tenant) {
		w.finishWith(func(context.Context) error { return fmt.Errorf("list things: %w", errForbidden) })
		w.delete("namespaces", "roles", "rolebindings")
		w.holds()
	})
}

func TestEmptiedSubjectsReleaseWhileFinishedBlocks(t *testing.T) {
	inTenant(t, func(w *tenant) {
		w.finishWith(func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
		w.delete("namespaces", "roles", "rolebindings")
		w.holds("rolebindings", "roles")
		w.edit("rolebindings", func(obj *unstructured.Unstructured) { delete(obj.Object, "subjects") })
		w.holds()
	})
}

func TestTheClientIsNotUsedBeforeRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var unset struct{ dynamic.Interface } // Any call panics.
		holder, err := rights.New(unset, rights.Options{
			Binding: "app", Finalizer: finalizer, Finished: func(context.Context, string) error { return nil },
		})
		assert.NoError(t, err)
		assert.NoError(t, lifecycle.New[string](lifecycle.Options{}).Register("rights", holder))
		synctest.Wait()
	})
}

func TestBadOptionsAreNamed(t *testing.T) {
	finished := func(context.Context, string) error { return nil }
	for want, opts := range map[string]rights.Options{
		"Finished": {Binding: "app", Finalizer: "example.com/rights"},
		`"a b"`:    {Binding: "a b", Finalizer: "example.com/rights", Finished: finished},
		`"rights"`: {Binding: "app", Finalizer: "rights", Finished: finished},
	} {
		if _, err := rights.New(fake.NewSimpleDynamicClient(runtime.NewScheme()), opts); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want an error with %s", err, want)
		}
	}
}

// A quietServer has no RoleBindings, and watches that stay silent.
type quietServer struct{}

func (quietServer) RoundTrip(req *http.Request) (*http.Response, error) {
	body := io.NopCloser(strings.NewReader(`{"kind":"RoleBindingList","metadata":{"resourceVersion":"1"}}`))
	if req.URL.Query().Has("watch") {
		body, _ = io.Pipe()
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: body}, nil
}

func TestManyTenantsStartUnderTheDefaultRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 600
		client, err := dynamic.NewForConfig(&rest.Config{Host: "http://memory.invalid", Transport: quietServer{}})
		assert.NoError(t, err)
		holder, err := rights.New(client, rights.Options{
			Binding: "app", Finalizer: "example.com/rights", Finished: func(context.Context, string) error { return nil },
		})
		assert.NoError(t, err)
		lc := lifecycle.New[string](lifecycle.Options{StartTimeout: 20 * time.Second})
		assert.NoError(t, lc.Register("rights", holder))
		var tenants []string
		for i := range n {
			tenants = append(tenants, fmt.Sprint("tenant-", i))
		}
		done := make(chan error)
		go func() { done <- lc.Run(logr.NewContext(t.Context(), logr.Discard()), resolver.Static(tenants...)) }()
		t.Cleanup(func() { assert.NoError(t, <-done) })

		time.Sleep(3 * n * time.Second / time.Duration(rest.DefaultQPS)) // each has three lists
		for status := range lc.All() {
			assert.Equal(t, 0, status.Failures, status.Key)
			assert.Equal(t, lifecycle.Active, status.Phase, status.Key, fmt.Sprint(status.Err))
		}
	})
}
