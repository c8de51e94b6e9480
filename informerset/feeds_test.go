package informerset_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic/dynamicinformer"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	metadatafake "k8s.io/client-go/metadata/fake"
	"k8s.io/client-go/metadata/metadatainformer"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// inBubble is inWorld for a test that is about one feed, or none.
func inBubble(t *testing.T, test func(*world)) {
	inWorld(t, feedRow{newFeeds: reflectorFeeds(false)}, test)
}

// follows checks that feed sees a/x, which exists, and then its deletion.
func follows[T metav1.Object](w *world, tracker clienttesting.ObjectTracker, feed informerset.Feed[string, T]) {
	v, err := informerset.Watch(w.set, "configmaps", feed)
	w.ok(err)
	w.run()
	w.add("a")
	synctest.Wait()
	objs, err := v.ListAll()
	w.ok(err)
	w.equal("objects", describeAll(objs), []string{"a/x=1"})
	w.ok(tracker.Delete(corev1.SchemeGroupVersion.WithResource("configmaps"), "a", "x"))
	synctest.Wait()
	objs, err = v.List("a")
	w.ok(err)
	w.equal("objects after the deletion", len(objs), 0)
	w.remove("a")
}

func TestEverySortOfClientAndFactoryFits(t *testing.T) {
	type (
		untyped = informerset.FeedOptions[*unstructured.Unstructured]
		partial = informerset.FeedOptions[*metav1.PartialObjectMetadata]
	)
	gvr := corev1.SchemeGroupVersion.WithResource("configmaps")
	x, elsewhere := newObject("a/x", "1"), newObject("b/x", "2")
	newMetadataClient := func(w *world) *metadatafake.FakeMetadataClient {
		s := metadatafake.NewTestScheme()
		w.ok(metav1.AddMetaToScheme(s))
		kind := metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}
		return metadatafake.NewSimpleMetadataClient(s, &metav1.PartialObjectMetadata{TypeMeta: kind, ObjectMeta: x.ObjectMeta})
	}
	for name, test := range map[string]func(*world){
		"typed client": func(w *world) {
			c := fake.NewClientset(x, elsewhere)
			follows(w, c.Tracker(), informerset.Reflector(c.CoreV1().ConfigMaps, feedOptions{}))
		},
		"dynamic client": func(w *world) {
			c := dynamicfake.NewSimpleDynamicClient(scheme.Scheme, x, elsewhere)
			follows(w, c.Tracker(), informerset.Reflector(c.Resource(gvr).Namespace, untyped{}))
		},
		"dynamic client made typed": func(w *world) {
			c := dynamicfake.NewSimpleDynamicClient(scheme.Scheme, x, elsewhere)
			follows(w, c.Tracker(), informerset.Reflector(c.Resource(gvr).Namespace, feedOptions{
				Transform: func(raw runtime.Object) (*object, error) {
					obj := &object{}
					return obj, runtime.DefaultUnstructuredConverter.FromUnstructured(raw.(*unstructured.Unstructured).Object, obj)
				},
			}))
		},
		"metadata client": func(w *world) {
			c := newMetadataClient(w)
			follows(w, c.Tracker(), informerset.Reflector(c.Resource(gvr).Namespace, partial{}))
		},
		"typed factory": func(w *world) {
			c := fake.NewClientset(x, elsewhere)
			factories := informerset.NewFactories(func(namespace string) (informers.SharedInformerFactory, error) {
				return informers.NewSharedInformerFactoryWithOptions(c, resyncPeriod, informers.WithNamespace(namespace)), nil
			})
			follows(w, c.Tracker(), informerset.FromFactory(factories, func(f informers.SharedInformerFactory) cache.SharedIndexInformer {
				return f.Core().V1().ConfigMaps().Informer()
			}, feedOptions{}))
		},
		"dynamic factory": func(w *world) {
			c := dynamicfake.NewSimpleDynamicClient(scheme.Scheme, x, elsewhere)
			factories := informerset.NewFactories(func(namespace string) (dynamicinformer.DynamicSharedInformerFactory, error) {
				return dynamicinformer.NewFilteredDynamicSharedInformerFactory(c, resyncPeriod, namespace, nil), nil
			})
			follows(w, c.Tracker(), informerset.FromFactory(factories, func(f dynamicinformer.DynamicSharedInformerFactory) cache.SharedIndexInformer {
				return f.ForResource(gvr).Informer()
			}, untyped{}))
		},
		"metadata factory": func(w *world) {
			c := newMetadataClient(w)
			factories := informerset.NewFactories(func(namespace string) (metadatainformer.SharedInformerFactory, error) {
				return metadatainformer.NewFilteredSharedInformerFactory(c, resyncPeriod, namespace, nil), nil
			})
			follows(w, c.Tracker(), informerset.FromFactory(factories, func(f metadatainformer.SharedInformerFactory) cache.SharedIndexInformer {
				return f.ForResource(gvr).Informer()
			}, partial{}))
		},
	} {
		t.Run(name, func(t *testing.T) { inBubble(t, test) })
	}
}

// generatedFactory stands for a factory of a project's own type.
type generatedFactory struct {
	namespaceFactory
	shutDown func()
}

func (f *generatedFactory) Shutdown() {
	f.namespaceFactory.Shutdown()
	f.shutDown()
}

