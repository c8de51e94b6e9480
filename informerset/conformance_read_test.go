package informerset_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func byValue(obj *object) []string { return []string{obj.Labels["value"]} }

func readsFollowTheServer(w *world) {
	w.maps.put("a/x", "1")
	w.maps.put("b/x", "2")
	w.maps.put("c/x", "3")
	v := w.watch(w.maps, feedOptions{})
	w.run()
	w.add("a", "b", "empty")

	for _, name := range []string{"x", "a/x"} {
		obj, err := v.Get("a", name)
		w.ok(err)
		w.equal(name, describe(obj), "a/x=1")
	}
	for _, name := range []string{"y", "b/x", ""} {
		_, err := v.Get("a", name)
		w.equal("NotFound for "+name, apierrors.IsNotFound(err), true)
	}
	w.holds(v, "empty")

	w.maps.put("a/y", "4")
	w.maps.put("b/x", "5")
	w.maps.delete("a/x")
	w.holds(v, "a", "a/y=4")
	all, err := v.ListAll()
	w.ok(err)
	w.equal("all", describeAll(all), []string{"a/y=4", "b/x=5"})
	w.ok(v.Wait(w.Context(), "a"))
}

func unwatchedKeysAreNotAbsent(w *world) {
	w.maps.put("a/x", "1")
	v := w.watch(w.maps, feedOptions{})
	w.run()
	w.unknown(v, "a", informerset.ErrNotWatched)
	w.add("a")
	w.unknown(v, "", informerset.ErrNotWatched)
	w.remove("a")
	w.unknown(v, "a", informerset.ErrNotWatched)
	w.is(v.Wait(w.Context(), "a"), informerset.ErrNotWatched)
}

func listAllWaitsForTheSource(w *world) {
	w.maps.put("a/x", "1")
	v := w.watch(w.maps, feedOptions{})
	w.ok(w.lc.Register("informers", w.set))
	_, err := v.ListAll()
	w.is(err, informerset.ErrNotSynced)

	src := &manualSource{}
	w.runWith(src)
	src.Add("a", "")
	src.Report(errRefused)
	w.ok(w.reaches("a", lifecycle.Active))
	_, err = v.ListAll()
	w.is(err, informerset.ErrNotSynced)
	w.is(err, errRefused)
	w.unknown(v, "b", informerset.ErrNotSynced)

	src.Synced()
	all, err := v.ListAll()
	w.ok(err)
	w.equal("all", describeAll(all), []string{"a/x=1"})
	w.unknown(v, "b", informerset.ErrNotWatched)

	w.shutDown()
	_, err = v.ListAll()
	w.is(err, informerset.ErrNotSynced)
}

func listAllWaitsForEveryKey(w *world) {
	w.maps.put("a/x", "1")
	w.maps.put("b/x", "2")
	release := w.maps.hold("b")
	v := w.watch(w.maps, feedOptions{})
	w.run()
	w.add("a")
	w.is(w.lc.Add(w.briefly(), "b"), context.DeadlineExceeded)

	w.unknown(v, "b", informerset.ErrNotSynced)
	_, err := v.ListAll()
	w.is(err, informerset.ErrNotSynced)
	objs, missing := v.ListSynced()
	w.equal("synced", describeAll(objs), []string{"a/x=1"})
	w.equal("missing", missing, []string{"b"})

	release()
	w.add("b")
	objs, err = v.ListAll()
	w.ok(err)
	w.equal("all", describeAll(objs), []string{"a/x=1", "b/x=2"})
}

func nothingShowsUntilAllKindsHaveSynced(w *world) {
	w.maps.put("a/x", "1")
	w.secrets.put("a/x", "s")
	release := w.secrets.hold("")
	maps, secrets := w.watch(w.maps, feedOptions{}), w.watch(w.secrets, feedOptions{})
	r := record(maps)
	maps.Handle(func(_ context.Context, e event) {
		if _, err := secrets.Get(e.Key, "x"); err != nil {
			w.Errorf("a handler cannot read the other kind: %v", err)
		}
	})
	w.run()
	w.is(w.lc.Add(w.briefly(), "a"), context.DeadlineExceeded)
	w.maps.put("a/x", "2")
	w.heard(r)
	w.unknown(maps, "a", informerset.ErrNotSynced)
	_, missing := maps.ListSynced()
	w.equal("missing", missing, []string{"a"})

	release()
	w.add("a")
	w.equal("events by the time Add returns", r.take(), []string{"Added a/x=2 initial"})
}

