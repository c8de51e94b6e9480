package fission_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/listers"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// A poolManager keeps a fork's own logic: listers, handlers and a goroutine for
// each pool. Only its namespaces come from tenure.
type poolManager struct {
	*fission.Driver // AddNamespace, RemoveNamespace and Close, or register it on a Lifecycle
	set             *informerset.Set[string]
	environments    *informerset.View[string, *forkEnvironment]
}

func newPoolManager(client forkClientset) (m *poolManager, err error) {
	m = &poolManager{set: informerset.New(informerset.Options[string]{})}
	m.Driver = fission.NewDriver("pools", m, lifecycle.Options{}, m.set)
	m.environments, err = informerset.Watch(m.set, "environments.fission.io",
		informerset.Reflector(client.Environments, informerset.FeedOptions[*forkEnvironment]{}))
	return m, err
}

// envLister takes the place of the map envLister[namespace]. A fork returns
// NewEnvironmentLister(indexer).
func (m *poolManager) envLister(namespace string) (listers.ResourceIndexer[*forkEnvironment], error) {
	indexer, err := m.environments.Indexer(namespace)
	return listers.NewNamespaced(listers.New[*forkEnvironment](indexer, schema.GroupResource{Resource: "environments"}), namespace), err
}

func (m *poolManager) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	if err := m.set.Start(ctx, scope); err != nil {
		return err
	}
	stopPool := map[string]context.CancelFunc{} // one key's handlers never overlap, so it needs no lock
	handlers := cache.ResourceEventHandlerFuncs{
		AddFunc: func(obj any) {
			env := obj.(*forkEnvironment)
			ctx, cancel := context.WithCancel(scope.Context()) //nolint:gosec // DeleteFunc or the stop cancels it
			stopPool[env.Name] = cancel
			fmt.Println("create the pool of", env.Name)
			scope.Go(func(context.Context) error { return runPool(ctx, env) })
		},
		DeleteFunc: func(obj any) {
			name := obj.(*forkEnvironment).Name
			stopPool[name]()
			delete(stopPool, name)
			fmt.Println("delete the Deployment of", name)
		},
	}
	// DeleteFunc destroys something, so it must not run when the label goes.
	registration, err := m.environments.HandleScope(scope, m.environments.Bridge(handlers, informerset.IgnoreLeftScope))
	if err != nil {
		return err
	}
	return registration.Wait(ctx)
}

func runPool(ctx context.Context, env *forkEnvironment) error {
	for ticks := time.Tick(30 * time.Second); ; {
		select {
		case <-ticks: // poll the pods' metrics
		case <-ctx.Done():
			fmt.Println("the pool of", env.Name, "has stopped")
			return nil
		}
	}
}

// A component keeps its logic, and only follows the set of namespaces.
func Example_thin() {
	ctx := context.Background()
	pools, err := newPoolManager(forkClientset{})
	if err != nil {
		log.Fatal(err)
	}
	defer pools.Close()

	if err := pools.AddNamespace(ctx, "blue"); err != nil {
		log.Fatal(err)
	}
	if lister, err := pools.envLister("blue"); err == nil {
		env, err := lister.Get("python")
		fmt.Println(env.Spec.Poolsize, err)
	}
	fmt.Println(pools.RemoveNamespace(ctx, "blue"))
	_, err = pools.envLister("blue")
	fmt.Println(err)
	// Output:
	// create the pool of python
	// 2 <nil>
	// the pool of python has stopped
	// <nil>
	// environments.fission.io of key blue: not watched
}

type (
	timeTriggerSpec struct{ Cron string }
	timeTrigger     = generated[timeTriggerSpec]
)

// watchTimeTriggers is all that a kind without an adapter needs. The timer's
// DeleteFunc only drops a cron entry, which is right when the label goes too.
func watchTimeTriggers(set *informerset.Set[string], client forkClientset, timer cache.ResourceEventHandler) error {
	triggers, err := informerset.Watch(set, "timetriggers.fission.io",
		informerset.Reflector(client.TimeTriggers, informerset.FeedOptions[*timeTrigger]{}))
	if err != nil {
		return err
	}
	triggers.Handle(triggers.Bridge(timer, informerset.LeftScopeAsDelete))
	return nil
}

// A kind that has no adapter follows the namespaces with its handlers unchanged.
func Example_timeTriggers() {
	ctx, set := context.Background(), informerset.New(informerset.Options[string]{})
	defer set.Close()
	err := watchTimeTriggers(set, forkClientset{}, cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { fmt.Println("schedule", obj.(*timeTrigger).Spec.Cron) },
		DeleteFunc: func(obj any) { fmt.Println("unschedule", obj.(*timeTrigger).Name) },
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(set.Add(ctx, "blue"))
	fmt.Println(set.Remove(ctx, "blue"))
	// Output:
	// schedule @every 1h
	// <nil>
	// unschedule hourly
	// <nil>
}
