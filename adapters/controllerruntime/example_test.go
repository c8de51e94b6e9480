package controllerruntime_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

// managed returns the labels of the examples' tenants.
func managed() map[string]string { return map[string]string{"example.com/managed": "true"} }

// runInBackground starts a manager or a cache. stop blocks until that has stopped.
func runInBackground(r manager.Runnable) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- r.Start(ctx) }()
	return func() {
		cancel()
		if err := <-done; err != nil {
			log.Fatal(err)
		}
	}
}

// An operator calls NewManager in place of ctrl.NewManager, and adds its controllers as usual. They
// then reconcile only the namespaces that have the label, from when each gets it.
//
// The examples run on an in-memory server. An operator passes ctrl.GetConfigOrDie() and its own
// ctrl.Options, and ends with mgr.Start(ctrl.SetupSignalHandler()).
func ExampleNew() {
	server := newFakeServer()
	server.putNamespace("blue", managed())
	server.putNamespace("green", nil)
	server.putConfigMap("blue", "settings")
	server.putConfigMap("green", "settings")

	tenants, err := controllerruntime.New(controllerruntime.Options{Selector: "example.com/managed=true"})
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := tenants.NewManager(server.config(), managerOptions())
	if err != nil {
		log.Fatal(err)
	}
	reconciled := make(chan reconcile.Request, 10)
	reconciler := reconcile.Func(func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
		reconciled <- req
		return reconcile.Result{}, nil
	})
	if err := builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(reconciler); err != nil {
		log.Fatal(err)
	}
	stop := runInBackground(mgr)
	defer stop()

	fmt.Println("reconciled", <-reconciled)
	key := client.ObjectKey{Namespace: "green", Name: "settings"}
	err = mgr.GetClient().Get(context.Background(), key, &corev1.ConfigMap{})
	fmt.Println("green is not watched:", errors.Is(err, informerset.ErrNotWatched))

	server.putNamespace("green", managed())
	fmt.Println("reconciled", <-reconciled)
	// Output:
	// reconciled blue/settings
	// green is not watched: true
	// reconciled green/settings
}

// When a namespace loses its label, the operator's finalizers are removed from its objects, so that
// those can still be deleted later. Other finalizers stay.
func ExampleOptions_finalizers() {
	server := newFakeServer()
	server.putNamespace("blue", managed())
	server.putConfigMap("blue", "settings", "example.com/thing", "other.example.com/backup")

	departed := make(chan string, 10)
	tenants, err := controllerruntime.New(controllerruntime.Options{
		Selector:   "example.com/managed=true",
		Finalizers: []string{"example.com/thing"},
		// The default of 10 seconds leaves time to put back a label that was removed by mistake.
		GracePeriod: time.Millisecond,
		Departed: func(_ context.Context, d offboard.Departure[string]) error {
			departed <- d.Key
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := tenants.NewManager(server.config(), managerOptions())
	if err != nil {
		log.Fatal(err)
	}
	reconciled := make(chan reconcile.Request, 10)
	reconciler := reconcile.Func(func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
		// A real reconciler adds its finalizer here, and removes it once the object is being deleted.
		reconciled <- req
		return reconcile.Result{}, nil
	})
	if err := builder.ControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(reconciler); err != nil {
		log.Fatal(err)
	}
	stop := runInBackground(mgr)
	defer stop()
	fmt.Println("reconciled", <-reconciled)

	server.putNamespace("blue", nil)
	fmt.Println("departed", <-departed)
	fmt.Println("finalizers left:", server.finalizersOf("blue", "settings"))
	// Output:
	// reconciled blue/settings
	// departed blue
	// finalizers left: [other.example.com/backup]
}

// This controller builds one result from all tenants. No object's event asks for that, so Changes does
// whenever a tenant joins or leaves, and once at a start without tenants.
func ExampleChanges() {
	server := newFakeServer()
	server.putNamespace("blue", nil)
	server.putConfigMap("blue", "route")

	tenants, err := controllerruntime.New(controllerruntime.Options{Selector: "example.com/managed=true"})
	if err != nil {
		log.Fatal(err)
	}
	mgr, err := tenants.NewManager(server.config(), managerOptions())
	if err != nil {
		log.Fatal(err)
	}
	changes := controllerruntime.Changes(tenants, func(string) []reconcile.Request {
		// The request has no namespace, because that of a tenant which has left would be dropped.
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: "gateway"}}}
	})
	published := make(chan int, 10)
	last := -1
	gateway := reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		var routes corev1.ConfigMapList
		if err := mgr.GetClient().List(ctx, &routes); err != nil {
			return reconcile.Result{}, err
		}
		// The source may fire more than once for a change.
		if len(routes.Items) != last {
			last = len(routes.Items)
			published <- last
		}
		return reconcile.Result{}, nil
	})
	err = builder.ControllerManagedBy(mgr).Named("gateway").WatchesRawSource(changes).Complete(gateway)
	if err != nil {
		log.Fatal(err)
	}
	stop := runInBackground(mgr)
	defer stop()

	fmt.Println("routes at the start:", <-published)
	server.putNamespace("blue", managed())
	fmt.Println("after blue has joined:", <-published)
	server.putNamespace("blue", nil)
	fmt.Println("after blue has left:", <-published)
	// Output:
	// routes at the start: 0
	// after blue has joined: 1
	// after blue has left: 0
}