func indexesServePresentAndFutureKeys(w *world) {
	w.maps.put("a/x", "1")
	w.maps.put("a/y", "1")
	w.maps.put("b/x", "1")
	v := w.watch(w.maps, feedOptions{})
	finds := func(key, index, value string, want ...string) {
		w.Helper()
		synctest.Wait()
		objs, err := v.ByIndex(key, index, value)
		w.ok(err)
		w.equal(index+" "+value, describeAll(objs), want)
	}
	w.ok(v.AddIndex("before", byValue))
	release := w.maps.hold("")
	w.run()
	w.is(w.lc.Add(w.briefly(), "a"), context.DeadlineExceeded)
	w.ok(v.AddIndex("during", byValue))
	release()
	w.add("a")
	var calls atomic.Int64
	w.ok(v.AddIndex("after", func(obj *object) []string {
		calls.Add(1)
		return byValue(obj)
	}))
	finds("a", "after", "1", "a/x=1", "a/y=1")
	finds("a", "after", "2")
	w.equal("calls to build the index", calls.Load(), int64(2))

	w.add("b")
	for _, index := range []string{"before", "during", "after"} {
		finds("a", index, "1", "a/x=1", "a/y=1")
		finds("b", index, "1", "b/x=1")
	}
	w.maps.put("a/x", "2")
	w.maps.delete("a/y")
	finds("a", "before", "1")
	finds("a", "before", "2", "a/x=2")

	_, err := v.ByIndex("a", "nameless", "1")
	w.says(err, `no index is named "nameless"`)
	w.says(v.AddIndex("before", byValue), "duplicate")
	w.says(v.AddIndex("", byValue), "needs a name")
	w.says(v.AddIndex("nil", nil), "a function")
}

func aPanickingIndexFailsOnlyItsQueries(w *world) {
	v := w.watch(w.maps, feedOptions{})
	w.ok(v.AddIndex("value", func(obj *object) []string {
		if obj.Labels["value"] == "bad" {
			panic("boom")
		}
		return byValue(obj)
	}))
	w.run()
	w.add("a")
	_, err := v.ByIndex("a", "value", "1")
	w.ok(err)

	w.maps.put("a/x", "bad")
	w.holds(v, "a", "a/x=bad")
	_, err = v.ByIndex("a", "value", "1")
	w.says(err, "index value", "boom")

	w.maps.put("a/x", "1")
	synctest.Wait()
	objs, err := v.ByIndex("a", "value", "1")
	w.ok(err)
	w.equal("indexed", describeAll(objs), []string{"a/x=1"})
}

func generatedListersWork(w *world) {
	w.maps.put("a/x", "1")
	w.maps.put("a/y", "2")
	w.maps.put("b/x", "3")
	v := w.watch(w.maps, feedOptions{})
	w.run()
	w.add("a", "b")
	indexer, err := v.Indexer("a")
	w.ok(err)
	lister := corelisters.NewConfigMapLister(indexer)

	objs, err := lister.List(labels.Everything())
	w.ok(err)
	w.equal("all", describeAll(objs), []string{"a/x=1", "a/y=2"})
	objs, err = lister.ConfigMaps("a").List(labels.SelectorFromSet(labels.Set{"value": "2"}))
	w.ok(err)
	w.equal("selected", describeAll(objs), []string{"a/y=2"})
	objs, err = lister.ConfigMaps("b").List(labels.Everything())
	w.ok(err)
	w.equal("another namespace", describeAll(objs), []string{})
	obj, err := lister.ConfigMaps("a").Get("x")
	w.ok(err)
	w.equal("x", describe(obj), "a/x=1")
	_, err = lister.ConfigMaps("a").Get("z")
	w.equal("NotFound", apierrors.IsNotFound(err), true)

	w.remove("a")
	_, err = lister.ConfigMaps("a").Get("x")
	w.is(err, informerset.ErrNotWatched)
}

