package informerset_test

import (
	"context"
	"errors"
	"io"
	"net/url"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

// An informerFeed makes a feed on the informers that newInformer returns for each namespace.
type informerFeed func(newInformer func(namespace string) cache.SharedIndexInformer) feed

// withEachInformerFeed runs test with each feed that takes the user's own informers.
func withEachInformerFeed(t *testing.T, test func(*fixture, informerFeed)) {
	for name, feedOf := range map[string]informerFeed{
		"FromInformer": func(newInformer func(string) cache.SharedIndexInformer) feed {
			return informerset.FromInformer(newInformer, feedOptions{})
		},
		"FromFactory": func(newInformer func(string) cache.SharedIndexInformer) feed {
			pick := func(factory namespaceFactory) cache.SharedIndexInformer {
				create := func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
					return newInformer(factory.namespace)
				}
				return factory.InformerFor(&object{}, create)
			}
			return informerset.FromFactory(informerset.NewFactories(newNamespaceFactory), pick, feedOptions{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withReflector(t, func(f *fixture) { test(f, feedOf) })
		})
	}
}

func TestHandlersReceiveAnInformersResyncs(t *testing.T) {
	withEachInformerFeed(t, func(f *fixture, feedOf informerFeed) {
		const period = 10 * time.Second
		f.configMaps.put("a/x", "1")
		rec := record(f.watchFeed(feedOf(func(namespace string) cache.SharedIndexInformer {
			listWatch := listWatchOf(f.configMaps.client(namespace))
			return cache.NewSharedIndexInformer(listWatch, &object{}, period, cache.Indexers{})
		})))
		f.run()
		f.add("a")
		time.Sleep(period / 2)
		f.expectEvents(rec, "Added a/x=1 initial")
		for range 2 {
			time.Sleep(period)
			f.expectEvents(rec, "Updated a/x=1 was 1")
		}
	})
}

func TestAnInformersErrorThatWrapsEOFIsReported(t *testing.T) {
	withEachInformerFeed(t, func(f *fixture, feedOf informerFeed) {
		f.configMaps.Fail(&url.Error{Op: "Get", URL: "/api/v1/configmaps", Err: io.EOF})
		f.watchFeed(feedOf(f.configMaps.newInformer))
		f.runWithSource().Add("a", "")
		f.expectPhaseWithin(2*time.Second, "a", lifecycle.Failed, "/api/v1/configmaps", "EOF")
		f.configMaps.Heal()
		assert.NoError(f, f.awaitPhase("a", lifecycle.Active))
	})
}

func TestAnInformersExpiredWatchIsNoFailure(t *testing.T) {
	withEachInformerFeed(t, func(f *fixture, feedOf informerFeed) {
		var isExpired atomic.Bool
		f.configMaps.onWatch = func(req request) (watch.Interface, error) {
			if req.SendInitialEvents == nil && isExpired.Swap(false) {
				return nil, apierrors.NewResourceExpired("too old")
			}
			return req.watch()
		}
		view := f.watchFeed(feedOf(f.configMaps.newInformer))
		f.run()
		f.add("a")
		time.Sleep(time.Minute)
		changes := f.countStatusChanges()

		// After a 429, an informer resumes its watch without a list. It then gets a 410 in answer to the request.
		f.configMaps.Fail(errThrottled)
		synctest.Wait()
		isExpired.Store(true)
		f.configMaps.Heal()
		f.configMaps.put("a/x", "1")
		time.Sleep(time.Minute)
		assert.Equal(f, false, isExpired.Load(), "the informer has yet to resume its watch")
		assert.Equal(f, 0, changes.Load(), "changes of status")
		f.expectObjects(view, "a", "a/x=1")
	})
}

// A tappedInformer lets a test send notifications of its own.
type tappedInformer struct {
	cache.SharedIndexInformer
	handler cache.ResourceEventHandler
}

func (i *tappedInformer) AddEventHandler(h cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	i.handler = h
	return i.SharedIndexInformer.AddEventHandler(h)
}

func TestATombstoneWithoutAnObjectStillDeletes(t *testing.T) {
	withEachInformerFeed(t, func(f *fixture, feedOf informerFeed) {
		f.configMaps.put("a/x", "1")
		informer := &tappedInformer{SharedIndexInformer: f.configMaps.newInformer("a")}
		view := f.watchFeed(feedOf(func(string) cache.SharedIndexInformer { return informer }))
		rec := record(view)
		f.run()
		f.add("a")
		for _, key := range []string{"a/x", "a/x", "a/unknown", "not/a/key"} {
			informer.handler.OnDelete(cache.DeletedFinalStateUnknown{Key: key})
		}
		f.expectEvents(rec, "Added a/x=1 initial", "Deleted a/x=1")
		f.expectObjects(view, "a")
	})
}

// A lateInformer always does what a stopping informer sometimes does: it lets no
// handler be removed until that has taken one last notification.
type lateInformer struct{ tappedInformer }

func (i *lateInformer) RemoveEventHandler(registration cache.ResourceEventHandlerRegistration) error {
	i.handler.OnAdd(newObject("a/late", "1"), false)
	return i.SharedIndexInformer.RemoveEventHandler(registration)
}

func TestANotificationDuringAStopNeitherBlocksItNorReachesHandlers(t *testing.T) {
	withReflector(t, func(f *fixture) {
		f.useSetAlone()
		f.configMaps.put("a/x", "1")
		rec := record(f.watchFeed(informerset.FromInformer(func(namespace string) cache.SharedIndexInformer {
			return &lateInformer{tappedInformer{SharedIndexInformer: f.configMaps.newInformer(namespace)}}
		}, feedOptions{})))
		assert.NoError(f, f.set.Add(f.Context(), "a"))
		assert.NoError(f, f.set.Remove(f.shortContext(), "a"))
		f.expectEvents(rec, "Added a/x=1 initial", "LeftScope a/x=1 removed")
	})
}

// A generatedFactory stands for a factory of a project's own type.
type generatedFactory struct {
	namespaceFactory
	shutDown func()
}

func (g *generatedFactory) Shutdown() {
	g.namespaceFactory.Shutdown()
	g.shutDown()
}

func TestEachRunHasOneFactoryAndRemoveWaitsForItsShutdown(t *testing.T) {
	withReflector(t, func(f *fixture) {
		calls := &recorder{}
		shutDownSlowly := func() {
			time.Sleep(5 * time.Second)
			calls.note("shut down")
		}
		factories := informerset.NewFactories(func(namespace string) (*generatedFactory, error) {
			calls.note("made")
			factory, err := newNamespaceFactory(namespace)
			return &generatedFactory{namespaceFactory: factory, shutDown: shutDownSlowly}, err
		})
		f.newFeed = func(s *server, opts feedOptions) feed {
			pick := func(factory *generatedFactory) cache.SharedIndexInformer { return s.pick(factory.namespaceFactory) }
			return informerset.FromFactory(factories, pick, opts)
		}
		f.watch(f.configMaps, feedOptions{})
		f.watch(f.secrets, feedOptions{})
		f.run()
		for range 2 {
			f.add("a")
			assert.ErrorContains(f, f.lc.Remove(f.shortContext(), "a"), "informer factory to shut down")
			f.remove("a")
			assert.Equal(f, []string{"made", "shut down"}, calls.take(), "calls")
		}
	})
}

// useFilledFactories makes factories that have both informers from the start, as when the user gives those
// indexers or transforms.
func useFilledFactories(f *fixture) {
	f.newFeed = feedsOf(informerset.NewFactories(func(namespace string) (namespaceFactory, error) {
		factory, err := newNamespaceFactory(namespace)
		f.configMaps.pick(factory)
		f.secrets.pick(factory)
		return factory, err
	}))
}

func TestInformersThatStartWithTheirFactory(t *testing.T) {
	t.Run("report their errors", func(t *testing.T) {
		withReflector(t, func(f *fixture) {
			useFilledFactories(f)
			f.watch(f.configMaps, feedOptions{})
			f.watch(f.secrets, feedOptions{})
			f.run()
			for range 10 {
				for _, s := range []*server{f.configMaps, f.secrets} {
					s.Fail(errForbidden)
					// The error must arrive before the informer's first retry.
					ctx, cancel := context.WithTimeout(f.Context(), 500*time.Millisecond)
					assert.ErrorIs(f, f.lc.Add(ctx, "a"), errForbidden)
					cancel()
					f.remove("a")
					s.Heal()
				}
			}
			f.add("a")
		})
	})
	t.Run("can be declared late", func(t *testing.T) {
		withReflector(t, func(f *fixture) {
			useFilledFactories(f)
			f.secrets.put("a/x", "s")
			f.watch(f.configMaps, feedOptions{})
			f.run()
			f.add("a")
			late := f.watch(f.secrets, feedOptions{})
			assert.NoError(f, late.Wait(f.Context(), "a"))
			f.expectObjects(late, "a", "a/x=s")
		})
	})
}

func TestALateKindWhoseErrorsGoElsewhereStillDegradesTheKey(t *testing.T) {
	withReflector(t, func(f *fixture) {
		f.newFeed = feedsOf(informerset.NewFactories(func(namespace string) (namespaceFactory, error) {
			factory, _ := newNamespaceFactory(namespace)
			// The default handler compares the bubble's clock with the real one, and sleeps.
			return factory, f.secrets.pick(factory).SetWatchErrorHandler(func(*cache.Reflector, error) {})
		}))
		f.secrets.Fail(errForbidden)
		f.watch(f.configMaps, feedOptions{})
		f.run()
		f.add("a")
		late := f.watch(f.secrets, feedOptions{})
		assert.ErrorContains(f, f.awaitPhase("a", lifecycle.Degraded), "secrets")
		err := late.Wait(f.shortContext(), "a")
		assert.ErrorIs(f, err, informerset.ErrNotSynced)
		assert.Equal(f, false, errors.Is(err, context.DeadlineExceeded), "Wait hung")
		f.secrets.Heal()
		assert.NoError(f, f.awaitPhase("a", lifecycle.Active))
	})
}
