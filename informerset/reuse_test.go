package informerset_test

import (
	"testing"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func TestASetServesASecondLifecycleAfterTheFirstHasEnded(t *testing.T) {
	for name, first := range map[string]func(*world){
		"after running keys": func(w *world) { w.run(); w.add("a") },
		"before its source synced": func(w *world) {
			w.ok(w.lc.Register("informers", w.set))
			w.runWith(&manualSource{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(w *world) {
				w.maps.put("a/x", "1")
				w.maps.put("b/x", "2")
				v := w.watch(w.maps, feedOptions{})
				first(w)
				w.shutDown()
				_, err := v.ListAll()
				w.is(err, informerset.ErrNotSynced)

				w.lc = lifecycle.New[string](lifecycle.Options{})
				w.run()
				w.add("b")
				all, err := v.ListAll()
				w.ok(err)
				w.equal("objects", describeAll(all), []string{"b/x=2"})
				w.isNow("b", lifecycle.Active)
				w.unknown(v, "a", informerset.ErrNotWatched)
			})
		})
	}
}
