package rights_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/tenure/tenure/adapters/rights"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

const finalizer = "example.com/rights"

var errForbidden = apierrors.NewForbidden(rbacv1.Resource("rolebindings"), "", errors.New("no rights"))

// A tenant is the namespace "blue" on a fake, which shows the order of the Holder's
// steps. What the server makes of finalizers and rights is tested in e2e.
type tenant struct {
	*testing.T
	client *fake.FakeDynamicClient
	// These are of the latest process.
	lc       *lifecycle.Lifecycle[string]
	shutDown func()

	roleIsDown, stamps atomic.Bool

	mu          sync.Mutex
	finished    func(context.Context) error
	patchErrors map[string]error
	released    []string
}

// withTenant calls test before any process runs.
func withTenant(t *testing.T, test func(*tenant)) {
	synctest.Test(t, func(t *testing.T) {
		scheme, meta := runtime.NewScheme(), metav1.ObjectMeta{Namespace: "blue", Name: "app", Finalizers: []string{"other.io/keep"}}
		w := &tenant{T: t, patchErrors: map[string]error{}}
		w.finishWith(func(context.Context) error { return errors.New("things are left") })
		assert.NoError(w, errors.Join(corev1.AddToScheme(scheme), rbacv1.AddToScheme(scheme)))
		w.client = fake.NewSimpleDynamicClient(scheme, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "blue"}},
			&rbacv1.Role{ObjectMeta: meta},
			&rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "app"}, Subjects: []rbacv1.Subject{{Name: "app"}}})
		w.client.PrependReactor("list", "roles", func(clienttesting.Action) (bool, runtime.Object, error) {
			return w.roleIsDown.Load(), nil, errors.New("the server is busy")
		})
		w.client.PrependReactor("patch", "*", w.patch)
		test(w)
	})
}

// inTenant calls test once a process holds both objects.
func inTenant(t *testing.T, test func(*tenant)) {
	withTenant(t, func(w *tenant) {
		w.serve()
		test(w)
	})
}

func (w *tenant) serve() {
	w.Helper()
	w.run(lifecycle.Options{}, nil)
	assert.NoError(w, w.lc.Add(w.Context(), "blue"))
	w.holds("rolebindings", "roles")
}

// run starts a process with a new Holder.
func (w *tenant) run(opts lifecycle.Options, source lifecycle.Source[string]) {
	holder, err := rights.New(w.client, rights.Options{Binding: "app", Finalizer: finalizer, Finished: func(ctx context.Context, _ string) error {
		w.mu.Lock()
		finished := w.finished
		w.mu.Unlock()
		return finished(ctx)
	}})
	assert.NoError(w, err)
	lc := lifecycle.New[string](opts)
	assert.NoError(w, lc.Register("rights", holder))
	assert.NoError(w, lc.Register("program", lifecycle.Funcs[string]{}, "rights"))
	w.lc, w.shutDown = lc, start(w.T, lc, source)
}

// start runs lc until the test ends, or shutDown is called. shutDown waits for Run.
func start(t *testing.T, lc *lifecycle.Lifecycle[string], source lifecycle.Source[string]) (shutDown func()) {
	ctx, cancel := context.WithCancel(logr.NewContext(t.Context(), logr.Discard()))
	done := make(chan error)
	go func() { done <- lc.Run(ctx, source) }()
	shutDown = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-done)
	})
	t.Cleanup(shutDown)
	return shutDown
}

func (w *tenant) finishWith(finished func(context.Context) error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.finished = finished
}

func (w *tenant) failPatches(resource string, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.patchErrors[resource] = err
}

// releases returns the resources that have lost the finalizer, in order.
func (w *tenant) releases() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.released)
}

// patch stamps only its answer, which is all that a Holder looks at.
func (w *tenant) patch(action clienttesting.Action) (bool, runtime.Object, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	resource := action.GetResource().Resource
	if err := w.patchErrors[resource]; err != nil {
		return true, nil, err
	}
	_, obj, err := clienttesting.ObjectReaction(w.client.Tracker())(action)
	if err != nil {
		return true, nil, err
	}
	patched := obj.(*unstructured.Unstructured)
	if !slices.Contains(patched.GetFinalizers(), finalizer) {
		w.released = append(w.released, resource)
	}
	if resource == "rolebindings" && w.stamps.Load() {
		patched.SetAnnotations(map[string]string{"edited": time.Now().String()})
	}
	return true, patched, nil
}

func locate(resource string) (gvr schema.GroupVersionResource, namespace, name string) {
	if resource == "namespaces" {
		return corev1.SchemeGroupVersion.WithResource(resource), "", "blue"
	}
	return rbacv1.SchemeGroupVersion.WithResource(resource), "blue", "app"
}

// get returns nil for an object that does not exist.
func (w *tenant) get(resource, name string) *unstructured.Unstructured {
	gvr, namespace, _ := locate(resource)
	obj, err := w.client.Resource(gvr).Namespace(namespace).Get(w.Context(), name, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		assert.NoError(w, err)
	}
	return obj
}

func (w *tenant) edit(resource string, change func(*unstructured.Unstructured)) {
	gvr, namespace, name := locate(resource)
	obj := w.get(resource, name)
	change(obj)
	_, err := w.client.Resource(gvr).Namespace(namespace).Update(w.Context(), obj, metav1.UpdateOptions{})
	assert.NoError(w, err)
}

func (w *tenant) delete(resources ...string) {
	for _, resource := range resources {
		w.edit(resource, func(obj *unstructured.Unstructured) { obj.SetDeletionTimestamp(&metav1.Time{Time: time.Now()}) })
	}
}

// remove deletes an object whatever its finalizers.
func (w *tenant) remove(resource string) {
	assert.NoError(w, w.client.Tracker().Delete(locate(resource)))
}

// holds lets a minute pass, and then checks which objects have the finalizer.
func (w *tenant) holds(want ...string) {
	w.Helper()
	time.Sleep(time.Minute)
	var held []string
	for _, resource := range []string{"rolebindings", "roles"} {
		obj := w.get(resource, "app")
		if obj == nil {
			continue
		}
		switch finalizers := strings.Join(obj.GetFinalizers(), " "); finalizers {
		case "other.io/keep " + finalizer:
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
