package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

func TestStructKeysMaySpanNamespaces(t *testing.T) {
	type cluster struct{ region, name string }
	withReflector(t, func(f *fixture) {
		east := cluster{region: "east", name: "one"}
		west := cluster{region: "west", name: "one"}
		servers := map[cluster]*server{east: f.configMaps, west: f.secrets}
		f.configMaps.put("a/x", "1")
		f.configMaps.put("b/x", "2")
		f.secrets.put("a/x", "3")
		set := informerset.New(informerset.Options[cluster]{})
		defer func() { assert.NoError(f, set.Close()) }()
		clientFor := func(c cluster) client { return servers[c].client(metav1.NamespaceAll) }
		view, err := informerset.Watch(set, "configmaps", informerset.Reflector(clientFor, feedOptions{}))
		assert.NoError(f, err)
		assert.NoError(f, set.Add(f.Context(), east))
		assert.NoError(f, set.Add(f.Context(), west))

		obj, err := view.Get(east, "b/x")
		assert.NoError(f, err)
		assert.Equal(f, "b/x=2", describe(obj), "object")
		_, err = view.Get(east, "x")
		assert.ErrorContains(f, err, "namespace/name")
		all, err := view.ListAll()
		assert.NoError(f, err)
		assert.Equal(f, []string{"a/x=1", "a/x=3", "b/x=2"}, describeAll(all), "all")
		assert.NoError(f, set.Remove(f.Context(), west))
		_, err = view.List(west)
		assert.ErrorIs(f, err, informerset.ErrNotWatched)
	})
}

func TestWatchRefusesBadInput(t *testing.T) {
	withReflector(t, func(f *fixture) {
		factories := informerset.NewFactories(newNamespaceFactory)
		noFactories := informerset.NewFactories[string, namespaceFactory](nil)
		pick := f.configMaps.pick
		for _, c := range []struct {
			feed feed
			want string
		}{
			{feed{}, "zero value"},
			{f.newFeed(f.configMaps, feedOptions{LabelSelector: "a in ("}), `invalid label selector "a in ("`},
			{f.newFeed(f.configMaps, feedOptions{FieldSelector: "nonsense"}), `invalid field selector "nonsense"`},
			{informerset.FromFactory(factories, pick, feedOptions{FieldSelector: "a=b"}), "FieldSelector cannot"},
			{informerset.Reflector((func(string) client)(nil), feedOptions{}), "nil argument"},
			{informerset.FromFactory(factories, nil, feedOptions{}), "nil argument"},
			{informerset.FromFactory[string](nil, pick, feedOptions{}), "nil argument"},
			{informerset.FromFactory(noFactories, pick, feedOptions{}), "nil argument"},
			{informerset.FromInformer((func(string) cache.SharedIndexInformer)(nil), feedOptions{}), "nil argument"},
		} {
			_, err := informerset.Watch(f.set, "configmaps", c.feed)
			assert.ErrorContains(f, err, "configmaps", c.want)
		}
		_, err := informerset.Watch(f.set, "", f.newFeed(f.configMaps, feedOptions{}))
		assert.ErrorContains(f, err, "resource name is empty")
		_, err = informerset.Watch(nil, "configmaps", f.newFeed(f.configMaps, feedOptions{}))
		assert.ErrorContains(f, err, "Set is nil")
	})
}

func TestBadKeysNeverReachTheServer(t *testing.T) {
	withReflector(t, func(f *fixture) {
		f.watch(f.configMaps, feedOptions{})
		assert.ErrorContains(f, f.set.Add(f.Context(), ""), "all namespaces")
		assert.ErrorContains(f, f.set.Add(f.Context(), "Not/Valid"), "invalid namespace name")

		f.useSet(setOptions{Alias: func(key string) string { return key[1:] }})
		f.watch(f.configMaps, feedOptions{})
		f.run()
		for key, want := range map[string]string{"a": "all namespaces", "a_": "invalid namespace name"} {
			err := f.lc.Add(f.Context(), key)
			assert.ErrorContains(f, err, want)
			assert.Equal(f, true, lifecycle.IsPermanent(err), "permanent")
		}
		assert.Equal(f, 0, len(f.configMaps.allRequests()), "requests")
	})
}