// A plain List over all namespaces fails while a tenant that may have been served cannot be read. With
// Skipped it returns the objects of the others, and names that tenant.
func ExampleSkipped() {
	server := newFakeServer()
	server.putConfigMap("blue", "settings")
	server.fail("green", http.StatusForbidden)

	tenants, err := controllerruntime.New(controllerruntime.Options{Source: resolver.Static("blue", "green")})
	if err != nil {
		log.Fatal(err)
	}
	// A manager would make and start this cache, and its client would read from it.
	c, err := tenants.NewCache(server.config(), cache.Options{Mapper: fakeMapper()})
	if err != nil {
		log.Fatal(err)
	}
	stop := runInBackground(c)
	defer stop()
	ctx := context.Background()
	c.WaitForCacheSync(ctx)

	var list corev1.ConfigMapList
	err = c.List(ctx, &list)
	fmt.Println("a plain List fails:", errors.Is(err, informerset.ErrNotSynced))

	var skipped controllerruntime.Skipped
	if err := c.List(ctx, &list, &skipped); err != nil {
		log.Fatal(err)
	}
	for _, item := range list.Items {
		fmt.Println("found", client.ObjectKeyFromObject(&item))
	}
	fmt.Println("skipped", skipped.Namespaces)
	// Output:
	// a plain List fails: true
	// found blue/settings
	// skipped [green]
}

// NewCache makes a cache of the tenants without a manager, or a second one for mgr.Add.
func ExampleTenants_NewCache() {
	server := newFakeServer()
	server.putConfigMap("blue", "settings")

	tenants, err := controllerruntime.New(controllerruntime.Options{Source: resolver.Static("blue")})
	if err != nil {
		log.Fatal(err)
	}
	c, err := tenants.NewCache(server.config(), cache.Options{Mapper: fakeMapper()})
	if err != nil {
		log.Fatal(err)
	}
	stop := runInBackground(c)
	defer stop()
	ctx := context.Background()
	c.WaitForCacheSync(ctx)

	var settings corev1.ConfigMap
	err = c.Get(ctx, client.ObjectKey{Namespace: "blue", Name: "settings"}, &settings)
	fmt.Println("blue:", settings.Name, err)
	err = c.Get(ctx, client.ObjectKey{Namespace: "green", Name: "settings"}, &settings)
	fmt.Println("green is not watched:", errors.Is(err, informerset.ErrNotWatched))
	// Output:
	// blue: settings <nil>
	// green is not watched: true
}
