package informerset_test

import (
	"testing"

	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"

	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

// withEachFeed runs test with every feed that has the traits.
func withEachFeed(t *testing.T, needs trait, test func(*world)) {
	for _, row := range feedRows() {
		if row.traits&needs == needs {
			t.Run(row.name, func(t *testing.T) {
				featuretesting.SetFeatureDuringTest(t, features.WatchListClient, row.watchListGate)
				inWorld(t, row, test)
			})
		}
	}
}

func TestASetLeavesNothingBehind(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.put("a/x", "1")
		w.secrets.put("a/x", "s")
		maps, secrets := record(w.watch(w.maps, feedOptions{})), record(w.watch(w.secrets, feedOptions{}))
		lifecycletest.Check(w.T, "a", w.set)
		w.heardEachRun(maps, "a/x=1")
		w.heardEachRun(secrets, "a/x=s")
	})
}

func TestAScopesHandlerLeavesNothingBehind(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.put("a/x", "1")
		r := &recorder{}
		lifecycletest.Check(w.T, "a", handleScope(w.watch(w.maps, feedOptions{}), r.hear), w.set)
		w.heardEachRun(r, "a/x=1")
	})
}

// heardEachRun checks obj's events in a Check. The cancelled start races with the
// replay, so it may add a whole story of its own.
func (w *world) heardEachRun(r *recorder, obj string) {
	w.Helper()
	added, left := "Added "+obj+" initial", "LeftScope "+obj+" removed"
	events, want := r.take(), []string{added, left, added, left, added}
	if len(events) > len(want) {
		want = append(want, left, added)
	}
	w.equal("events", events, want)
}
