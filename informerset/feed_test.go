package informerset_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	metadatafake "k8s.io/client-go/metadata/fake"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

// expectFeedFollows checks that a View on the feed holds a/x, which is in the fake's tracker, until that is deleted.
func expectFeedFollows[T metav1.Object](
	f *fixture, objects clienttesting.ObjectTracker, own informerset.Feed[string, T],
) {
	view, err := informerset.Watch(f.set, "configmaps", own)
	assert.NoError(f, err)
	f.run()
	f.add("a")
	synctest.Wait()
	objs, err := view.ListAll()
	assert.NoError(f, err)
	assert.Equal(f, []string{"a/x=1"}, describeAll(objs), "objects")

	assert.NoError(f, objects.Delete(corev1.SchemeGroupVersion.WithResource("configmaps"), "a", "x"))
	synctest.Wait()
	objs, err = view.List("a")
	assert.NoError(f, err)
	assert.Equal(f, 0, len(objs), "objects after the deletion")
	f.remove("a")
}

// This test uses client-go's fakes, because users' tests do.
func TestEverySortOfClientAndFactoryFits(t *testing.T) {
	type (
		untyped         = informerset.FeedOptions[*unstructured.Unstructured]
		partial         = informerset.FeedOptions[*metav1.PartialObjectMetadata]
		typedFactory    = informers.SharedInformerFactory
		dynamicFactory  = dynamicinformer.DynamicSharedInformerFactory
		metadataFactory = metadatainformer.SharedInformerFactory
	)
	gvr := corev1.SchemeGroupVersion.WithResource("configmaps")
	x := newObject("a/x", "1")
	elsewhere := newObject("b/x", "2")
	newMetadataClient := func(f *fixture) *metadatafake.FakeMetadataClient {
		kinds := metadatafake.NewTestScheme()
		assert.NoError(f, metav1.AddMetaToScheme(kinds))
		return metadatafake.NewSimpleMetadataClient(kinds, &metav1.PartialObjectMetadata{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
			ObjectMeta: x.ObjectMeta,
		})
	}
	for name, test := range map[string]func(*fixture){
		"typed client": func(f *fixture) {
			c := fake.NewClientset(x, elsewhere)
			expectFeedFollows(f, c.Tracker(), informerset.Reflector(c.CoreV1().ConfigMaps, feedOptions{}))
		},
		"dynamic client": func(f *fixture) {
			c := dynamicfake.NewSimpleDynamicClient(scheme.Scheme, x, elsewhere)
			expectFeedFollows(f, c.Tracker(), informerset.Reflector(c.Resource(gvr).Namespace, untyped{}))
		},
		"dynamic client made typed": func(f *fixture) {
			c := dynamicfake.NewSimpleDynamicClient(scheme.Scheme, x, elsewhere)
			expectFeedFollows(f, c.Tracker(), informerset.Reflector(c.Resource(gvr).Namespace, feedOptions{
				Transform: func(raw runtime.Object) (*object, error) {
					content := raw.(*unstructured.Unstructured).Object
					obj := &object{}
					return obj, runtime.DefaultUnstructuredConverter.FromUnstructured(content, obj)
				},
			}))
		},
		"metadata client": func(f *fixture) {
			c := newMetadataClient(f)
			expectFeedFollows(f, c.Tracker(), informerset.Reflector(c.Resource(gvr).Namespace, partial{}))
		},
		"typed factory": func(f *fixture) {
			c := fake.NewClientset(x, elsewhere)
			factories := informerset.NewFactories(func(namespace string) (typedFactory, error) {
				inNamespace := informers.WithNamespace(namespace)
				return informers.NewSharedInformerFactoryWithOptions(c, resyncPeriod, inNamespace), nil
			})
			pick := func(factory typedFactory) cache.SharedIndexInformer {
				return factory.Core().V1().ConfigMaps().Informer()
			}
			expectFeedFollows(f, c.Tracker(), informerset.FromFactory(factories, pick, feedOptions{}))
		},
		"dynamic factory": func(f *fixture) {
			c := dynamicfake.NewSimpleDynamicClient(scheme.Scheme, x, elsewhere)
			factories := informerset.NewFactories(func(namespace string) (dynamicFactory, error) {
				return dynamicinformer.NewFilteredDynamicSharedInformerFactory(c, resyncPeriod, namespace, nil), nil
			})
			pick := func(factory dynamicFactory) cache.SharedIndexInformer { return factory.ForResource(gvr).Informer() }
			expectFeedFollows(f, c.Tracker(), informerset.FromFactory(factories, pick, untyped{}))
		},
		"metadata factory": func(f *fixture) {
			c := newMetadataClient(f)
			factories := informerset.NewFactories(func(namespace string) (metadataFactory, error) {
				return metadatainformer.NewFilteredSharedInformerFactory(c, resyncPeriod, namespace, nil), nil
			})
			pick := func(factory metadataFactory) cache.SharedIndexInformer {
				return factory.ForResource(gvr).Informer()
			}
			expectFeedFollows(f, c.Tracker(), informerset.FromFactory(factories, pick, partial{}))
		},
	} {
		t.Run(name, func(t *testing.T) { withReflector(t, test) })
	}
}

