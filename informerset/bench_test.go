package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
)

// A channelClient lists 100 ConfigMaps, and watches a channel. The benchmarks use it in place of a server,
// whose work would be part of their figures.
type channelClient struct {
	namespace string
	events    chan watch.Event
}

func (c channelClient) List(context.Context, metav1.ListOptions) (*objectList, error) {
	list := &objectList{}
	for i := range 100 {
		about := metav1.ObjectMeta{Namespace: c.namespace, Name: fmt.Sprint("object-", i)}
		list.Items = append(list.Items, object{ObjectMeta: about})
	}
	return list, nil
}

func (c channelClient) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewProxyWatcher(c.events), nil
}

// A plainListWatch tells an informer not to try a watch-list.
type plainListWatch struct{ *cache.ListWatch }

func (plainListWatch) IsWatchListSemanticsUnSupported() bool { return true }

// startSet returns a Set in which the key "a" has synced, and its View. They last until the benchmark ends.
func startSet(b *testing.B, own feed) (*informerset.Set[string], *objectView) {
	set := informerset.New(setOptions{})
	b.Cleanup(func() { _ = set.Close() })
	view, err := informerset.Watch(set, "configmaps", own)
	assert.NoError(b, err)
	assert.NoError(b, set.Add(b.Context(), "a"))
	return set, view
}

// A cacheStarter starts a cache on c, and makes it call each of the handlers with every update.
type cacheStarter func(b *testing.B, c channelClient, handlers []func(*object))

func viewStarter(newFeed func(func(string) channelClient, feedOptions) feed) cacheStarter {
	return func(b *testing.B, c channelClient, handlers []func(*object)) {
		_, view := startSet(b, newFeed(func(string) channelClient { return c }, feedOptions{}))
		for _, updated := range handlers {
			registration := view.Handle(func(_ context.Context, e event) {
				if e.Type == informerset.Updated {
					updated(e.Object)
				}
			})
			assert.NoError(b, registration.Wait(b.Context()))
		}
	}
}

func startSharedInformer(b *testing.B, c channelClient, handlers []func(*object)) {
	informer := cache.NewSharedIndexInformer(plainListWatch{listWatchOf(c)}, &object{}, 0, cache.Indexers{})
	for _, updated := range handlers {
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			UpdateFunc: func(_, obj any) { updated(obj.(*object)) },
		})
		assert.NoError(b, err)
	}
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(b.Context()) })
	b.Cleanup(running.Wait)
	cache.WaitForCacheSync(b.Context().Done(), informer.HasSynced)
}

// BenchmarkEvents sends updates from an in-memory watch to three handlers.
func BenchmarkEvents(b *testing.B) {
	b.Run("SharedIndexInformer", func(b *testing.B) { benchmarkEvents(b, startSharedInformer) })
	b.Run("Reflector", func(b *testing.B) { benchmarkEvents(b, viewStarter(informerset.Reflector)) })
	b.Run("ClusterWide", func(b *testing.B) { benchmarkEvents(b, viewStarter(informerset.ClusterWide)) })
}

func benchmarkEvents(b *testing.B, start cacheStarter) {
	client := channelClient{namespace: "a", events: make(chan watch.Event, 1024)}

	// A backlog may be coalesced, so the figure counts what was delivered.
	var (
		delivered [3]int
		handlers  []func(*object)
		finished  sync.WaitGroup
	)
	for i := range delivered {
		finished.Add(1)
		handlers = append(handlers, func(obj *object) {
			delivered[i]++
			if obj.ResourceVersion == "last" {
				finished.Done()
			}
		})
	}
	start(b, client, handlers)

	// The versions alternate, because an informer takes an update that keeps the version for a resync.
	list, _ := client.List(b.Context(), metav1.ListOptions{})
	var updates []*object
	for _, version := range []string{"1", "2"} {
		for _, obj := range list.Items {
			obj.ResourceVersion = version
			updates = append(updates, &obj)
		}
	}

	b.ResetTimer()
	for i := range b.N {
		client.events <- watch.Event{Type: watch.Modified, Object: updates[i%len(updates)]}
	}
	last := updates[0].DeepCopy()
	last.ResourceVersion = "last"
	client.events <- watch.Event{Type: watch.Modified, Object: last}
	finished.Wait()
	b.ReportMetric(float64(slices.Min(delivered[:]))/b.Elapsed().Seconds()/1e6, "Mevents/s")
}

// BenchmarkGet reads one key, alone and while another goroutine is busy. "Control"
// churns the keys of an unrelated Set, and so shows what the lost core and the
// garbage collector cost.
func BenchmarkGet(b *testing.B) {
	clientFor := func(namespace string) channelClient {
		return channelClient{namespace: namespace, events: make(chan watch.Event)}
	}
	quiet := informerset.Reflector(clientFor, feedOptions{})
	for _, mode := range []string{"Quiet", "Control", "Churn"} {
		b.Run(mode, func(b *testing.B) {
			set, view := startSet(b, quiet)
			if mode == "Control" {
				set, _ = startSet(b, quiet)
			}
			if mode != "Quiet" {
				stop := churnKeys(b, set)
				defer stop()
			}
			b.ReportAllocs()
			for b.Loop() {
				if _, err := view.Get("a", "object-7"); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// churnKeys adds and removes keys on a goroutine, until stop is called.
func churnKeys(b *testing.B, set *informerset.Set[string]) (stop func()) {
	var isStopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for i := 0; !isStopped.Load(); i++ {
			key := fmt.Sprint("key-", i%1000)
			if err := errors.Join(set.Add(b.Context(), key), set.Remove(b.Context(), key)); err != nil {
				b.Error(err)
			}
		}
	})
	return func() {
		isStopped.Store(true)
		running.Wait()
	}
}

func BenchmarkRateLimitedStart(b *testing.B) {
	for _, n := range []int{500, 5000} {
		for _, protocol := range []memserver.Protocol{memserver.Direct, memserver.Untraced} {
			b.Run(fmt.Sprint(n, "/", protocol), func(b *testing.B) {
				var ratio float64
				start := func(f *wireFixture, phases *phaseLog) { ratio = timeStart(f, phases, n) }
				for b.Loop() {
					asTest(b, func(t *testing.T) { withThreeKinds(t, protocol, defaultQPS, start) })
				}
				b.ReportMetric(ratio, "x-limit")
			})
		}
	}
}

func BenchmarkTenClusters(b *testing.B) {
	var ratio float64
	for b.Loop() {
		asTest(b, func(t *testing.T) { ratio = startClusters(t, watchWithTypedClients, 50) })
	}
	b.ReportMetric(ratio, "x-limit")
}

// asTest runs test once, whatever -count says, because a bubble needs a *testing.T.
func asTest(b *testing.B, test func(*testing.T)) {
	var once sync.Once
	tests := []testing.InternalTest{{Name: b.Name(), F: func(t *testing.T) { once.Do(func() { test(t) }) }}}
	matchAll := func(_, _ string) (bool, error) { return true, nil }
	if !testing.RunTests(matchAll, tests) {
		b.FailNow()
	}
}
