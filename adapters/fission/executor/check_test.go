package executor_test

import (
	"context"
	"testing"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

func TestTheSharedWatchesLeaveNothingBehind(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.Apply("Environment", "a", "go", "spec: {}")
		r.function("f", "poolmgr")
		var received []informerset.EventType
		r.shared.Functions().Handle(func(_ context.Context, e informerset.Event[string, *fission.Function]) {
			received = append(received, e.Type)
		})
		lifecycletest.Check(t, "a", r.shared)
		const added, left = informerset.Added, informerset.LeftScope
		want := []informerset.EventType{added, left, added, left, added}
		if len(received) > len(want) { // the cancelled start races with the replay
			want = append(want, left, added)
		}
		assert.Equal(t, want, received, "events")
		assert.Equal(t, 0, r.Watches("a"), "watches")
	})
}

// filled is a Cache that gets an entry after each start, and notes how many it
// had before.
type filled struct {
	*executor.Cache
	inherited []int
}

func (f *filled) Start(ctx context.Context, s *lifecycle.Scope[string]) error {
	if err := f.Cache.Start(ctx, s); err != nil || ctx.Err() != nil {
		return err
	}
	services, err := f.List(s.Key())
	if err == nil {
		f.inherited = append(f.inherited, len(services))
		_, err = f.Add(ctx, s.Key(), "f", at("pod", "192.0.2.1"))
	}
	return err
}

func TestTheCacheLeavesNothingBehind(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.function("f", "poolmgr")
		cache := &filled{Cache: executor.NewCache(r.shared)}
		lifecycletest.Check(t, "a", cache, r.shared)
		assert.Equal(t, []int{0, 0, 0}, cache.inherited, "entries at each start")
		assert.Equal(t, 0, len(cache.Namespaces()), "namespaces")
	})
}
