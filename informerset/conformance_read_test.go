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
	"k8s.io/apimachinery/pkg/watch"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func readsFollowTheServer(f *fixture) {
	f.configMaps.put("a/x", "1")
	f.configMaps.put("b/x", "2")
	f.configMaps.put("c/x", "3")
	view := f.watch(f.configMaps, feedOptions{})
	f.run()
	f.add("a", "b", "empty")

	for _, name := range []string{"x", "a/x"} {
		obj, err := view.Get("a", name)
		assert.NoError(f, err)
		assert.Equal(f, "a/x=1", describe(obj), name)
	}
	for _, name := range []string{"y", "b/x", ""} {
		_, err := view.Get("a", name)
		assert.Equal(f, true, apierrors.IsNotFound(err), "NotFound for "+name)
	}
	f.expectObjects(view, "empty")

	f.configMaps.put("a/y", "4")
	f.configMaps.put("b/x", "5")
	f.configMaps.delete("a/x")
	f.expectObjects(view, "a", "a/y=4")
	f.expectAllObjects(view, "a/y=4", "b/x=5")
	assert.NoError(f, view.Wait(f.Context(), "a"))
}

func unwatchedKeysAreNotAbsent(f *fixture) {
	f.configMaps.put("a/x", "1")
	view := f.watch(f.configMaps, feedOptions{})
	f.run()
	f.expectReadsFail(view, "a", informerset.ErrNotWatched)
	f.add("a")
	f.expectReadsFail(view, "", informerset.ErrNotWatched)
	f.remove("a")
	f.expectReadsFail(view, "a", informerset.ErrNotWatched)
	assert.ErrorIs(f, view.Wait(f.Context(), "a"), informerset.ErrNotWatched)
}

func listAllWaitsForTheSource(f *fixture) {
	f.configMaps.put("a/x", "1")
	view := f.watch(f.configMaps, feedOptions{})
	assert.NoError(f, f.lc.Register("informers", f.set))
	_, err := view.ListAll()
	assert.ErrorIs(f, err, informerset.ErrNotSynced)

	source := &manualSource{}
	f.runLifecycle(source)
	source.Add("a", "")
	source.Report(errRefused)
	assert.NoError(f, f.awaitPhase("a", lifecycle.Active))
	_, err = view.ListAll()
	assert.ErrorIs(f, err, informerset.ErrNotSynced)
	assert.ErrorIs(f, err, errRefused)
	f.expectReadsFail(view, "b", informerset.ErrNotSynced)

	source.Synced()
	f.expectAllObjects(view, "a/x=1")
	f.expectReadsFail(view, "b", informerset.ErrNotWatched)

	f.shutDown()
	_, err = view.ListAll()
	assert.ErrorIs(f, err, informerset.ErrNotSynced)
}

func listAllWaitsForEveryKey(f *fixture) {
	f.configMaps.put("a/x", "1")
	f.configMaps.put("b/x", "2")
	release := f.configMaps.Hold("b")
	view := f.watch(f.configMaps, feedOptions{})
	f.run()
	f.add("a")
	assert.ErrorIs(f, f.lc.Add(f.shortContext(), "b"), context.DeadlineExceeded)

	f.expectReadsFail(view, "b", informerset.ErrNotSynced)
	_, err := view.ListAll()
	assert.ErrorIs(f, err, informerset.ErrNotSynced)
	objs, missing := view.ListSynced()
	assert.Equal(f, []string{"a/x=1"}, describeAll(objs), "synced")
	assert.Equal(f, []string{"b"}, missing, "missing")

	release()
	f.add("b")
	f.expectAllObjects(view, "a/x=1", "b/x=2")
}

func nothingShowsUntilAllKindsHaveSynced(f *fixture) {
	f.configMaps.put("a/x", "1")
	f.secrets.put("a/x", "s")
	release := f.secrets.Hold("")
	configMaps := f.watch(f.configMaps, feedOptions{})
	secrets := f.watch(f.secrets, feedOptions{})
	rec := record(configMaps)
	configMaps.Handle(func(_ context.Context, e event) {
		if _, err := secrets.Get(e.Key, "x"); err != nil {
			f.Errorf("a handler cannot read the other kind: %v", err)
		}
	})
	f.run()
	assert.ErrorIs(f, f.lc.Add(f.shortContext(), "a"), context.DeadlineExceeded)
	f.configMaps.put("a/x", "2")
	f.expectEvents(rec)
	f.expectReadsFail(configMaps, "a", informerset.ErrNotSynced)
	_, missing := configMaps.ListSynced()
	assert.Equal(f, []string{"a"}, missing, "missing")

	release()
	f.add("a")
	assert.Equal(f, []string{"Added a/x=2 initial"}, rec.take(), "events by the time Add returns")
}