func TestBrokenFeedsFailTheStartAndSayWhy(t *testing.T) {
	fromFactory := func(f *fixture, newFactory func(string) (namespaceFactory, error)) feed {
		return informerset.FromFactory(informerset.NewFactories(newFactory), f.configMaps.pick, feedOptions{})
	}
	for reason, newFeed := range map[string]func(*fixture) feed{
		"no credentials": func(f *fixture) feed {
			return fromFactory(f, func(string) (namespaceFactory, error) {
				return namespaceFactory{}, errors.New("no credentials")
			})
		},
		"factory panics": func(f *fixture) feed {
			return fromFactory(f, func(string) (namespaceFactory, error) { panic("factory panics") })
		},
		"client panics": func(*fixture) feed {
			return informerset.Reflector(func(string) client { panic("client panics") }, feedOptions{})
		},
		"nil informer": func(*fixture) feed {
			return informerset.FromInformer(func(string) cache.SharedIndexInformer { return nil }, feedOptions{})
		},
		"the Set must be the one to start the informer": func(f *fixture) feed {
			running := f.configMaps.newInformer("a")
			go running.RunWithContext(f.Context())
			synctest.Wait()
			return informerset.FromInformer(func(string) cache.SharedIndexInformer { return running }, feedOptions{})
		},
	} {
		t.Run(reason, func(t *testing.T) {
			withReflector(t, func(f *fixture) {
				f.watchFeed(newFeed(f))
				f.run()
				assert.ErrorContains(f, f.lc.Add(f.shortContext(), "a"), "configmaps", reason)
				f.expectPhase("a", lifecycle.Failed)
			})
		})
	}
}

func TestAFeedForSomeKeysLeavesTheOthersAlone(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.configMaps.put("a/x", "1")
		f.configMaps.put("b/x", "1")
		view := f.watchFeed(f.newFeed(f.configMaps, feedOptions{}).Only(func(key string) bool { return key == "a" }))
		rec := record(view)
		f.run()
		f.add("a", "b")
		f.expectEvents(rec, "Added a/x=1 initial")
		f.expectReadsFail(view, "b", informerset.ErrNotWatched)
		f.expectAllObjects(view, "a/x=1")
		if f.traits.has(perNamespace) {
			assert.Equal(f, 0, f.configMaps.Watching("b"), "watches of b")
		}
	})
}

func TestAKeyStartsAgainAfterTheFunctionOfOnlyHasPanicked(t *testing.T) {
	withReflector(t, func(f *fixture) {
		f.useSetAlone()
		var calls atomic.Int32
		f.watchFeed(f.newFeed(f.configMaps, feedOptions{}).Only(func(string) bool {
			if calls.Add(1) == 1 {
				panic("once")
			}
			return true
		}))
		assert.ErrorContains(f, f.set.Add(f.Context(), "a"), "once")
		assert.NoError(f, f.set.Add(f.Context(), "a"))
	})
}

// startOwnFeed starts the key "a" on a FromFunc feed, whose Sink it hands to the test.
func startOwnFeed(f *fixture) (*objectView, informerset.Sink) {
	f.useSetAlone()
	var sink informerset.Sink
	view := f.watchFeed(informerset.FromFunc(func(_ context.Context, _ string, given informerset.Sink) error {
		sink = given
		return nil
	}, feedOptions{}))
	assert.NoError(f, f.set.Add(f.Context(), "a"))
	return view, sink
}

