package controllerruntime_test

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
)

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// An operator is a manager from NewManager on a liveServer. The test plays its source.
type operator struct {
	*testing.T
	*liveServer
	tenants *controllerruntime.Tenants
	mgr     manager.Manager
	sink    lifecycle.Sink[string]
	sinks   chan lifecycle.Sink[string]

	notesMu sync.Mutex
	notes   []string
}

func withOperator(t *testing.T, test func(*testing.T, *operator), tweaks ...func(*controllerruntime.Options, *manager.Options)) {
	synctest.Test(t, func(t *testing.T) {
		o := &operator{T: t, liveServer: newLiveServer(), sinks: make(chan lifecycle.Sink[string], 1)}
		opts := controllerruntime.Options{Source: o, Lifecycle: lifecycle.Options{Logger: slog.New(slog.DiscardHandler)}}
		managerOpts := manager.Options{
			Metrics: metrics.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
			MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return liveMapper(), nil },
		}
		for _, tweak := range tweaks {
			tweak(&opts, &managerOpts)
		}
		var err error
		o.tenants, err = controllerruntime.New(opts)
		must(t, err)
		o.mgr, err = o.tenants.NewManager(o.config(), managerOpts)
		must(t, err)
		test(t, o)
	})
}

func (o *operator) Run(ctx context.Context, sink lifecycle.Sink[string]) error {
	o.sinks <- sink
	<-ctx.Done()
	return nil
}

// start runs the manager until the test ends, with the tenants that were there at boot.
func (o *operator) start(tenants ...string) {
	done := make(chan error)
	go func() { done <- o.mgr.Start(o.Context()) }()
	o.Cleanup(func() { must(o.T, <-done) })
	o.sink = <-o.sinks
	for _, namespace := range tenants {
		o.sink.Add(namespace, "")
	}
	o.sink.Synced()
	o.settle()
}

// settle lets a second pass, because a controller polls its sources until they have synced.
func (o *operator) settle() {
	time.Sleep(time.Second)
	synctest.Wait()
}

func (o *operator) forConfigMaps() *builder.Builder {
	return builder.ControllerManagedBy(o.mgr).For(&corev1.ConfigMap{})
}

// enqueuer adds a controller whose only requests are those that the test gives to the result.
func (o *operator) enqueuer(r reconcile.Func) (enqueue func(namespace, name string)) {
	queue := make(chan requestQueue, 1)
	raw := source.Func(func(_ context.Context, q requestQueue) error {
		queue <- q
		return nil
	})
	must(o.T, builder.ControllerManagedBy(o.mgr).Named("raw").WatchesRawSource(raw).Complete(r))
	started := sync.OnceValue(func() requestQueue { return <-queue })
	return func(namespace, name string) {
		started().Add(reconcile.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}})
	}
}

// record is a reconciler that notes its request.
func (o *operator) record(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
	o.note(req.String())
	return reconcile.Result{}, nil
}

func (o *operator) note(line string) {
	o.notesMu.Lock()
	defer o.notesMu.Unlock()
	o.notes = append(o.notes, line)
}

// news settles, and returns the notes since the last call.
func (o *operator) news() []string {
	o.settle()
	o.notesMu.Lock()
	defer o.notesMu.Unlock()
	news := o.notes
	o.notes = nil
	return news
}

// noted checks the news, without their order and their repeats.
func (o *operator) noted(want ...string) {
	o.Helper()
	got := slices.Compact(slices.Sorted(slices.Values(o.news())))
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), got); diff != "" {
		o.Errorf("notes (-want +got):\n%s", diff)
	}
}

// listAll returns the names of the ConfigMaps of all namespaces.
func (o *operator) listAll(ctx context.Context, opts ...client.ListOption) (string, error) {
	var list corev1.ConfigMapList
	err := o.mgr.GetClient().List(ctx, &list, opts...)
	var names []string
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	slices.Sort(names)
	return strings.Join(names, " "), err
}
