package informerset_test

import (
	"context"
	"reflect"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
)

// A trait is something that not every feed promises.
type trait int

const (
	// perNamespace means that each key has watches of its own, which sync, fail and end apart.
	perNamespace trait = 1 << iota
	// ownRequests means that the feed makes the requests, so it sees every failure and stops at once.
	ownRequests
)

func (t trait) has(needs trait) bool { return t&needs == needs }

// A feedMaker makes the feeds of one test. Those for the same server and options can share a watch.
type feedMaker func(*server, feedOptions) feed

// A feedCase is one way to fill a View.
type feedCase struct {
	name   string
	traits trait
	// watchListGate is the state of client-go's WatchListClient gate.
	watchListGate bool
	// newMaker is called once for each test.
	newMaker func() feedMaker
}

func feedCases() []feedCase {
	return []feedCase{
		{name: "Reflector", traits: perNamespace | ownRequests, watchListGate: true, newMaker: reflectorFeeds},
		{name: "ReflectorWatchList", traits: perNamespace | ownRequests, watchListGate: true, newMaker: watchListFeeds},
		{name: "ClusterWide", traits: ownRequests, watchListGate: true, newMaker: clusterWideFeeds},
		{name: "FromFunc", traits: perNamespace, newMaker: funcFeeds},
		{name: "FromFactory", traits: perNamespace, newMaker: factoryFeeds},
		{name: "FromInformer", traits: perNamespace, watchListGate: true, newMaker: informerFeeds},
	}
}

// run runs test as a subtest, with client-go's gate in the state that c needs.
func (c feedCase) run(t *testing.T, test func(*testing.T)) {
	t.Run(c.name, func(t *testing.T) {
		featuretesting.SetFeatureDuringTest(t, features.WatchListClient, c.watchListGate)
		test(t)
	})
}

// withEachFeed runs test with every feed.
func withEachFeed(t *testing.T, test func(*fixture)) { withEachFeedThatHas(t, 0, test) }

// withEachFeedThatHas runs test with every feed that has the traits.
func withEachFeedThatHas(t *testing.T, needs trait, test func(*fixture)) {
	for _, c := range feedCases() {
		if c.traits.has(needs) {
			c.run(t, func(t *testing.T) { withFeed(t, c, test) })
		}
	}
}

func withFeedsNamed(t *testing.T, names []string, test func(*fixture)) {
	for _, c := range feedCases() {
		if slices.Contains(names, c.name) {
			c.run(t, func(t *testing.T) { withFeed(t, c, test) })
		}
	}
}

// withReflectorAndClusterWide is for a test that chooses for itself whether its feed uses watch-lists.
func withReflectorAndClusterWide(t *testing.T, test func(*fixture)) {
	withFeedsNamed(t, []string{"Reflector", "ClusterWide"}, test)
}

// withReflector is for a test to which the feed does not matter, or which brings its own.
func withReflector(t *testing.T, test func(*fixture)) {
	withFeed(t, feedCase{newMaker: reflectorFeeds}, test)
}

func withClusterWide(t *testing.T, test func(*fixture)) {
	withFeed(t, feedCase{newMaker: clusterWideFeeds}, test)
}

func reflectorFeeds() feedMaker {
	return func(s *server, opts feedOptions) feed { return informerset.Reflector(s.client, opts) }
}

func watchListFeeds() feedMaker {
	return func(s *server, opts feedOptions) feed {
		opts.WatchList = true
		return informerset.Reflector(s.client, opts)
	}
}

func clusterWideFeeds() feedMaker {
	return func(s *server, opts feedOptions) feed { return informerset.ClusterWide(s.client, opts) }
}

func factoryFeeds() feedMaker { return feedsOf(informerset.NewFactories(newNamespaceFactory)) }

func feedsOf(factories *informerset.Factories[string, namespaceFactory]) feedMaker {
	return func(s *server, opts feedOptions) feed { return informerset.FromFactory(factories, s.pick, opts) }
}

func informerFeeds() feedMaker {
	return sharedIfPlain(func(s *server, opts feedOptions) feed { return informerset.FromInformer(s.newInformer, opts) })
}

// funcFeeds lists and watches as a user might, with the public Sink alone.
func funcFeeds() feedMaker {
	return sharedIfPlain(func(s *server, opts feedOptions) feed {
		return informerset.FromFunc(func(ctx context.Context, namespace string, sink informerset.Sink) error {
			for ctx.Err() == nil {
				if err := listAndWatch(ctx, s.client(namespace), sink); err != nil {
					return err
				}
			}
			return nil
		}, opts)
	})
}

// sharedIfPlain makes only one Feed without options for each server, because FromFunc and FromInformer share a
// watch only if they are given one and the same Feed.
func sharedIfPlain(newFeed feedMaker) feedMaker {
	plain := map[*server]feed{}
	return func(s *server, opts feedOptions) feed {
		if !reflect.ValueOf(opts).IsZero() {
			return newFeed(s, opts)
		}
		if _, ok := plain[s]; !ok {
			plain[s] = newFeed(s, opts)
		}
		return plain[s]
	}
}

// listAndWatch fills sink until the watch or ctx ends.
func listAndWatch(ctx context.Context, c client, sink informerset.Sink) error {
	list, err := c.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	objs, _ := meta.ExtractListWithAlloc(list)
	sink.Replace(objs)
	events, err := c.Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	if err != nil {
		return err
	}
	defer events.Stop()
	sink.Synced()
	for e := range events.ResultChan() {
		switch e.Type {
		case watch.Added, watch.Modified:
			sink.Put(e.Object)
		case watch.Deleted:
			sink.Delete(e.Object)
		}
	}
	return nil
}

// A namespaceFactory is client-go's factory, with informers on the test's servers.
type namespaceFactory struct {
	informers.SharedInformerFactory
	namespace string
}

func newNamespaceFactory(namespace string) (namespaceFactory, error) {
	shared := informers.NewSharedInformerFactory(nil, 0)
	return namespaceFactory{SharedInformerFactory: shared, namespace: namespace}, nil
}

// pick returns the factory's informer on s.
func (s *server) pick(factory namespaceFactory) cache.SharedIndexInformer {
	return factory.InformerFor(s.factoryKey, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		return s.newInformer(factory.namespace)
	})
}

// resyncPeriod is not zero, or client-go v0.34 would wait on a global channel
// and so stop the bubble's clock.
const resyncPeriod = 1000 * time.Hour

func (s *server) newInformer(namespace string) cache.SharedIndexInformer {
	return cache.NewSharedIndexInformer(listWatchOf(s.client(namespace)), &object{}, resyncPeriod, cache.Indexers{})
}

func listWatchOf(c informerset.Client[*objectList]) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return c.List(ctx, opts)
		},
		WatchFuncWithContext: c.Watch,
	}
}
