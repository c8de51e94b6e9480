package rights_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"

	"github.com/tenure/tenure/adapters/rights"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A tenant is the namespace "blue" on a fake, which shows the order of the Holder's
// steps. What the server makes of finalizers and rights is tested in e2e.
type tenant struct {
	*testing.T
	client               *fake.FakeDynamicClient
	lc                   *lifecycle.Lifecycle[string]
	shutDown             context.CancelFunc
	finished, roleIsDown atomic.Bool
}

func inTenant(t *testing.T, test func(*tenant)) {
	synctest.Test(t, func(t *testing.T) {
		scheme, meta := runtime.NewScheme(), metav1.ObjectMeta{Namespace: "blue", Name: "app", Finalizers: []string{"other.io/keep"}}
		w := &tenant{T: t, lc: lifecycle.New[string](lifecycle.Options{})}
		assert.NoError(w, errors.Join(corev1.AddToScheme(scheme), rbacv1.AddToScheme(scheme)))
		w.client = fake.NewSimpleDynamicClient(scheme, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "blue"}},
			&rbacv1.Role{ObjectMeta: meta}, &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "app"}})
		w.client.PrependReactor("list", "roles", func(clienttesting.Action) (bool, runtime.Object, error) {
			return w.roleIsDown.Load(), nil, errors.New("the server is busy")
		})
		holder, err := rights.New(w.client, rights.Options{Binding: "app", Finalizer: "example.com/rights", Finished: func(context.Context, string) error {
			if !w.finished.Load() {
				return errors.New("things are left")
			}
			return nil
		}})
		assert.NoError(w, errors.Join(err, w.lc.Register("rights", holder)))
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- w.lc.Run(ctx, nil) }()
		t.Cleanup(func() { assert.NoError(w, <-done) })
		w.shutDown = cancel
		assert.NoError(w, w.lc.Add(ctx, "blue"))
		w.holds("rolebindings", "roles")
		test(w)
	})
}

func locate(resource string) (gvr schema.GroupVersionResource, namespace, name string) {
	if resource == "namespaces" {
		return corev1.SchemeGroupVersion.WithResource(resource), "", "blue"
	}
	return rbacv1.SchemeGroupVersion.WithResource(resource), "blue", "app"
}

func (w *tenant) delete(resources ...string) {
	for _, resource := range resources {
		gvr, namespace, name := locate(resource)
		objects := w.client.Resource(gvr).Namespace(namespace)
		obj, err := objects.Get(w.Context(), name, metav1.GetOptions{})
		assert.NoError(w, err)
		obj.SetDeletionTimestamp(&metav1.Time{Time: time.Now()})
		_, err = objects.Update(w.Context(), obj, metav1.UpdateOptions{})
		assert.NoError(w, err)
	}
}

func (w *tenant) holds(want ...string) {
	w.Helper()
	time.Sleep(time.Minute)
	var held []string
	for _, resource := range []string{"rolebindings", "roles"} {
		gvr, namespace, name := locate(resource)
		obj, err := w.client.Resource(gvr).Namespace(namespace).Get(w.Context(), name, metav1.GetOptions{})
		assert.NoError(w, err)
		switch finalizers := strings.Join(obj.GetFinalizers(), " "); finalizers {
		case "other.io/keep example.com/rights":
			held = append(held, resource)
		case "other.io/keep":
		default:
			w.Errorf("%s has the finalizers %q", resource, finalizers)
		}
	}
	if fmt.Sprint(held) != fmt.Sprint(want) {
		w.Errorf("holds %v, want %v", held, want)
	}
}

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
		w.finished.Store(true)
		w.holds()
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
