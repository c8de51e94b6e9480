package informerset_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
)

// memoryClient lists 100 ConfigMaps, and watches a channel.
type memoryClient struct {
	namespace string
	events    chan watch.Event
}

func (c memoryClient) List(context.Context, metav1.ListOptions) (*corev1.ConfigMapList, error) {
	list := &corev1.ConfigMapList{}
	for i := range 100 {
		list.Items = append(list.Items, corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, Name: fmt.Sprint("object-", i)}})
	}
	return list, nil
}

func (c memoryClient) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewProxyWatcher(c.events), nil
}

type plainListWatch struct{ *cache.ListWatch }

func (plainListWatch) IsWatchListSemanticsUnSupported() bool { return true }

func benchView(b *testing.B, feed informerset.Feed[string, *corev1.ConfigMap]) (*informerset.Set[string], *informerset.View[string, *corev1.ConfigMap]) {
	set := informerset.New(informerset.Options[string]{})
	b.Cleanup(func() { _ = set.Close() })
	view, err := informerset.Watch(set, "configmaps", feed)
	if err == nil {
		err = set.Add(b.Context(), "a")
	}
	if err != nil {
		b.Fatal(err)
	}
	return set, view
}

// BenchmarkEvents sends updates from an in-memory watch to three handlers.
func BenchmarkEvents(b *testing.B) {
	type options = informerset.FeedOptions[*corev1.ConfigMap]
	onView := func(feed func(func(string) memoryClient, options) informerset.Feed[string, *corev1.ConfigMap]) func(*testing.B, memoryClient, []func(*corev1.ConfigMap)) {
		return func(b *testing.B, c memoryClient, handlers []func(*corev1.ConfigMap)) {
			_, view := benchView(b, feed(func(string) memoryClient { return c }, options{}))
			for _, updated := range handlers {
				_ = view.Handle(func(_ context.Context, e informerset.Event[string, *corev1.ConfigMap]) {
					if e.Type == informerset.Updated {
						updated(e.Object)
					}
				}).Wait(b.Context())
			}
		}
	}
	for _, contender := range []struct {
		name  string
		start func(*testing.B, memoryClient, []func(*corev1.ConfigMap))
	}{
		{"SharedIndexInformer", startSharedInformer},
		{"Reflector", onView(informerset.Reflector)},
		{"ClusterWide", onView(informerset.ClusterWide)},
	} {
		b.Run(contender.name, func(b *testing.B) {
			client := memoryClient{"a", make(chan watch.Event, 1024)}
			// A backlog may be coalesced, so the figure counts what was delivered.
			var all sync.WaitGroup
			var handlers []func(*corev1.ConfigMap)
			var delivered [3]int
			for i := range delivered {
				all.Add(1)
				handlers = append(handlers, func(obj *corev1.ConfigMap) {
					if delivered[i]++; obj.ResourceVersion == "last" {
						all.Done()
					}
				})
			}
			contender.start(b, client, handlers)
			list, _ := client.List(b.Context(), metav1.ListOptions{})
			// An informer takes an update that keeps the resource version for a resync.
			var updates []*corev1.ConfigMap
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
			all.Wait()
			b.ReportMetric(float64(min(delivered[0], delivered[1], delivered[2]))/b.Elapsed().Seconds()/1e6, "Mevents/s")
		})
	}
}

func startSharedInformer(b *testing.B, c memoryClient, handlers []func(*corev1.ConfigMap)) {
	informer := cache.NewSharedIndexInformer(plainListWatch{&cache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return c.List(ctx, o) },
		WatchFuncWithContext: c.Watch,
	}}, &corev1.ConfigMap{}, 0, cache.Indexers{})
	for _, updated := range handlers {
		if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, obj any) { updated(obj.(*corev1.ConfigMap)) }}); err != nil {
			b.Fatal(err)
		}
	}
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(b.Context()) })
	b.Cleanup(running.Wait)
	cache.WaitForCacheSync(b.Context().Done(), informer.HasSynced)
}

// BenchmarkGet reads one key, alone and while another goroutine is busy. "Control"
// churns the keys of an unrelated Set, and so shows what the lost core and the
// garbage collector cost.
func BenchmarkGet(b *testing.B) {
	feed := informerset.Reflector(func(namespace string) memoryClient { return memoryClient{namespace, make(chan watch.Event)} },
		informerset.FeedOptions[*corev1.ConfigMap]{})
	for _, mode := range []string{"Quiet", "Control", "Churn"} {
		b.Run(mode, func(b *testing.B) {
			set, view := benchView(b, feed)
			if mode == "Control" {
				set, _ = benchView(b, feed)
			}
			var stop atomic.Bool
			var churn sync.WaitGroup
			churn.Go(func() {
				for i := 0; mode != "Quiet" && !stop.Load(); i++ {
					key := fmt.Sprint("key-", i%1000)
					if set.Add(b.Context(), key) != nil || set.Remove(b.Context(), key) != nil {
						b.Error("churn failed")
					}
				}
			})
			b.ReportAllocs()
			for b.Loop() {
				if _, err := view.Get("a", "object-7"); err != nil {
					b.Fatal(err)
				}
			}
			stop.Store(true)
			churn.Wait()
		})
	}
}

func TestGetDoesNotAllocate(t *testing.T) {
	set := informerset.New(informerset.Options[string]{})
	defer set.Close()
	view, err := informerset.Watch(set, "configmaps", informerset.Reflector(
		func(namespace string) memoryClient { return memoryClient{namespace, make(chan watch.Event)} },
		informerset.FeedOptions[*corev1.ConfigMap]{}))
	if err != nil {
		t.Fatal(err)
	}
	if err := set.Add(t.Context(), "a"); err != nil {
		t.Fatal(err)
	}
	if allocations := testing.AllocsPerRun(1000, func() { _, err = view.Get("a", "object-7") }); allocations != 0 || err != nil {
		t.Errorf("%v allocations, error %v", allocations, err)
	}
}
