package informerset_test

import (
	"errors"
	"testing"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func TestReadsTellKeysHeldElsewhereFromUndesiredOnes(t *testing.T) {
	for name, suffix := range map[string]string{"plain": "", "aliased": "-pods"} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(w *world) {
				if suffix != "" {
					w.useSet(setOptions{Alias: func(key string) string { return key + suffix }})
				}
				w.maps.put("a"+suffix+"/x", "1")
				w.maps.put("b"+suffix+"/x", "2")
				v, source := w.watch(w.maps, feedOptions{}), &manualSource{}
				undesired := func(key string) {
					w.Helper()
					w.unknown(v, key, informerset.ErrNotWatched)
					_, err := v.List(key)
					w.equal(key+" is held elsewhere", errors.Is(err, informerset.ErrHeldElsewhere), false)
				}
				w.ok(w.lc.Register("informers", w.set))
				w.runWith(source)
				source.Add("a", "")
				source.Add("b", "")
				source.Synced()
				w.isNow("b", lifecycle.Active)

				<-source.Elsewhere("b")
				w.unknown(v, "b"+suffix, informerset.ErrNotWatched)
				w.unknown(v, "b"+suffix, informerset.ErrHeldElsewhere)
				undesired("c" + suffix)
				_, err := v.ListAll()
				w.is(err, informerset.ErrHeldElsewhere)
				w.is(err, informerset.ErrNotSynced)
				w.equal("ListAll says to drop the work", errors.Is(err, informerset.ErrNotWatched), false)
				mine, missing := v.ListSynced()
				w.equal("this replica's objects", describeAll(mine), []string{"a" + suffix + "/x=1"})
				w.equal("missing keys", len(missing), 0)

				source.Remove("b", lifecycle.Deleted)
				undesired("b" + suffix)
				all, err := v.ListAll()
				w.ok(err)
				w.equal("all objects", describeAll(all), describeAll(mine))
			})
		})
	}
}