func TestMisuseIsExplained(t *testing.T) {
	for name, test := range map[string]func(*fixture){
		"Add on a registered Set": func(f *fixture) {
			f.run()
			assert.ErrorContains(f, f.set.Add(f.Context(), "a"), "registered on a Lifecycle")
		},
		"HandleScope without the Set": func(f *fixture) {
			consumer := handleScope(f.watch(f.configMaps, feedOptions{}), func(context.Context, event) {})
			assert.NoError(f, f.lc.Register("consumer", consumer))
			f.runLifecycle(nil)
			assert.ErrorContains(f, f.lc.Add(f.Context(), "a"), "neither registered on a Lifecycle nor given a key")
		},
		"nil handlers and scopes": func(f *fixture) {
			f.configMaps.put("a/x", "1")
			view := f.watch(f.configMaps, feedOptions{})
			_, err := view.HandleScope(nil, func(context.Context, event) {})
			assert.ErrorContains(f, err, "Scope is nil")
			view.Handle(nil)
			f.run(handleScope(view, nil))
			assert.ErrorContains(f, f.lc.Add(f.Context(), "a"), "consumer0", "Handler is nil")
			assert.ErrorContains(f, f.awaitPhase("a", lifecycle.Failed), "handler 1: a/x: the Handler is nil")
		},
		"the wrong object type": func(f *fixture) {
			f.configMaps.put("a/x", "1")
			mistyped := informerset.Reflector(f.configMaps.client, informerset.FeedOptions[*corev1.Pod]{})
			view, err := informerset.Watch(f.set, "pods", mistyped)
			assert.NoError(f, err)
			f.run()
			f.add("a")
			assert.ErrorContains(f, f.awaitPhase("a", lifecycle.Degraded), "*v1.ConfigMap", "*v1.Pod")
			_, err = view.ListAll()
			assert.ErrorIs(f, err, informerset.ErrNotSynced)
		},
	} {
		t.Run(name, func(t *testing.T) { withReflector(t, test) })
	}
}

func TestASetLearnsItsOwnerFromAScopeAndKnowsNothingUntilThen(t *testing.T) {
	withReflector(t, func(f *fixture) {
		f.configMaps.put("a/x", "1")
		view := f.watch(f.configMaps, feedOptions{})
		f.expectReadsFail(view, "a", informerset.ErrNotSynced)
		_, err := view.ListAll()
		assert.ErrorIs(f, err, informerset.ErrNotSynced)

		assert.NoError(f, f.lc.Register("wrapper", lifecycle.StartFunc[string](f.set.Start)))
		f.runLifecycle(nil)
		f.add("a")
		f.expectAllObjects(view, "a/x=1")
		f.expectReadsFail(view, "b", informerset.ErrNotWatched)
	})
}

func TestASetServesASecondLifecycleAfterTheFirstHasEnded(t *testing.T) {
	for name, first := range map[string]func(*fixture){
		"after running keys": func(f *fixture) {
			f.run()
			f.add("a")
		},
		"before its source synced": func(f *fixture) { f.runWithSource() },
	} {
		t.Run(name, func(t *testing.T) {
			withReflector(t, func(f *fixture) {
				f.configMaps.put("a/x", "1")
				f.configMaps.put("b/x", "2")
				view := f.watch(f.configMaps, feedOptions{})
				first(f)
				f.shutDown()
				_, err := view.ListAll()
				assert.ErrorIs(f, err, informerset.ErrNotSynced)

				f.lc = lifecycle.New[string](lifecycle.Options{})
				f.run()
				f.add("b")
				f.expectAllObjects(view, "b/x=2")
				f.expectPhase("b", lifecycle.Active)
				f.expectReadsFail(view, "a", informerset.ErrNotWatched)
			})
		})
	}
}