func indexesServePresentAndFutureKeys(f *fixture) {
	f.configMaps.put("a/x", "1")
	f.configMaps.put("a/y", "1")
	f.configMaps.put("b/x", "1")
	view := f.watch(f.configMaps, feedOptions{})
	finds := func(key, index, value string, want ...string) {
		f.Helper()
		synctest.Wait()
		objs, err := view.ByIndex(key, index, value)
		assert.NoError(f, err)
		assert.Equal(f, want, describeAll(objs), index+" "+value)
	}
	assert.NoError(f, view.AddIndex("before", byValue))
	release := f.configMaps.Hold("")
	f.run()
	assert.ErrorIs(f, f.lc.Add(f.shortContext(), "a"), context.DeadlineExceeded)
	assert.NoError(f, view.AddIndex("during", byValue))
	release()
	f.add("a")
	var calls atomic.Int64
	assert.NoError(f, view.AddIndex("after", func(obj *object) []string {
		calls.Add(1)
		return byValue(obj)
	}))
	finds("a", "after", "1", "a/x=1", "a/y=1")
	finds("a", "after", "2")
	assert.Equal(f, 2, calls.Load(), "calls to build the index")

	f.add("b")
	for _, index := range []string{"before", "during", "after"} {
		finds("a", index, "1", "a/x=1", "a/y=1")
		finds("b", index, "1", "b/x=1")
	}
	f.configMaps.put("a/x", "2")
	f.configMaps.delete("a/y")
	finds("a", "before", "1")
	finds("a", "before", "2", "a/x=2")

	_, err := view.ByIndex("a", "nameless", "1")
	assert.ErrorContains(f, err, `no index is named "nameless"`)
	assert.ErrorContains(f, view.AddIndex("before", byValue), "duplicate")
	assert.ErrorContains(f, view.AddIndex("", byValue), "needs a name")
	assert.ErrorContains(f, view.AddIndex("nil", nil), "a function")
}

func aPanickingIndexFailsOnlyItsQueries(f *fixture) {
	view := f.watch(f.configMaps, feedOptions{})
	assert.NoError(f, view.AddIndex("value", func(obj *object) []string {
		if obj.Labels["value"] == "bad" {
			panic("boom")
		}
		return byValue(obj)
	}))
	f.run()
	f.add("a")
	_, err := view.ByIndex("a", "value", "1")
	assert.NoError(f, err)

	f.configMaps.put("a/x", "bad")
	f.expectObjects(view, "a", "a/x=bad")
	_, err = view.ByIndex("a", "value", "1")
	assert.ErrorContains(f, err, "index value", "boom")

	f.configMaps.put("a/x", "1")
	synctest.Wait()
	objs, err := view.ByIndex("a", "value", "1")
	assert.NoError(f, err)
	assert.Equal(f, []string{"a/x=1"}, describeAll(objs), "indexed")
}

func generatedListersWork(f *fixture) {
	f.configMaps.put("a/x", "1")
	f.configMaps.put("a/y", "2")
	f.configMaps.put("b/x", "3")
	view := f.watch(f.configMaps, feedOptions{})
	f.run()
	f.add("a", "b")
	indexer, err := view.Indexer("a")
	assert.NoError(f, err)
	lister := corelisters.NewConfigMapLister(indexer)

	objs, err := lister.List(labels.Everything())
	assert.NoError(f, err)
	assert.Equal(f, []string{"a/x=1", "a/y=2"}, describeAll(objs), "all")
	objs, err = lister.ConfigMaps("a").List(labels.SelectorFromSet(labels.Set{"value": "2"}))
	assert.NoError(f, err)
	assert.Equal(f, []string{"a/y=2"}, describeAll(objs), "selected")
	objs, err = lister.ConfigMaps("b").List(labels.Everything())
	assert.NoError(f, err)
	assert.Equal(f, nil, describeAll(objs), "another namespace")
	obj, err := lister.ConfigMaps("a").Get("x")
	assert.NoError(f, err)
	assert.Equal(f, "a/x=1", describe(obj), "x")
	_, err = lister.ConfigMaps("a").Get("z")
	assert.Equal(f, true, apierrors.IsNotFound(err), "NotFound")

	f.remove("a")
	_, err = lister.ConfigMaps("a").Get("x")
	assert.ErrorIs(f, err, informerset.ErrNotWatched)
}

func theIndexerIsCompleteAndReadOnly(f *fixture) {
	f.configMaps.put("a/x", "1")
	f.configMaps.put("a/y", "2")
	view := f.watch(f.configMaps, feedOptions{})
	assert.NoError(f, view.AddIndex("value", byValue))
	assert.NoError(f, view.AddIndex("both", func(obj *object) []string { return []string{"all", obj.Name} }))
	f.run()
	f.add("a")
	indexer, err := view.Indexer("a")
	assert.NoError(f, err)
	sorted := func(s []string) []string { return slices.Sorted(slices.Values(s)) }
	probe := newObject("a/x", "2")

	assert.Equal(f, []string{"a/x", "a/y"}, sorted(indexer.ListKeys()), "keys")
	assert.Equal(f, []string{"1", "2"}, sorted(indexer.ListIndexFuncValues("value")), "values")
	assert.Equal(f, []string{"a"}, indexer.ListIndexFuncValues(cache.NamespaceIndex), "namespaces")
	keys, err := indexer.IndexKeys("value", "2")
	assert.NoError(f, err)
	assert.Equal(f, []string{"a/y"}, keys, "index keys")
	union, err := indexer.Index("both", probe)
	assert.NoError(f, err)
	assert.Equal(f, 2, len(union), "size of the union")
	_, found, err := indexer.Get(probe)
	assert.NoError(f, err)
	assert.Equal(f, true, found, "found")
	_, err = indexer.Index("nameless", probe)
	assert.ErrorContains(f, err, "no index")
	_, err = indexer.Index("value", "text")
	assert.ErrorContains(f, err, "cannot take a string")

	for _, err := range []error{
		indexer.Add(probe), indexer.Update(probe), indexer.Delete(probe),
		indexer.Replace(nil, ""), indexer.Resync(), indexer.AddIndexers(nil),
	} {
		assert.ErrorContains(f, err, "read-only")
	}
	f.expectObjects(view, "a", "a/x=1", "a/y=2")
}