func TestEachRunHasOneFactoryAndRemoveWaitsForItsShutdown(t *testing.T) {
	inBubble(t, func(w *world) {
		r := &recorder{}
		factories := informerset.NewFactories(func(namespace string) (*generatedFactory, error) {
			r.note("made")
			f, err := newNamespaceFactory(namespace)
			return &generatedFactory{f, func() { time.Sleep(5 * time.Second); r.note("shut down") }}, err
		})
		w.feed = func(s *server, opts feedOptions) feed {
			return informerset.FromFactory(factories, func(f *generatedFactory) cache.SharedIndexInformer { return s.pick(f.namespaceFactory) }, opts)
		}
		w.watch(w.maps, feedOptions{})
		w.watch(w.secrets, feedOptions{})
		w.run()
		for range 2 {
			w.add("a")
			w.says(w.lc.Remove(w.briefly(), "a"), "informer factory to shut down")
			w.remove("a")
			w.equal("calls", r.take(), []string{"made", "shut down"})
		}
	})
}

// requestedEarly makes factories that already have both informers, as when
// they are given indexers or transforms.
func requestedEarly(w *world) {
	factories := informerset.NewFactories(func(namespace string) (namespaceFactory, error) {
		f, err := newNamespaceFactory(namespace)
		w.maps.pick(f)
		w.secrets.pick(f)
		return f, err
	})
	w.feed = func(s *server, opts feedOptions) feed { return informerset.FromFactory(factories, s.pick, opts) }
}

func TestInformersThatStartWithTheirFactory(t *testing.T) {
	t.Run("report their errors", func(t *testing.T) {
		inBubble(t, func(w *world) {
			requestedEarly(w)
			w.watch(w.maps, feedOptions{})
			w.watch(w.secrets, feedOptions{})
			w.run()
			for range 10 {
				for _, s := range []*server{w.maps, w.secrets} {
					s.fail("", errForbidden)
					ctx, cancel := context.WithTimeout(w.Context(), 500*time.Millisecond) // before an informer's retry
					w.is(w.lc.Add(ctx, "a"), errForbidden)
					cancel()
					w.remove("a")
					s.heal()
				}
			}
			w.add("a")
		})
	})
	t.Run("can be declared late", func(t *testing.T) {
		inBubble(t, func(w *world) {
			requestedEarly(w)
			w.secrets.put("a/x", "s")
			w.watch(w.maps, feedOptions{})
			w.run()
			w.add("a")
			late := w.watch(w.secrets, feedOptions{})
			w.ok(late.Wait(w.Context(), "a"))
			w.holds(late, "a", "a/x=s")
		})
	})
}

// tappedInformer lets a test send notifications of its own.
type tappedInformer struct {
	cache.SharedIndexInformer
	handler cache.ResourceEventHandler
}

func (i *tappedInformer) AddEventHandler(h cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	i.handler = h
	return i.SharedIndexInformer.AddEventHandler(h)
}

func TestATombstoneWithoutAnObjectStillDeletes(t *testing.T) {
	inBubble(t, func(w *world) {
		w.maps.put("a/x", "1")
		informer := &tappedInformer{SharedIndexInformer: w.maps.newInformer("a")}
		v, err := informerset.Watch(w.set, "configmaps", informerset.FromInformer(func(string) cache.SharedIndexInformer { return informer }, feedOptions{}))
		w.ok(err)
		r := record(v)
		w.run()
		w.add("a")
		for _, key := range []string{"a/x", "a/x", "a/unknown", "not/a/key"} {
			informer.handler.OnDelete(cache.DeletedFinalStateUnknown{Key: key})
		}
		w.heard(r, "Added a/x=1 initial", "Deleted a/x=1")
	})
}

func TestBrokenFeedsFailTheStartAndSayWhy(t *testing.T) {
	fromFactory := func(w *world, newFactory func(string) (namespaceFactory, error)) feed {
		return informerset.FromFactory(informerset.NewFactories(newFactory), w.maps.pick, feedOptions{})
	}
	for reason, newFeed := range map[string]func(*world) feed{
		"no credentials": func(w *world) feed {
			return fromFactory(w, func(string) (namespaceFactory, error) { return namespaceFactory{}, errors.New("no credentials") })
		},
		"factory panics": func(w *world) feed {
			return fromFactory(w, func(string) (namespaceFactory, error) { panic("factory panics") })
		},
		"client panics": func(*world) feed {
			return informerset.Reflector(func(string) client { panic("client panics") }, feedOptions{})
		},
		"nil informer": func(*world) feed {
			return informerset.FromInformer(func(string) cache.SharedIndexInformer { return nil }, feedOptions{})
		},
		"the Set must be the one to start the informer": func(w *world) feed {
			running := w.maps.newInformer("a")
			go running.RunWithContext(w.Context())
			synctest.Wait()
			return informerset.FromInformer(func(string) cache.SharedIndexInformer { return running }, feedOptions{})
		},
	} {
		t.Run(reason, func(t *testing.T) {
			inBubble(t, func(w *world) {
				_, err := informerset.Watch(w.set, "configmaps", newFeed(w))
				w.ok(err)
				w.run()
				w.says(w.lc.Add(w.briefly(), "a"), "configmaps", reason)
				w.isNow("a", lifecycle.Failed)
			})
		})
	}
}

func TestAStartThatTimesOutSaysWhichKindHadNoAnswer(t *testing.T) {
	inBubble(t, func(w *world) {
		w.maps.hold("")
		w.watch(w.maps, feedOptions{})
		w.run()
		w.says(w.lc.Add(w.Context(), "a"), "configmaps", "no answer")
	})
}
