package rights_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/tenure/tenure/adapters/rights"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	finalizer = "example.com/rights"
	// otherFinalizer is another program's. It keeps an object on the server after the Holder has released it.
	otherFinalizer = "other.io/keep"
)

var (
	errForbidden = apierrors.NewForbidden(rbacv1.Resource("rolebindings"), "", errors.New("no rights"))
	errBusy      = errors.New("the server is busy")
)

// A fixture has the namespace "blue", with a binding and a Role that are both named "app". These tests
// show the order of the Holder's steps. What a real server makes of finalizers and rights is tested in e2e.
type fixture struct {
	*testing.T
	server *memserver.Server
	conn   *memserver.Conn // the Holders'
	// lc and shutDown belong to the latest process.
	lc       *lifecycle.Lifecycle[string]
	shutDown func()

	stamps atomic.Bool // whether a webhook adds to each edit of the binding

	mu       sync.Mutex
	finished func(context.Context) error
	failures map[memserver.Request]error
	released []string
	edits    int
}

// withTenant calls test before any process runs.
func withTenant(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, server: memserver.New("uid"), failures: map[memserver.Request]error{}}
		f.conn = f.server.Connect()
		f.conn.Intercept(f.failure)
		f.finishWith(func(context.Context) error { return errors.New("things are left") })
		f.server.Put(newNamespace("first"))
		f.server.Put(&rbacv1.Role{ObjectMeta: newBinding().ObjectMeta})
		f.server.Put(newBinding())
		test(f)
	})
}

// inTenant calls test once a process holds both objects.
func inTenant(t *testing.T, test func(*fixture)) {
	withTenant(t, func(f *fixture) {
		f.serve()
		test(f)
	})
}

func newNamespace(uid types.UID) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "blue", UID: uid}}
}

func newBinding() *rbacv1.RoleBinding {
	return &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: "blue", Name: "app", Finalizers: []string{otherFinalizer}},
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: "app"},
		Subjects:   []rbacv1.Subject{{Name: "app"}},
	}
}

// serve starts a process, and checks that it comes to hold both objects.
func (f *fixture) serve() {
	f.Helper()
	f.run(lifecycle.Options{}, nil)
	assert.NoError(f, f.lc.Add(f.Context(), "blue"))
	f.expectHeld("rolebindings", "roles")
}

// run starts a process with a new Holder.
func (f *fixture) run(opts lifecycle.Options, source lifecycle.Source[string]) {
	finished := func(ctx context.Context, _ string) error {
		f.mu.Lock()
		current := f.finished
		f.mu.Unlock()
		return current(ctx)
	}
	client := f.conn.Dynamic(f.admit)
	holder, err := rights.New(client, rights.Options{Binding: "app", Finalizer: finalizer, Finished: finished})
	assert.NoError(f, err)
	f.lc = lifecycle.New[string](opts)
	assert.NoError(f, f.lc.Register("rights", holder))
	assert.NoError(f, f.lc.Register("program", lifecycle.Funcs[string]{}, "rights"))
	f.shutDown = start(f.T, f.lc, source)
}

// withHolder returns a Lifecycle whose only subscriber is a Holder.
func withHolder(t *testing.T, client dynamic.Interface, opts lifecycle.Options) *lifecycle.Lifecycle[string] {
	holder, err := rights.New(client, rights.Options{Binding: "app", Finalizer: finalizer, Finished: alwaysFinished})
	assert.NoError(t, err)
	lc := lifecycle.New[string](opts)
	assert.NoError(t, lc.Register("rights", holder))
	return lc
}

func alwaysFinished(context.Context, string) error { return nil }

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

// finishWith sets what Options.Finished does from now on.
func (f *fixture) finishWith(finished func(context.Context) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.finished = finished
}

// fail answers a request with err from now on, or serves it again if that is nil.
func (f *fixture) fail(request memserver.Request, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failures[request] = err
}

func (f *fixture) failPatches(resource string, err error) {
	f.fail(memserver.Request{Verb: "patch", Resource: resource, Namespace: "blue", Name: "app"}, err)
}

func (f *fixture) failure(_ context.Context, request memserver.Request) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.failures[request]
}

// admit is the server's mutating webhook. It also notes each release.
func (f *fixture) admit(resource string, obj memserver.Object) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Contains(obj.GetFinalizers(), finalizer) {
		f.released = append(f.released, resource)
	}
	if resource == "rolebindings" && f.stamps.Load() {
		f.edits++
		obj.SetAnnotations(map[string]string{"edits": strconv.Itoa(f.edits)})
	}
}

// releases returns the resources that have lost the finalizer, in order.
func (f *fixture) releases() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.released)
}

// get returns a copy of the tenant's one object of a resource, or nil if that is gone.
func (f *fixture) get(resource string) memserver.Object {
	switch resource {
	case "namespaces":
		return findNamed[*corev1.Namespace](f.server, "blue")
	case "roles":
		return findNamed[*rbacv1.Role](f.server, "app")
	default:
		return findNamed[*rbacv1.RoleBinding](f.server, "app")
	}
}

func findNamed[T memserver.Object](server *memserver.Server, name string) memserver.Object {
	for _, obj := range memserver.All[T](server) {
		if obj.GetName() == name {
			return obj
		}
	}
	return nil
}

// delete gives objects a deletion timestamp.
func (f *fixture) delete(resources ...string) {
	for _, resource := range resources {
		obj := f.get(resource)
		obj.SetDeletionTimestamp(&metav1.Time{Time: time.Now()})
		f.server.Put(obj)
	}
}

// remove deletes an object whatever its finalizers.
func (f *fixture) remove(resource string) { f.server.Remove(f.get(resource)) }

// expectHeld lets a minute pass, and then checks which objects have the finalizer. All must still have
// the other program's.
func (f *fixture) expectHeld(want ...string) {
	f.Helper()
	time.Sleep(time.Minute)
	var held []string
	for _, resource := range []string{"rolebindings", "roles"} {
		obj := f.get(resource)
		if obj == nil {
			continue
		}
		finalizers := []string{otherFinalizer}
		if slices.Contains(obj.GetFinalizers(), finalizer) {
			held = append(held, resource)
			finalizers = append(finalizers, finalizer)
		}
		assert.Equal(f, finalizers, obj.GetFinalizers(), "the finalizers of", resource)
	}
	assert.Equal(f, want, held, "held")
}
