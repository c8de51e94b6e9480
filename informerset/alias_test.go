package informerset_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

// withPendingKeys desires n keys, of which all but the first wait for a start
// slot for as long as the bubble's time stands still.
func withPendingKeys(f *fixture, n int, alias func(string) string) (*objectView, *manualSource) {
	f.lc = lifecycle.New[string](lifecycle.Options{MaxConcurrentStarts: 1})
	f.useSet(setOptions{Alias: alias})
	f.configMaps.Hold("")
	view := f.watch(f.configMaps, feedOptions{})
	source := f.runWithSource()
	source.addAll(tenantKeys(n))
	source.Synced()
	synctest.Wait()
	return view, source
}

// costOfAnAliasedRead returns the calls of Alias and the bytes that one read takes among that many keys.
func costOfAnAliasedRead(t *testing.T, keys int, churn bool) (calls, size int) {
	withReflector(t, func(f *fixture) {
		const reads = 100
		var aliased atomic.Int32
		view, source := withPendingKeys(f, keys, func(key string) string {
			aliased.Add(1)
			return key + "-pods"
		})
		// The first read may build an index, so it is not measured.
		f.expectReadsFail(view, "other", informerset.ErrNotWatched)
		aliased.Store(0)
		allocated := bytesAllocatedBy(func() {
			for i := range reads {
				if churn {
					source.Add(fmt.Sprint("visitor-", i), "")
					source.Remove(fmt.Sprint("visitor-", i-1), lifecycle.Deleted)
				}
				_, err := view.List("other")
				assert.ErrorIs(f, err, informerset.ErrNotWatched)
			}
		})
		calls = int(aliased.Load()) / reads
		size = allocated / reads
	})
	return calls, size
}

func TestAnAliasedReadCostsTheSameAtAnyNumberOfKeys(t *testing.T) {
	for name, churn := range map[string]bool{"steady": false, "while keys come and go": true} {
		t.Run(name, func(t *testing.T) {
			fewCalls, fewBytes := costOfAnAliasedRead(t, 50, churn)
			manyCalls, manyBytes := costOfAnAliasedRead(t, 5000, churn)
			assert.AtMost(t, fewCalls+1, manyCalls, "calls of Alias for a read among 5,000 keys")
			assert.AtMost(t, 2*fewBytes+1024, manyBytes, "bytes for a read among 5,000 keys")
		})
	}
}

func TestAPendingKeyIsNotSyncedThroughItsAlias(t *testing.T) {
	withReflector(t, func(f *fixture) {
		view, sink := withPendingKeys(f, 1, func(key string) string { return strings.Split(key, "-")[0] + "-pods" })
		f.expectReadsFail(view, "team-pods", informerset.ErrNotWatched)
		sink.Add("team-a", "")
		sink.Add("team-b", "")
		f.expectPhase("team-a", lifecycle.Pending)
		f.expectReadsFail(view, "team-pods", informerset.ErrNotSynced)
		f.expectReadsFail(view, "team-a", informerset.ErrNotWatched)
		sink.Remove("team-a", lifecycle.Deleted)
		f.expectReadsFail(view, "team-pods", informerset.ErrNotSynced)
		sink.Remove("team-b", lifecycle.Deleted)
		f.expectReadsFail(view, "team-pods", informerset.ErrNotWatched)
	})
}

func TestAnAliasedKeyWaitsForThePreviousRunToStop(t *testing.T) {
	withReflector(t, func(f *fixture) {
		f.useSet(setOptions{Alias: func(string) string { return "shared" }})
		f.configMaps.put("shared/x", "1")
		view := f.watch(f.configMaps, feedOptions{})
		rec := &recorder{}
		view.Handle(func(ctx context.Context, e event) {
			if e.Type == informerset.LeftScope {
				time.Sleep(5 * time.Second)
			}
			rec.handle(ctx, e)
		})
		f.run()
		f.add("a")
		assert.ErrorIs(f, f.lc.Remove(f.shortContext(), "a"), context.DeadlineExceeded)
		assert.ErrorIs(f, f.lc.Add(f.shortContext(), "b"), context.DeadlineExceeded)
		f.expectReadsFail(view, "shared", informerset.ErrNotSynced)
		f.add("b")
		f.expectEvents(rec, "Added shared/x=1 initial", "LeftScope shared/x=1 removed", "Added shared/x=1 initial")
	})
}