func labelSelectorsFilterReadsAndEvents(f *fixture) {
	f.configMaps.put("a/x", "in")
	f.configMaps.put("a/y", "out")
	selected := f.watch(f.configMaps, feedOptions{LabelSelector: "value=in"})
	all := f.watch(f.configMaps, feedOptions{})
	rec := record(selected)
	f.run()
	f.add("a")
	f.expectEvents(rec, "Added a/x=in initial")
	f.configMaps.put("a/x", "out")
	f.configMaps.put("a/y", "in")
	f.expectEvents(rec, "Deleted a/x=in", "Added a/y=in")
	f.expectObjects(selected, "a", "a/y=in")
	f.expectObjects(all, "a", "a/x=out", "a/y=in")
	f.configMaps.delete("a/x")
	f.expectEvents(rec)
}

// The server ignores the selector here, as client-go's fakes do in a watch, so the View must apply it itself.
func labelSelectorsFilterWhatTheServerDoesNot(f *fixture) {
	f.configMaps.onList = func(req request) (*objectList, error) {
		req.LabelSelector = ""
		return req.list()
	}
	f.configMaps.onWatch = func(req request) (watch.Interface, error) {
		req.LabelSelector = ""
		return req.watch()
	}
	labelSelectorsFilterReadsAndEvents(f)
}

func selectorsReachTheServer(f *fixture) {
	f.watch(f.configMaps, feedOptions{LabelSelector: "value=1", FieldSelector: "metadata.name=x"})
	f.run()
	f.add("a")
	requests := f.configMaps.allRequests()
	assert.Equal(f, true, len(requests) > 0, "there were requests")
	for _, opts := range requests {
		assert.Equal(f, "value=1", opts.LabelSelector, "label selector")
		assert.Equal(f, "metadata.name=x", opts.FieldSelector, "field selector")
	}
}

func transformsShapeWhatIsHeld(f *fixture) {
	f.configMaps.put("a/x", "1")
	plain := f.watch(f.configMaps, feedOptions{})
	shouting := f.watch(f.configMaps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
		obj := raw.(*object).DeepCopy()
		obj.Labels["value"] += "!"
		return obj, nil
	}})
	rec := record(shouting)
	f.run()
	f.add("a")
	f.expectObjects(plain, "a", "a/x=1")
	f.configMaps.put("a/x", "2")
	f.configMaps.delete("a/x")
	f.expectEvents(rec, "Added a/x=1! initial", "Updated a/x=2! was 1!", "Deleted a/x=2!")
}

func malformedObjectsDegradeButNeverLookAbsent(f *fixture) {
	f.configMaps.put("a/good", "1")
	view := f.watch(f.configMaps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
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
	rec := record(view)
	f.run()
	f.add("a")
	f.expectEvents(rec, "Added a/good=1 initial")

	reasons := map[string]string{"error": "unreadable", "missing": "not found", "panic": "boom", "nil": "returned nil"}
	for value, reason := range reasons {
		f.configMaps.put("a/x", value)
		assert.ErrorContains(f, f.awaitPhase("a", lifecycle.Degraded), "configmaps a/x", reason)
		f.expectObjects(view, "a", "a/good=1")
		_, getErr := view.Get("a", "x")
		_, listErr := view.ListAll()
		assert.ErrorIs(f, listErr, informerset.ErrNotSynced)
		for _, err := range []error{getErr, listErr} {
			assert.ErrorContains(f, err, "malformed", reason)
			assert.Equal(f, false, apierrors.IsNotFound(err), "NotFound")
		}
		f.configMaps.delete("a/x")
		f.expectPhase("a", lifecycle.Active)
	}

	f.configMaps.put("a/good", "error")
	f.expectPhase("a", lifecycle.Degraded)
	f.expectAllObjects(view, "a/good=1")
	f.configMaps.put("a/good", "2")
	f.expectPhase("a", lifecycle.Active)
	f.configMaps.put("a/good", "error")
	f.configMaps.delete("a/good")
	f.expectEvents(rec, "Updated a/good=2 was 1", "Deleted a/good=2")
}