func TestAKeyThatReturnsDuringASlowFailingCleanupKeepsItsNewCache(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.configMaps.put("a/x", "1")
		view := f.watch(f.configMaps, feedOptions{})
		rec := record(view)
		tries := 0
		f.run(func(_ context.Context, s *scope) error {
			s.Defer(func(context.Context) error {
				time.Sleep(2 * time.Second)
				tries++
				rec.note(fmt.Sprint("cleanup ", tries))
				if tries < 3 {
					return errors.New("not yet")
				}
				return nil
			})
			return nil
		})
		f.add("a")
		assert.ErrorIs(f, f.lc.Remove(f.shortContext(), "a"), context.DeadlineExceeded)
		f.add("a")
		time.Sleep(time.Minute)
		f.configMaps.put("a/x", "2")
		f.expectEvents(rec, "Added a/x=1 initial", "cleanup 1", "cleanup 2", "cleanup 3",
			"LeftScope a/x=1 removed", "Added a/x=1 initial", "Updated a/x=2 was 1")
		f.expectObjects(view, "a", "a/x=2")
	})
}

func TestARecreatedNamespaceInheritsNoMalformedObject(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.configMaps.put("a/x", "1")
		view := f.watch(f.configMaps, feedOptions{Transform: func(runtime.Object) (*object, error) {
			return nil, errors.New("bad")
		}})
		source := f.runWithSource()
		source.Add("a", "1")
		source.Add("b", "1")
		source.Synced()
		assert.ErrorContains(f, f.awaitPhase("a", lifecycle.Degraded), "a/x")
		assert.NoError(f, f.awaitPhase("b", lifecycle.Active))
		f.configMaps.Gap(func() { f.configMaps.delete("a/x") })
		source.Add("a", "2")
		assert.NoError(f, f.lc.WaitSettled(f.Context()))
		f.expectPhase("a", lifecycle.Active)
		_, err := view.ListAll()
		assert.NoError(f, err)
	})
}

func TestAPinnedKeyIsWatchedUntilTheRootStops(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.configMaps.put("own/x", "1")
		f.secrets.Fail(errForbidden)
		synced := make(chan string, 10)
		f.useSet(setOptions{Synced: func(key string) { synced <- key }})
		configMaps := f.watch(f.configMaps, feedOptions{})
		secrets := f.watch(f.secrets, feedOptions{})
		f.runLifecycle(nil)
		assert.NoError(f, errors.Join(f.set.Pin(f.lc.Root(), "own"), f.set.Pin(f.lc.Root(), "own")))
		time.Sleep(time.Minute)
		f.expectObjects(configMaps, "own", "own/x=1")
		all, err := configMaps.ListAll()
		assert.NoError(f, err)
		assert.Equal(f, 1, len(all), "in all keys")
		assert.ErrorIs(f, secrets.Check("own"), informerset.ErrNotSynced)
		assert.ErrorContains(f, f.lc.Health().SourceErr, "secrets in own")

		for len(synced) > 0 {
			<-synced
		}
		f.secrets.Heal()
		assert.Equal(f, "own", <-synced, "the key that has synced")
		f.eventually("the problem ends", func() bool { return f.lc.Health().SourceErr == nil })
		f.shutDown()
		assert.ErrorIs(f, configMaps.Check("own"), informerset.ErrNotSynced)
	})
}

func TestASetLeavesNothingBehind(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.configMaps.put("a/x", "1")
		f.secrets.put("a/x", "s")
		configMaps := record(f.watch(f.configMaps, feedOptions{}))
		secrets := record(f.watch(f.secrets, feedOptions{}))
		lifecycletest.Check(f.T, "a", f.set)
		f.expectEventsOfCheck(configMaps, "a/x=1")
		f.expectEventsOfCheck(secrets, "a/x=s")
	})
}

func TestAScopesHandlerLeavesNothingBehind(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.configMaps.put("a/x", "1")
		rec := &recorder{}
		lifecycletest.Check(f.T, "a", handleScope(f.watch(f.configMaps, feedOptions{}), rec.handle), f.set)
		f.expectEventsOfCheck(rec, "a/x=1")
	})
}

// expectEventsOfCheck checks the events of obj during lifecycletest.Check. The start that Check cancels races with
// its replay, so it may add one more Added and LeftScope.
func (f *fixture) expectEventsOfCheck(rec *recorder, obj string) {
	f.Helper()
	added := "Added " + obj + " initial"
	left := "LeftScope " + obj + " removed"
	events := rec.take()
	want := []string{added, left, added, left, added}
	if len(events) > len(want) {
		want = append(want, left, added)
	}
	assert.Equal(f, want, events, "events")
}