func theIndexerIsCompleteAndReadOnly(w *world) {
	w.maps.put("a/x", "1")
	w.maps.put("a/y", "2")
	v := w.watch(w.maps, feedOptions{})
	w.ok(v.AddIndex("value", byValue))
	w.ok(v.AddIndex("both", func(obj *object) []string { return []string{"all", obj.Name} }))
	w.run()
	w.add("a")
	x, err := v.Indexer("a")
	w.ok(err)
	sorted := func(s []string) []string { return slices.Sorted(slices.Values(s)) }
	probe := newObject("a/x", "2")

	w.equal("keys", sorted(x.ListKeys()), []string{"a/x", "a/y"})
	w.equal("values", sorted(x.ListIndexFuncValues("value")), []string{"1", "2"})
	w.equal("namespaces", x.ListIndexFuncValues(cache.NamespaceIndex), []string{"a"})
	keys, err := x.IndexKeys("value", "2")
	w.ok(err)
	w.equal("index keys", keys, []string{"a/y"})
	union, err := x.Index("both", probe)
	w.ok(err)
	w.equal("size of the union", len(union), 2)
	_, found, err := x.Get(probe)
	w.ok(err)
	w.equal("found", found, true)
	_, err = x.Index("nameless", probe)
	w.says(err, "no index")
	_, err = x.Index("value", "text")
	w.says(err, "cannot take a string")

	for _, err := range []error{x.Add(probe), x.Update(probe), x.Delete(probe), x.Replace(nil, ""), x.Resync(), x.AddIndexers(nil)} {
		w.says(err, "read-only")
	}
	w.holds(v, "a", "a/x=1", "a/y=2")
}

func labelSelectorsFilterReadsAndEvents(w *world) {
	w.maps.put("a/x", "in")
	w.maps.put("a/y", "out")
	selected, all := w.watch(w.maps, feedOptions{LabelSelector: "value=in"}), w.watch(w.maps, feedOptions{})
	r := record(selected)
	w.run()
	w.add("a")
	w.heard(r, "Added a/x=in initial")
	w.maps.put("a/x", "out")
	w.maps.put("a/y", "in")
	w.heard(r, "Deleted a/x=in", "Added a/y=in")
	w.holds(selected, "a", "a/y=in")
	w.holds(all, "a", "a/x=out", "a/y=in")
	w.maps.delete("a/x")
	w.heard(r)
}

func selectorsReachTheServer(w *world) {
	w.watch(w.maps, feedOptions{LabelSelector: "value=1", FieldSelector: "metadata.name=x"})
	w.run()
	w.add("a")
	requests := w.maps.seen()
	w.equal("there were requests", len(requests) > 0, true)
	for _, opts := range requests {
		w.equal("selectors", []string{opts.LabelSelector, opts.FieldSelector}, []string{"value=1", "metadata.name=x"})
	}
}

func transformsShapeWhatIsHeld(w *world) {
	w.maps.put("a/x", "1")
	plain := w.watch(w.maps, feedOptions{})
	shouting := w.watch(w.maps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
		obj := raw.(*object).DeepCopy()
		obj.Labels["value"] += "!"
		return obj, nil
	}})
	r := record(shouting)
	w.run()
	w.add("a")
	w.holds(plain, "a", "a/x=1")
	w.maps.put("a/x", "2")
	w.maps.delete("a/x")
	w.heard(r, "Added a/x=1! initial", "Updated a/x=2! was 1!", "Deleted a/x=2!")
}

func malformedObjectsDegradeButNeverLookAbsent(w *world) {
	w.maps.put("a/good", "1")
	v := w.watch(w.maps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
		switch obj := raw.(*object); obj.Labels["value"] {
		case "error":
			return nil, errors.New("unreadable")
		case "missing":
			return nil, errNoKind
		case "panic":
			panic("boom")
		case "nil":
			return nil, nil
		default:
			return obj, nil
		}
	}})
	r := record(v)
	w.run()
	w.add("a")
	w.heard(r, "Added a/good=1 initial")

	for value, reason := range map[string]string{"error": "unreadable", "missing": "not found", "panic": "boom", "nil": "returned nil"} {
		w.maps.put("a/x", value)
		w.says(w.reaches("a", lifecycle.Degraded), "configmaps a/x", reason)
		w.holds(v, "a", "a/good=1")
		_, getErr := v.Get("a", "x")
		_, listErr := v.ListAll()
		w.is(listErr, informerset.ErrNotSynced)
		for _, err := range []error{getErr, listErr} {
			w.says(err, "malformed", reason)
			w.equal("NotFound", apierrors.IsNotFound(err), false)
		}
		w.maps.delete("a/x")
		w.isNow("a", lifecycle.Active)
	}

	w.maps.put("a/good", "error")
	w.isNow("a", lifecycle.Degraded)
	all, err := v.ListAll()
	w.ok(err)
	w.equal("the last good version", describeAll(all), []string{"a/good=1"})
	w.maps.put("a/good", "2")
	w.isNow("a", lifecycle.Active)
	w.maps.put("a/good", "error")
	w.maps.delete("a/good")
	w.heard(r, "Updated a/good=2 was 1", "Deleted a/good=2")
}
