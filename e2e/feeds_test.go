package e2e

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func TestEveryFeedDeliversEveryEventInOrder(t *testing.T) {
	t.Parallel()
	resource := corev1.SchemeGroupVersion.WithResource("configmaps")
	feeds := map[string]func(*fixture) contents{
		"typed factory": (*fixture).watchThroughFactories,
		"dynamic factory": func(f *fixture) contents {
			client := dynamic.NewForConfigOrDie(f.config)
			factories := informerset.NewFactories(func(ns string) (dynamicinformer.DynamicSharedInformerFactory, error) {
				return dynamicinformer.NewFilteredDynamicSharedInformerFactory(client, 0, ns, nil), nil
			})
			pick := func(factory dynamicinformer.DynamicSharedInformerFactory) cache.SharedIndexInformer {
				return factory.ForResource(resource).Informer()
			}
			return watch(f, informerset.FromFactory(factories, pick, informerset.FeedOptions[*unstructured.Unstructured]{}))
		},
		"metadata factory": func(f *fixture) contents {
			client := metadata.NewForConfigOrDie(f.config)
			factories := informerset.NewFactories(func(ns string) (metadatainformer.SharedInformerFactory, error) {
				return metadatainformer.NewFilteredSharedInformerFactory(client, 0, ns, nil), nil
			})
			pick := func(factory metadatainformer.SharedInformerFactory) cache.SharedIndexInformer {
				return factory.ForResource(resource).Informer()
			}
			return watch(f, informerset.FromFactory(factories, pick, informerset.FeedOptions[*metav1.PartialObjectMetadata]{}))
		},
	}
	for _, watchList := range []bool{false, true} {
		feeds[fmt.Sprint("typed client, watch-list ", watchList)] = func(f *fixture) contents {
			return f.watchConfigMaps(configMapOptions{WatchList: watchList})
		}
		feeds[fmt.Sprint("dynamic client, watch-list ", watchList)] = func(f *fixture) contents {
			return watch(f, informerset.Reflector(dynamic.NewForConfigOrDie(f.config).Resource(resource).Namespace,
				informerset.FeedOptions[*unstructured.Unstructured]{WatchList: watchList}))
		}
		feeds[fmt.Sprint("metadata client, watch-list ", watchList)] = func(f *fixture) contents {
			return watch(f, informerset.Reflector(metadata.NewForConfigOrDie(f.config).Resource(resource).Namespace,
				informerset.FeedOptions[*metav1.PartialObjectMetadata]{WatchList: watchList}))
		}
	}

	for name, declare := range feeds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, shared, lifecycle.Options{})
			view := declare(f)
			ns, neighbour := f.tenant("a"), f.tenant("other")
			f.run()
			f.label(ns)
			f.label(neighbour)
			f.await(ns, lifecycle.Active)
			f.await(neighbour, lifecycle.Active)
			f.awaitWatches(ns, 1)

			f.put(ns, "b", nil)
			f.put(ns, "a", map[string]string{"edited": "yes"})
			f.delete(ns, "b")
			events := []string{"Added a", "Added b", "Updated a", "Deleted b"}
			eventually(t, func() error { return view.recorded(ns, events...) })
			must(t, view.holds(ns, "a"))

			f.unlabel(ns)
			f.await(ns, lifecycle.Stopped)
			must(t, view.recorded(ns, append(events, "LeftScope a: removed")...))
			if err := view.holds(ns); !errors.Is(err, informerset.ErrNotWatched) {
				t.Errorf("a read after removal returned %v, want ErrNotWatched", err)
			}
			f.awaitWatches(ns, 0)
			eventually(t, func() error { return differ("goroutines", nil, stacksOf(t, ns)) })
			must(t, view.holds(neighbour, "other"))
			f.awaitWatches(neighbour, 1)

			must(t, f.shutDown())
			must(t, view.recorded(neighbour, "Added other"))
			f.awaitWatches(neighbour, 0)
			f.awaitWatches("", 0)
		})
	}
}

func TestSelectorsAndWatchListReachTheServer(t *testing.T) {
	t.Parallel()
	for watchList, wantRequests := range map[bool][]string{false: {"list", "watch"}, true: {"watch-list"}} {
		t.Run(fmt.Sprint("watch-list ", watchList), func(t *testing.T) {
			t.Parallel()
			const byLabel, byField = "colour=red", "metadata.name!=skipped"
			red := map[string]string{"colour": "red"}
			f := newFixture(t, shared, lifecycle.Options{})
			view := f.watchConfigMaps(configMapOptions{
				LabelSelector: byLabel,
				FieldSelector: byField,
				WatchList:     watchList,
			})
			ns := f.tenant("plain")
			f.put(ns, "skipped", red)
			f.put(ns, "selected", red)
			f.label(ns)
			f.run()
			f.await(ns, lifecycle.Active)

			f.put(ns, "plain", red)
			f.put(ns, "selected", nil)
			eventually(t, func() error { return view.holds(ns, "plain") })

			var requests []string
			for _, r := range f.proxy.Requests() {
				if r.Namespace != ns {
					continue
				}
				must(t, differ("selectors", []string{byLabel, byField}, []string{
					r.Query.Get("labelSelector"),
					r.Query.Get("fieldSelector"),
				}))
				switch {
				case r.Query.Has("sendInitialEvents"):
					requests = append(requests, "watch-list")
				case r.Watch:
					requests = append(requests, "watch")
				default:
					requests = append(requests, "list")
				}
			}
			must(t, differ("requests", wantRequests, requests))
		})
	}
}
