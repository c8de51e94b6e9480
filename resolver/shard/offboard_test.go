package shard

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

func TestDeparturesAndDrainsFollowTheirShard(t *testing.T) {
	t.Run("offboard within shard", func(t *testing.T) { departWithShards(t, false) })
	t.Run("shard within offboard", func(t *testing.T) { departWithShards(t, true) })
}

func departWithShards(t *testing.T, outside bool) {
	inGroup(t, func(g *group) {
		g.wrapsOutside = outside
		records := g.server.Connect().ConfigMaps("system")
		var drained atomic.Bool
		var departed, busy sync.Map
		alone := func(key string, work func()) {
			if _, twice := busy.LoadOrStore(key, true); twice {
				g.Errorf("two replicas offboard %s", key)
			}
			work()
			busy.Delete(key)
		}
		g.wrap = func(source lifecycle.Source[string]) lifecycle.Source[string] {
			source, err := offboard.New(source, offboard.Options[string]{
				Records: records, Name: "app",
				Drain: func(ctx context.Context, key string) error {
					alone(key, func() {
						for ctx.Err() == nil && !drained.Load() {
							time.Sleep(2900 * time.Millisecond) // a replica that is cut off has three seconds
						}
					})
					return ctx.Err()
				},
				Departed: func(_ context.Context, d offboard.Departure[string]) error {
					g.mu.Lock()
					defer g.mu.Unlock()
					if _, twice := departed.LoadOrStore(d.Key, true); twice || g.running[d.Key] != nil {
						g.Errorf("%s departs twice, or while it runs", d.Key)
					}
					return nil
				},
			})
			if err != nil {
				g.Fatal(err)
			}
			return source
		}
		a := g.join(8)
		g.within(time.Minute, []int{8}, a)
		leaving := g.keys[:20]
		for _, key := range leaving {
			a.inner.Remove(key, lifecycle.Deselected)
		}
		time.Sleep(time.Minute)
		g.keys = g.keys[20:]
		b := g.join(8)
		g.within(time.Minute, []int{4, 4}, a, b) // all 40 still run
		for _, key := range leaving {
			onA, _ := a.lc.Status(key)
			if onB, _ := b.lc.Status(key); onA.Draining == onB.Draining || max(a.lc.Desire(key), b.lc.Desire(key)) != lifecycle.Desired {
				g.Errorf("%s: %+v and %+v", key, onA, onB)
			}
		}

		a.cutOff.Store(true)
		time.Sleep(13 * time.Second) // its shards have no holder now
		for _, key := range g.keys[:10] {
			b.inner.Remove(key, lifecycle.Deleted)
		}
		drained.Store(true)
		time.Sleep(time.Minute)
		count := 0
		for range departed.Range {
			count++
		}
		left, err := records.List(g.Context(), metav1.ListOptions{})
		if err != nil || count != 30 || len(left.Items) != 10 || len(b.runningKeys()) != 10 || b.lc.Health().Elsewhere != 0 {
			g.Errorf("%d departed, %d records and %d keys are left; %v", count, len(left.Items), len(b.runningKeys()), err)
		}
	})
}

func TestShardsThatCannotWorkAreRefusedWhenTheyAreBuilt(t *testing.T) {
	sharded := func(inner lifecycle.Source[string]) (lifecycle.Source[string], error) {
		return New(&rest.Config{Host: "127.0.0.1:1"}, inner, Options{Namespace: "system", Name: "app", Shards: 2})
	}
	one, err := sharded(resolver.Static("a"))
	assert.NoError(t, err)
	two, err := sharded(resolver.Static("b"))
	assert.NoError(t, err)

	_, err = sharded(resolver.Except(resolver.New(one), resolver.Static("c")))
	assert.ErrorContains(t, err, "within another")
	_, err = offboard.New(resolver.New(one, two), offboard.Options[string]{Drain: func(context.Context, string) error { return nil }})
	assert.ErrorContains(t, err, "give their union to one shard.New")
}
