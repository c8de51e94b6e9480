package e2e

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// A writesFixture has a client that reads its own writes, and watches that can be late.
type writesFixture struct {
	*managerFixture
	client.Client
	lateBy atomic.Int64 // a Duration
	// stuck keeps the events from arriving at all, in the watches whose URL has this text.
	stuck atomic.Pointer[string]
}

// A lateBody is the body of a watch that obeys its fixture's lateBy and stuck.
type lateBody struct {
	io.ReadCloser
	req *http.Request
	w   *writesFixture
}

// Read is late once for each event, because the cache waits for one with a buffer of one byte.
func (b lateBody) Read(buf []byte) (int, error) {
	n, err := b.ReadCloser.Read(buf)
	if len(buf) == 1 {
		time.Sleep(time.Duration(b.w.lateBy.Load()))
	}
	for b.isStuck() && b.req.Context().Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	return n, err
}

func (b lateBody) isStuck() bool {
	stuck := b.w.stuck.Load()
	return stuck != nil && strings.Contains(b.req.URL.String(), *stuck)
}

func readsItsWrites(_ *controllerruntime.Options, opts *ctrl.Options) {
	opts.Client.Cache = &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}
}

func newWritesFixture(t *testing.T, tweaks ...tweak) *writesFixture {
	w := &writesFixture{}
	newManager := func(tenants *controllerruntime.Tenants, config *rest.Config, opts ctrl.Options) (ctrl.Manager, error) {
		config.QPS = -1
		intercept(config, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil && req.URL.Query().Has("watch") && !strings.HasSuffix(req.URL.Path, "/namespaces") {
				resp.Body = lateBody{resp.Body, req, w}
			}
			return resp, err
		})
		return tenants.NewManager(config, opts)
	}
	w.managerFixture = newFixtureWith(t, newManager, append(tweaks, readsItsWrites)...)
	w.Client = w.mgr.GetClient()
	grantRule(t, w.account, "", rbacv1.PolicyRule{
		Verbs:     []string{"get", "list", "watch", "create", "update", "patch", "delete"},
		APIGroups: []string{""},
		Resources: []string{"configmaps", "pods", "pods/status", "pods/binding"},
	})
	return w
}

// serve starts the manager with two tenants, whose ConfigMaps are cached.
func (w *writesFixture) serve() (a, b string) {
	a, b = w.served("first"), w.served("first")
	w.listen()
	w.start()
	w.await(a, lifecycle.Active)
	w.await(b, lifecycle.Active)
	return a, b
}

func configMapIn(namespace, name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"ours": "yes"}},
	}
}

// sees checks that a Get returns the version that was written.
func (w *writesFixture) sees(written client.Object) {
	w.Helper()
	got := written.DeepCopyObject().(client.Object)
	must(w.T, w.Get(w.reads, client.ObjectKeyFromObject(written), got))
	must(w.T, differ("version of "+written.GetName(), written.GetResourceVersion(), got.GetResourceVersion()))
}

// lacks checks that a Get does not find the object.
func (w *writesFixture) lacks(written client.Object) {
	w.Helper()
	err := w.Get(w.reads, client.ObjectKeyFromObject(written), written.DeepCopyObject().(client.Object))
	if !apierrors.IsNotFound(err) {
		w.Fatalf("a Get of %s returned %v, want a NotFound", written.GetName(), err)
	}
}

