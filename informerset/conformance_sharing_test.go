package informerset_test

import (
	"context"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func aliasedKeysShareARun(w *world) {
	w.useSet(setOptions{Alias: func(string) string { return "shared" }})
	w.maps.put("shared/x", "1")
	v, scoped := w.watch(w.maps, feedOptions{}), &recorder{}
	global := record(v)
	v.Handle(func(ctx context.Context, e event) {
		if cause := lifecycle.CauseOf(ctx); cause != e.Cause {
			w.Errorf("the context of %v has the cause %v", e.Type, cause)
		}
	})
	w.run(handleScope(v, scoped.hear))
	w.add("a", "b")
	w.heard(global, "Added shared/x=1 initial")
	w.heard(scoped, "Added shared/x=1 initial", "Added shared/x=1 initial")
	w.equal("watches", w.maps.watching("shared"), 1)
	w.unknown(v, "a", informerset.ErrNotWatched)
	all, err := v.ListAll()
	w.ok(err)
	w.equal("all", describeAll(all), []string{"shared/x=1"})

	w.remove("a")
	w.maps.put("shared/x", "2")
	w.heard(scoped, "LeftScope shared/x=1 removed", "Updated shared/x=2 was 1")
	w.remove("b")
	w.heard(global, "Updated shared/x=2 was 1", "LeftScope shared/x=2 removed")
	w.unknown(v, "shared", informerset.ErrNotWatched)
}

// sharer is a subscriber that starts a shared Set in its own scope.
type sharer struct {
	*informerset.Set[string]
	started *scope
}

func (s *sharer) Start(ctx context.Context, in *scope) error {
	s.started = in
	return s.Set.Start(ctx, in)
}

func subscribersShareARun(w *world) {
	w.maps.put("a/x", "1")
	r := record(w.watch(w.maps, feedOptions{}))
	first, second := &sharer{Set: w.set}, &sharer{Set: w.set}
	w.ok(w.lc.Register("first", first))
	w.ok(w.lc.Register("second", second))
	w.runWith(nil)
	w.add("a")
	w.heard(r, "Added a/x=1 initial")
	w.equal("watches", w.maps.watching("a"), 1)

	w.maps.fail("", errForbidden)
	w.says(w.reaches("a", lifecycle.Degraded), "subscriber first", "subscriber second")
	first.started.Go(func(context.Context) error { return errRefused })
	w.is(w.reaches("a", lifecycle.Failed), errRefused)
	w.says(w.reaches("a", lifecycle.Degraded), "subscriber first", "subscriber second")
	w.heard(r)
	w.remove("a")
	w.heard(r, "LeftScope a/x=1 removed")
}
