package informerset_test

import (
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// withPendingKeys desires n keys, of which all but the first wait for a start
// slot for as long as the bubble's time stands still.
func withPendingKeys(w *world, n int, alias func(string) string) (*view, lifecycle.Sink[string]) {
	w.lc = lifecycle.New[string](lifecycle.Options{MaxConcurrentStarts: 1})
	w.useSet(setOptions{Alias: alias})
	w.maps.hold("")
	v, source := w.watch(w.maps, feedOptions{}), &manualSource{}
	w.ok(w.lc.Register("informers", w.set))
	w.runWith(source)
	for i := range n {
		source.Add(fmt.Sprint("tenant-", i), "")
	}
	source.Synced()
	synctest.Wait()
	return v, source.Sink
}

func TestAnAliasedReadCostsTheSameAtAnyNumberOfKeys(t *testing.T) {
	for name, churn := range map[string]bool{"steady": false, "while keys come and go": true} {
		t.Run(name, func(t *testing.T) {
			cost := func(keys int) (calls, size uint64) {
				inBubble(t, func(w *world) {
					const reads = 100
					var aliased atomic.Uint64
					v, sink := withPendingKeys(w, keys, func(key string) string { aliased.Add(1); return key + "-pods" })
					w.unknown(v, "stranger", informerset.ErrNotWatched) // may build an index
					aliased.Store(0)
					var before, after runtime.MemStats
					runtime.ReadMemStats(&before)
					for i := range reads {
						if churn {
							sink.Add(fmt.Sprint("visitor-", i), "")
							sink.Remove(fmt.Sprint("visitor-", i-1), lifecycle.Deleted)
						}
						_, err := v.List("stranger")
						w.is(err, informerset.ErrNotWatched)
					}
					runtime.ReadMemStats(&after)
					calls, size = aliased.Load()/reads, (after.TotalAlloc-before.TotalAlloc)/reads
				})
				return calls, size
			}
			fewCalls, fewBytes := cost(50)
			if calls, size := cost(5000); calls > fewCalls+1 || size > 2*fewBytes+1024 {
				t.Errorf("a read among 5,000 keys takes %d calls of Alias and %d bytes; among 50, %d and %d", calls, size, fewCalls, fewBytes)
			}
		})
	}
}

func TestAPendingKeyIsNotSyncedThroughItsAlias(t *testing.T) {
	inBubble(t, func(w *world) {
		v, sink := withPendingKeys(w, 1, func(key string) string { return strings.Split(key, "-")[0] + "-pods" })
		w.unknown(v, "team-pods", informerset.ErrNotWatched)
		sink.Add("team-a", "")
		sink.Add("team-b", "")
		w.isNow("team-a", lifecycle.Pending)
		w.unknown(v, "team-pods", informerset.ErrNotSynced)
		w.unknown(v, "team-a", informerset.ErrNotWatched)
		sink.Remove("team-a", lifecycle.Deleted)
		w.unknown(v, "team-pods", informerset.ErrNotSynced)
		sink.Remove("team-b", lifecycle.Deleted)
		w.unknown(v, "team-pods", informerset.ErrNotWatched)
	})
}
