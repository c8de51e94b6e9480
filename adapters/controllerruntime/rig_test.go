package controllerruntime_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

// A rig is Tenants on a fakeServer, with a manager or with only a cache. The test plays their source,
// through sink.
type rig struct {
	t       *testing.T
	server  *fakeServer
	tenants *controllerruntime.Tenants
	cache   cache.Cache
	mgr     manager.Manager // nil if there is only a cache

	sink  lifecycle.Sink[string] // set by start
	sinks chan lifecycle.Sink[string]

	mu     sync.Mutex
	logged []string
}

// rigOptions configure a rig. The zero value works.
type rigOptions struct {
	// tenants get the rig as their source, and a logger that discards unless they have one.
	tenants controllerruntime.Options
	cache   cache.Options
	// wrapSource may put another source around the rig's.
	wrapSource func(lifecycle.Source[string]) (lifecycle.Source[string], error)
	// editConfig may change the config for the server.
	editConfig func(*rest.Config)
	// baseContext may make the context under which the manager runs its runnables.
	baseContext func(*testing.T) context.Context
}

// withCache runs test in a synctest bubble, on a rig that has only a cache.
func withCache(t *testing.T, opts rigOptions, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r, config := newRig(t, opts)
		if opts.cache.Mapper == nil {
			opts.cache.Mapper = fakeMapper()
		}
		var err error
		r.cache, err = r.tenants.NewCache(config, opts.cache)
		must(t, err)
		test(t, r)
	})
}

// withManager runs test in a synctest bubble, on a rig that has a manager from NewManager.
func withManager(t *testing.T, opts rigOptions, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r, config := newRig(t, opts)
		managerOpts := managerOptions()
		managerOpts.Cache = opts.cache
		if opts.baseContext != nil {
			base := opts.baseContext(t)
			managerOpts.BaseContext = func() context.Context { return base }
		}
		var err error
		r.mgr, err = r.tenants.NewManager(config, managerOpts)
		must(t, err)
		r.cache = r.mgr.GetCache()
		test(t, r)
	})
}

func newRig(t *testing.T, opts rigOptions) (*rig, *rest.Config) {
	r := &rig{t: t, server: newFakeServer(), sinks: make(chan lifecycle.Sink[string], 1)}
	if opts.tenants.Lifecycle.Logger == nil {
		opts.tenants.Lifecycle.Logger = slog.New(slog.DiscardHandler)
	}
	opts.tenants.Source = r
	var err error
	if opts.wrapSource != nil {
		opts.tenants.Source, err = opts.wrapSource(r)
		must(t, err)
	}
	r.tenants, err = controllerruntime.New(opts.tenants)
	must(t, err)
	config := r.server.config()
	if opts.editConfig != nil {
		opts.editConfig(config)
	}
	return r, config
}

// Run implements lifecycle.Source.
func (r *rig) Run(ctx context.Context, sink lifecycle.Sink[string]) error {
	r.sinks <- sink
	<-ctx.Done()
	return nil
}

// start runs the manager or the cache until the test ends. namespaces are the tenants at boot.
func (r *rig) start(namespaces ...string) {
	var runnable manager.Runnable = r.cache
	if r.mgr != nil {
		runnable = r.mgr
	}
	done := make(chan error)
	go func() { done <- runnable.Start(r.t.Context()) }()
	r.t.Cleanup(func() { must(r.t, <-done) })
	r.sink = <-r.sinks
	for _, namespace := range namespaces {
		r.addTenant(namespace)
	}
	r.sink.Synced()
	synctest.Wait()
	if r.mgr != nil {
		r.settle()
	}
}

// startWithInformer is start for a cache that requires ConfigMaps from the beginning.
func (r *rig) startWithInformer(namespaces ...string) cache.Informer {
	r.t.Helper()
	informer, err := r.cache.GetInformer(r.t.Context(), &corev1.ConfigMap{})
	must(r.t, err)
	r.start(namespaces...)
	return informer
}

// settle lets a second pass, because a controller polls its sources until they have synced.
func (r *rig) settle() {
	time.Sleep(time.Second)
	synctest.Wait()
}

func (r *rig) addTenant(namespace string) { r.sink.Add(namespace, "") }

// deselect returns a channel that closes once the tenant has stopped.
func (r *rig) deselect(namespace string) <-chan struct{} {
	return r.sink.Remove(namespace, lifecycle.Deselected)
}

// create makes a ConfigMap, and waits until the cache has dealt with that.
func (r *rig) create(namespace, name string, finalizers ...string) {
	r.server.putConfigMap(namespace, name, finalizers...)
	synctest.Wait()
}

// delete deletes a ConfigMap, and waits until the cache has dealt with that.
func (r *rig) delete(namespace, name string) {
	notify := r.server.deleteConfigMap(namespace, name)
	notify()
	synctest.Wait()
}

// awaitPhase lets time pass until the namespace is in phase.
func (r *rig) awaitPhase(namespace string, phase lifecycle.Phase) lifecycle.Status[string] {
	r.t.Helper()
	synctest.Wait()
	return lifecycletest.WaitForPhase(r.t, r.tenants.Lifecycle(), namespace, phase)
}