func TestHandlersReceiveTheStoredObjectWhenOnlyItsNameIsGiven(t *testing.T) {
	withReflector(t, func(f *fixture) {
		view, sink := startOwnFeed(f)
		for _, id := range []string{"a/replayed", "a/deleted"} {
			obj := newObject(id, "1")
			obj.UID = "uid"
			sink.Put(obj)
		}
		received := &recorder{}
		view.Handle(func(_ context.Context, e event) { received.note(e.Object.Name + " " + string(e.Object.UID)) })
		f.expectEventsInAnyOrder(received, "replayed uid", "deleted uid")

		view.Replay("a", &object{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "replayed"}})
		sink.Delete(&object{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "deleted"}})
		f.expectEvents(received, "replayed uid", "deleted uid")
	})
}

func TestViewsOfOneResourceNameReadTheirOwnClients(t *testing.T) {
	withEachFeedThatHas(t, ownRequests, func(f *fixture) {
		f.configMaps.put("a/x", "first")
		f.secrets.put("a/x", "second")
		first := f.watch(f.configMaps, feedOptions{})
		second := f.watchFeed(f.newFeed(f.secrets, feedOptions{}))
		f.run()
		f.add("a")
		f.expectObjects(first, "a", "a/x=first")
		f.expectObjects(second, "a", "a/x=second")
	})
}

// areShared reports whether two feeds with the same resource name get one View.
func areShared[T metav1.Object](t *testing.T, first, second informerset.Feed[string, T]) bool {
	set := informerset.New(setOptions{})
	a, err := informerset.Watch(set, "configmaps", first)
	assert.NoError(t, err)
	b, err := informerset.Watch(set, "configmaps", second)
	assert.NoError(t, err)
	return a == b
}

func TestOnlyOneAndTheSameClientIsShared(t *testing.T) {
	config := &rest.Config{Host: "http://memory.invalid"}
	for name, newClient := range map[string]func() kubernetes.Interface{
		"real clientsets": func() kubernetes.Interface { return kubernetes.NewForConfigOrDie(config) },
		"fake clientsets": func() kubernetes.Interface { return fake.NewClientset() },
	} {
		t.Run(name, func(t *testing.T) {
			feedOf := func(c kubernetes.Interface) feed {
				return informerset.Reflector(c.CoreV1().ConfigMaps, feedOptions{})
			}
			client := newClient()
			assert.Equal(t, true, areShared(t, feedOf(client), feedOf(client)))
			assert.Equal(t, false, areShared(t, feedOf(client), feedOf(newClient())))
		})
	}

	t.Run("dynamic clients", func(t *testing.T) {
		client := dynamic.NewForConfigOrDie(config)
		feedOf := func(resource string) informerset.Feed[string, *unstructured.Unstructured] {
			clientFor := client.Resource(corev1.SchemeGroupVersion.WithResource(resource)).Namespace
			return informerset.Reflector(clientFor, informerset.FeedOptions[*unstructured.Unstructured]{})
		}
		assert.Equal(t, true, areShared(t, feedOf("configmaps"), feedOf("configmaps")))
		assert.Equal(t, false, areShared(t, feedOf("configmaps"), feedOf("secrets")))
	})

	t.Run("closures", func(t *testing.T) {
		s := newServer(&object{})
		feedOf := func(suffix string) feed {
			return informerset.Reflector(func(key string) client { return s.client(key + suffix) }, feedOptions{})
		}
		one := feedOf("-a")
		assert.Equal(t, true, areShared(t, one, one))
		assert.Equal(t, false, areShared(t, one, feedOf("-b")))
	})

	t.Run("methods", func(t *testing.T) {
		s := newServer(&object{})
		prod := &mapping{server: s, namespaces: map[string]string{"acme": "acme-prod"}}
		staging := &mapping{server: s, namespaces: map[string]string{"acme": "acme-staging"}}
		feedOf := func(m *mapping) feed { return informerset.Reflector(m.clientFor, feedOptions{}) }
		assert.Equal(t, true, areShared(t, feedOf(prod), feedOf(prod)))
		assert.Equal(t, false, areShared(t, feedOf(prod), feedOf(staging)))
	})
}

// A mapping says which namespace to read for a key. Two mappings make the same client for most keys, but not for all.
type mapping struct {
	server     *server
	namespaces map[string]string
}

func (m *mapping) clientFor(key string) client { return m.server.client(m.namespaces[key]) }