func TestReadsSeeEverySortOfWriteBehindALateWatch(t *testing.T) {
	t.Parallel()
	eachWay(t, func(t *testing.T, own controllerruntime.Options) {
		w := newWritesFixture(t, func(opts *controllerruntime.Options, _ *ctrl.Options) {
			opts.Compact = own.Compact
			opts.ClusterWide = own.ClusterWide
		})
		a, _ := w.serve()
		must(t, w.lists(&corev1.PodList{}, nil, client.InNamespace(a)))
		ctx, obj := w.reads, configMapIn(a, "x")
		// A cluster-wide watch is not made late, because it has the events of all other tests too.
		if !own.ClusterWide {
			w.lateBy.Store(int64(500 * time.Millisecond))
		}
		must(t, w.Create(ctx, obj))
		w.sees(obj)
		if !own.ClusterWide {
			w.lateBy.Store(int64(100 * time.Millisecond))
		}

		obj.Finalizers = []string{"example.com/thing"}
		must(t, w.Update(ctx, obj))
		w.sees(obj)
		// This Update changes nothing, and so has no event.
		must(t, w.Update(ctx, obj))
		w.sees(obj)
		must(t, w.Apply(ctx, applycorev1.ConfigMap("applied", a), client.FieldOwner("test")))
		must(t, w.lists(&corev1.ConfigMapList{}, []string{"applied", "first", "first", "x"}))

		must(t, w.Delete(ctx, obj))
		must(t, w.Get(ctx, client.ObjectKeyFromObject(obj), obj))
		must(t, differ("is being deleted", true, obj.DeletionTimestamp != nil))
		must(t, w.Patch(ctx, obj, client.RawPatch("application/merge-patch+json",
			[]byte(`{"metadata":{"finalizers":null}}`))))
		w.lacks(obj)

		must(t, w.Create(ctx, configMapIn(a, "brief")))
		must(t, w.Delete(ctx, configMapIn(a, "brief")))
		w.put(a, "theirs", nil)
		must(t, w.Delete(ctx, configMapIn(a, "theirs")))
		// Neither object may appear while its events come in.
		for range 30 {
			must(t, w.lists(&corev1.ConfigMapList{}, []string{"applied", "first"}, client.InNamespace(a)))
			time.Sleep(20 * time.Millisecond)
		}

		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: a, Name: "p"},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "i"}}},
		}
		must(t, w.Create(ctx, pod))
		pod.Status.Message = "written"
		must(t, w.Status().Update(ctx, pod))
		w.sees(pod)
		must(t, w.SubResource("binding").Create(ctx, pod, &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: "p"},
			Target:     corev1.ObjectReference{Name: "n"},
		}))
		must(t, w.Get(ctx, client.ObjectKeyFromObject(pod), pod))
		must(t, differ("node", "n", pod.Spec.NodeName))
		for _, grace := range []int64{30, 10} {
			must(t, w.Delete(ctx, pod, client.GracePeriodSeconds(grace)))
			must(t, w.Get(ctx, client.ObjectKeyFromObject(pod), pod))
			must(t, differ("grace period", &grace, pod.DeletionGracePeriodSeconds))
		}
		must(t, w.Delete(ctx, pod, client.GracePeriodSeconds(0)))
		w.lacks(pod)

		must(t, w.Create(ctx, configMapIn(a, "x")))
		// obj is still the first object that had this name.
		must(t, w.Delete(ctx, obj))
		w.lacks(obj)
	})
}

func TestWritesThatTheCacheWillNeverSeeHoldUpNoRead(t *testing.T) {
	t.Parallel()
	w := newWritesFixture(t, func(_ *controllerruntime.Options, opts *ctrl.Options) {
		opts.Cache.DefaultFieldSelector = fields.OneTermNotEqualSelector("metadata.name", "hidden")
		opts.Cache.DefaultLabelSelector = labels.NewSelector().Add(mustRequire(t, "ours!=no"))
	})
	a, former := w.serve()
	own := w.tenant()
	w.stuck.Store(new("configmaps"))
	must(t, w.Create(w.reads, configMapIn(former, "unseen")))
	w.unlabel(former)
	w.await(former, lifecycle.Stopped)

	theirs := configMapIn(a, "theirs")
	theirs.Labels["ours"] = "no"
	must(t, errors.Join(
		w.Delete(w.reads, configMapIn(former, "first")),
		w.Create(w.reads, configMapIn(own, "state")),
		w.Create(w.reads, theirs),
		w.Delete(w.reads, theirs),
		w.Create(w.reads, configMapIn(a, "hidden")),
		w.Delete(w.reads, configMapIn(a, "first"), client.DryRunAll),
		w.Create(w.reads, configMapIn(a, "exempt"), client.DisableReadYourWritesConsistency),
	))
	// The watches are stuck, so a List that waited would fail.
	must(t, w.lists(&corev1.ConfigMapList{}, []string{"first"}))

	w.stuck.Store(nil)
	w.lateBy.Store(int64(200 * time.Millisecond))
	leaving := configMapIn(a, "first")
	leaving.Labels["ours"] = "no"
	must(t, w.Update(w.reads, leaving))
	w.lacks(leaving)
}

func TestWritesUnderASelectorOnOtherFieldsAreSettledByTheServer(t *testing.T) {
	t.Parallel()
	w := newWritesFixture(t, func(_ *controllerruntime.Options, opts *ctrl.Options) {
		opts.Cache.ByObject = map[client.Object]cache.ByObject{
			&corev1.Pod{}: {Field: fields.OneTermEqualSelector("spec.nodeName", "ours")},
		}
	})
	a, _ := w.serve()
	podOn := func(node string) *corev1.Pod {
		spec := corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "c", Image: "i"}}}
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: a, Name: node}, Spec: spec}
	}
	must(t, w.lists(&corev1.PodList{}, nil))
	w.lateBy.Store(int64(300 * time.Millisecond))
	must(t, errors.Join(w.Create(w.reads, podOn("ours")), w.Create(w.reads, podOn("theirs"))))
	must(t, w.lists(&corev1.PodList{}, []string{"ours"}))
}