// wantPhase checks that the namespace is in phase without any time passing.
func (r *rig) wantPhase(namespace string, phase lifecycle.Phase) {
	r.t.Helper()
	synctest.Wait()
	if status, _ := r.tenants.Lifecycle().Status(namespace); status.Phase != phase {
		r.t.Errorf("%s is %v (%v), want %v", namespace, status.Phase, status.Err, phase)
	}
}

// list returns the sorted names of the ConfigMaps that a List gives, with spaces between them.
func (r *rig) list(ctx context.Context, opts ...client.ListOption) (string, error) {
	var reader client.Reader = r.cache
	if r.mgr != nil {
		reader = r.mgr.GetClient()
	}
	var list corev1.ConfigMapList
	err := reader.List(ctx, &list, opts...)
	var names []string
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	slices.Sort(names)
	return strings.Join(names, " "), err
}

// wantList checks the names of the ConfigMaps that a List with opt gives.
func (r *rig) wantList(opt client.ListOption, want ...string) {
	r.t.Helper()
	names, err := r.list(r.t.Context(), opt)
	must(r.t, err)
	diff := cmp.Diff(want, strings.Fields(names), cmpopts.SortSlices(strings.Compare), cmpopts.EquateEmpty())
	if diff != "" {
		r.t.Errorf("objects (-want +got):\n%s", diff)
	}
}

// forConfigMaps begins a controller for ConfigMaps.
func (r *rig) forConfigMaps() *builder.Builder {
	return builder.ControllerManagedBy(r.mgr).For(&corev1.ConfigMap{})
}

// addController adds a controller for ConfigMaps.
func (r *rig) addController(reconciler reconcile.Func) {
	r.t.Helper()
	must(r.t, r.forConfigMaps().Complete(reconciler))
}

func doNothing(context.Context, reconcile.Request) (reconcile.Result, error) {
	return reconcile.Result{}, nil
}

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// addManualController adds a controller whose only requests are those that the test gives to enqueue.
func (r *rig) addManualController(reconciler reconcile.Func) (enqueue func(namespace, name string)) {
	r.t.Helper()
	queues := make(chan requestQueue, 1)
	raw := source.Func(func(_ context.Context, queue requestQueue) error {
		queues <- queue
		return nil
	})
	must(r.t, builder.ControllerManagedBy(r.mgr).Named("manual").WatchesRawSource(raw).Complete(reconciler))
	queue := sync.OnceValue(func() requestQueue { return <-queues })
	return func(namespace, name string) {
		queue().Add(reconcile.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}})
	}
}

// log keeps a line for takeLog and wantLogged.
func (r *rig) log(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.logged = append(r.logged, line)
}

// logRequest is a reconciler that logs its request.
func (r *rig) logRequest(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
	r.log(req.String())
	return reconcile.Result{}, nil
}

// takeLog settles, and returns the lines since the last call.
func (r *rig) takeLog() []string {
	r.settle()
	r.mu.Lock()
	defer r.mu.Unlock()
	lines := r.logged
	r.logged = nil
	return lines
}

// wantLogged checks the result of takeLog, whatever its order and its repeats.
func (r *rig) wantLogged(want ...string) {
	r.t.Helper()
	got := slices.Compact(slices.Sorted(slices.Values(r.takeLog())))
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), got); diff != "" {
		r.t.Errorf("log (-want +got):\n%s", diff)
	}
}

// A recordingHandler is an event handler that keeps its events as text, such as "add x".
type recordingHandler struct {
	t            *testing.T
	registration toolscache.ResourceEventHandlerRegistration

	mu     sync.Mutex
	events []string
}

// addHandler adds a handler for ConfigMaps, which calls each hook after it has recorded an event.
func (r *rig) addHandler(hooks ...func(event string)) *recordingHandler {
	r.t.Helper()
	h := &recordingHandler{t: r.t}
	record := func(verb string, obj any) {
		event := verb + " " + obj.(client.Object).GetName()
		h.mu.Lock()
		h.events = append(h.events, event)
		h.mu.Unlock()
		for _, hook := range hooks {
			hook(event)
		}
	}
	informer, err := r.cache.GetInformer(r.t.Context(), &corev1.ConfigMap{}, cache.BlockUntilSynced(false))
	must(r.t, err)
	h.registration, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { record("add", obj) },
		UpdateFunc: func(_, obj any) { record("update", obj) },
		DeleteFunc: func(obj any) { record("delete", obj) },
	})
	must(r.t, err)
	return h
}

// wantReceived checks the events since the last check, in order.
func (h *recordingHandler) wantReceived(want ...string) {
	h.t.Helper()
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	if diff := cmp.Diff(want, h.events); diff != "" {
		h.t.Errorf("events (-want +got):\n%s", diff)
	}
	h.events = nil
}

// request returns one for the object "settings" in namespace.
func request(namespace string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: "settings"}}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

// startWithoutInformer leaves "a" and "hung" Active with no kind watched, so that ConfigMaps come late
// in both.
func (r *rig) startWithoutInformer() {
	r.t.Helper()
	r.create("a", "x")
	r.startWithInformer("a")
	must(r.t, r.cache.RemoveInformer(r.t.Context(), &corev1.ConfigMap{}))
	synctest.Wait()
	r.addTenant("hung")
	r.wantPhase("hung", lifecycle.Active)
}

// tenantNames returns "tenant-0", "tenant-1" and so on.
func tenantNames(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint("tenant-", i)
	}
	return names
}
