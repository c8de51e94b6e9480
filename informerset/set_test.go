package informerset_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func TestStructKeysMaySpanNamespaces(t *testing.T) {
	type cluster struct{ region, name string }
	inBubble(t, func(w *world) {
		east, west := cluster{"east", "one"}, cluster{"west", "one"}
		servers := map[cluster]*server{east: w.maps, west: w.secrets}
		w.maps.put("a/x", "1")
		w.maps.put("b/x", "2")
		w.secrets.put("a/x", "3")
		set := informerset.New(informerset.Options[cluster]{})
		defer func() { w.ok(set.Close()) }()
		v, err := informerset.Watch(set, "configmaps", informerset.Reflector(func(c cluster) client { return servers[c].client("") }, feedOptions{}))
		w.ok(err)
		w.ok(set.Add(w.Context(), east))
		w.ok(set.Add(w.Context(), west))

		obj, err := v.Get(east, "b/x")
		w.ok(err)
		w.equal("object", describe(obj), "b/x=2")
		_, err = v.Get(east, "x")
		w.says(err, "namespace/name")
		all, err := v.ListAll()
		w.ok(err)
		w.equal("all", describeAll(all), []string{"a/x=1", "a/x=3", "b/x=2"})
		w.ok(set.Remove(w.Context(), west))
		_, err = v.List(west)
		w.is(err, informerset.ErrNotWatched)
	})
}

func TestASharedViewIsOptionalOnlyIfAllSaySo(t *testing.T) {
	inBubble(t, func(w *world) {
		w.maps.fail("", errForbidden)
		optional := w.watch(w.maps, feedOptions{Optional: true, LabelSelector: "a=1,b=2"})
		w.equal("same View", optional == w.watch(w.maps, feedOptions{LabelSelector: "b=2, a=1"}), true)
		w.run()
		w.is(w.lc.Add(w.Context(), "a"), errForbidden)
	})
}

func TestAnAliasedKeyWaitsForThePreviousRunToStop(t *testing.T) {
	inBubble(t, func(w *world) {
		w.useSet(setOptions{Alias: func(string) string { return "shared" }})
		w.maps.put("shared/x", "1")
		v, r := w.watch(w.maps, feedOptions{}), &recorder{}
		v.Handle(func(ctx context.Context, e event) {
			if e.Type == informerset.LeftScope {
				time.Sleep(5 * time.Second)
			}
			r.hear(ctx, e)
		})
		w.run()
		w.add("a")
		w.is(w.lc.Remove(w.briefly(), "a"), context.DeadlineExceeded)
		w.is(w.lc.Add(w.briefly(), "b"), context.DeadlineExceeded)
		w.unknown(v, "shared", informerset.ErrNotSynced)
		w.add("b")
		w.heard(r, "Added shared/x=1 initial", "LeftScope shared/x=1 removed", "Added shared/x=1 initial")
	})
}

func TestWatchRefusesBadInput(t *testing.T) {
	inBubble(t, func(w *world) {
		factories := informerset.NewFactories(newNamespaceFactory)
		for _, c := range []struct {
			feed feed
			want string
		}{
			{feed{}, "zero value"},
			{w.feed(w.maps, feedOptions{LabelSelector: "a in ("}), `invalid label selector "a in ("`},
			{w.feed(w.maps, feedOptions{FieldSelector: "nonsense"}), `invalid field selector "nonsense"`},
			{informerset.FromFactory(factories, w.maps.pick, feedOptions{FieldSelector: "a=b"}), "FieldSelector cannot"},
			{informerset.Reflector((func(string) client)(nil), feedOptions{}), "nil argument"},
			{informerset.FromFactory(factories, nil, feedOptions{}), "nil argument"},
			{informerset.FromFactory[string](nil, w.maps.pick, feedOptions{}), "nil argument"},
			{informerset.FromFactory(informerset.NewFactories[string, namespaceFactory](nil), w.maps.pick, feedOptions{}), "nil argument"},
			{informerset.FromInformer((func(string) cache.SharedIndexInformer)(nil), feedOptions{}), "nil argument"},
		} {
			_, err := informerset.Watch(w.set, "configmaps", c.feed)
			w.says(err, "configmaps", c.want)
		}
		_, err := informerset.Watch(w.set, "", w.feed(w.maps, feedOptions{}))
		w.says(err, "resource name is empty")
		_, err = informerset.Watch(nil, "configmaps", w.feed(w.maps, feedOptions{}))
		w.says(err, "Set is nil")
	})
}