func TestAStoppingTenantStillReadsItsWrites(t *testing.T) {
	t.Parallel()
	w := newWritesFixture(t)
	read := make(chan error, 2)
	start := func(_ context.Context, scope *lifecycle.Scope[string]) error {
		scope.Defer(func(ctx context.Context) error {
			if obj := configMapIn(scope.Key(), "last"); lifecycle.CauseOf(ctx) == lifecycle.CauseRemoved {
				read <- errors.Join(w.Create(ctx, obj), w.Get(ctx, client.ObjectKeyFromObject(obj), obj))
			}
			return nil
		})
		return nil
	}
	must(t, w.lc.Register("cleaner", lifecycle.StartFunc[string](start), controllerruntime.CacheSubscriber))
	a, _ := w.serve()
	w.lateBy.Store(int64(300 * time.Millisecond))
	w.unlabel(a)
	w.await(a, lifecycle.Stopped)
	must(t, <-read)
}

func TestASecondCacheHoldsUpNoReadOfTheFirst(t *testing.T) {
	t.Parallel()
	w := newWritesFixture(t)
	second, err := w.tenants.NewCache(w.mgr.GetConfig(), cache.Options{
		DefaultLabelSelector: labels.Set{"ours": "yes"}.AsSelector(),
	})
	must(t, errors.Join(err, w.mgr.Add(second)))
	a, _ := w.serve()
	eventually(t, func() error { return second.List(w.reads, &corev1.ConfigMapList{}) })
	w.stuck.Store(new("ours"))
	obj := configMapIn(a, "x")
	must(t, w.Create(w.reads, obj))
	w.sees(obj)
}

func mustRequire(t *testing.T, selector string) labels.Requirement {
	required, err := labels.ParseToRequirements(selector)
	must(t, err)
	return required[0]
}

func TestAStuckWatchFailsOnlyTheReadsThatNeedItsWrite(t *testing.T) {
	t.Parallel()
	w := newWritesFixture(t)
	a, b := w.serve()
	w.stuck.Store(new(a + "/"))
	obj := configMapIn(a, "x")
	must(t, w.Create(w.reads, obj))
	must(t, w.lists(&corev1.ConfigMapList{}, []string{"first"}, client.InNamespace(b)))
	must(t, w.Get(w.reads, client.ObjectKey{Namespace: a, Name: "first"}, &corev1.ConfigMap{}))
	must(t, w.lists(&corev1.ConfigMapList{}, []string{"first"}, client.InNamespace(a),
		client.DisableReadYourWritesConsistency))

	w.refused(informerset.ErrNotSynced, w.Get(w.reads, client.ObjectKeyFromObject(obj), &corev1.ConfigMap{}))
	err := w.List(w.reads, &corev1.ConfigMapList{})
	w.refused(informerset.ErrNotSynced, err)
	must(t, differ("the error names the tenant", false, strings.Contains(err.Error(), a)))
	w.lateBy.Store(int64(200 * time.Millisecond))
	must(t, errors.Join(w.Create(w.reads, configMapIn(a, "later")), w.Create(w.reads, configMapIn(b, "y"))))
	var skipped controllerruntime.Skipped
	must(t, w.lists(&corev1.ConfigMapList{}, []string{"first", "first", "y"}, &skipped))
	must(t, differ("skipped", []string{a}, skipped.Namespaces))
	eventually(t, func() error {
		trouble := w.lc.Health().SourceErr
		return differ("status names the tenant", true, trouble != nil && strings.Contains(trouble.Error(), a))
	})
	status, _ := w.lc.Status(a)
	must(t, differ("the tenant is marked as a holdup", true, status.Holdup != nil))
	must(t, w.lc.Health().RootErr)

	w.stuck.Store(nil)
	eventually(t, func() error { return w.lists(&corev1.ConfigMapList{}, []string{"first", "first", "later", "x", "y"}) })
	eventually(t, func() error { return w.lc.Health().SourceErr })
}

func TestControllerRuntimesOwnBarrierIsRefusedInsteadOfHanging(t *testing.T) {
	t.Parallel()
	m := newFixtureWith(t, newPlainManager, readsItsWrites)
	m.served("first")
	m.start()
	if err := m.lists(&corev1.ConfigMapList{}, nil); err == nil || !strings.Contains(err.Error(), "NewClient") {
		t.Errorf("got %v, want an error that says what to do", err)
	}

	newManager := func(tenants *controllerruntime.Tenants, config *rest.Config, opts ctrl.Options) (ctrl.Manager, error) {
		opts.NewClient = tenants.NewClient
		return newPlainManager(tenants, config, opts)
	}
	m = newFixtureWith(t, newManager, readsItsWrites)
	m.served("first")
	m.start()
	must(t, m.lists(&corev1.ConfigMapList{}, []string{"first"}))
}