func TestBadKeysNeverReachTheServer(t *testing.T) {
	inBubble(t, func(w *world) {
		w.watch(w.maps, feedOptions{})
		w.says(w.set.Add(w.Context(), ""), "all namespaces")
		w.says(w.set.Add(w.Context(), "Not/Valid"), "invalid namespace name")

		w.useSet(setOptions{Alias: func(key string) string { return key[1:] }})
		w.watch(w.maps, feedOptions{})
		w.run()
		for key, want := range map[string]string{"a": "all namespaces", "a_": "invalid namespace name"} {
			err := w.lc.Add(w.Context(), key)
			w.says(err, want)
			w.equal("permanent", lifecycle.IsPermanent(err), true)
		}
		w.equal("requests", len(w.maps.seen()), 0)
	})
}

func TestMisuseIsExplained(t *testing.T) {
	for name, test := range map[string]func(*world){
		"Add on a registered Set": func(w *world) {
			w.run()
			w.says(w.set.Add(w.Context(), "a"), "registered on a Lifecycle")
		},
		"HandleScope without the Set": func(w *world) {
			w.ok(w.lc.Register("consumer", handleScope(w.watch(w.maps, feedOptions{}), func(context.Context, event) {})))
			w.runWith(nil)
			w.says(w.lc.Add(w.Context(), "a"), "neither registered on a Lifecycle nor given a key")
		},
		"nil handlers and scopes": func(w *world) {
			w.maps.put("a/x", "1")
			v := w.watch(w.maps, feedOptions{})
			_, err := v.HandleScope(nil, func(context.Context, event) {})
			w.says(err, "Scope is nil")
			v.Handle(nil)
			w.run(handleScope(v, nil))
			w.says(w.lc.Add(w.Context(), "a"), "consumer0", "Handler is nil")
			w.says(w.reaches("a", lifecycle.Failed), "handler 1: a/x: the Handler is nil")
		},
		"the wrong object type": func(w *world) {
			w.maps.put("a/x", "1")
			v, err := informerset.Watch(w.set, "pods", informerset.Reflector(w.maps.client, informerset.FeedOptions[*corev1.Pod]{}))
			w.ok(err)
			w.run()
			w.add("a")
			w.says(w.reaches("a", lifecycle.Degraded), "*v1.ConfigMap", "*v1.Pod")
			_, err = v.ListAll()
			w.is(err, informerset.ErrNotSynced)
		},
	} {
		t.Run(name, func(t *testing.T) { inBubble(t, test) })
	}
}

func TestAnUnknownEventTypePrintsItsNumber(t *testing.T) {
	if got := fmt.Sprint(informerset.EventType(0), informerset.LeftScope+1); got != "EventType(0) EventType(5)" {
		t.Errorf("got %q", got)
	}
}

func TestASetLearnsItsOwnerFromAScopeAndKnowsNothingUntilThen(t *testing.T) {
	inBubble(t, func(w *world) {
		w.maps.put("a/x", "1")
		v := w.watch(w.maps, feedOptions{})
		w.unknown(v, "a", informerset.ErrNotSynced)
		_, err := v.ListAll()
		w.is(err, informerset.ErrNotSynced)

		w.ok(w.lc.Register("wrapper", lifecycle.StartFunc[string](w.set.Start)))
		w.runWith(nil)
		w.add("a")
		all, err := v.ListAll()
		w.ok(err)
		w.equal("all objects", describeAll(all), []string{"a/x=1"})
		w.unknown(v, "b", informerset.ErrNotWatched)
	})
}
