package shard

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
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
			assert.NoError(g, err)
			return source
		}
		a := g.join(8)
		g.awaitShares(time.Minute, []int{8}, a)
		leaving := g.keys[:20]
		for _, key := range leaving {
			a.inner.Remove(key, lifecycle.Deselected)
		}
		time.Sleep(time.Minute)
		g.keys = g.keys[20:]
		b := g.join(8)
		g.awaitShares(time.Minute, []int{4, 4}, a, b) // all 40 still run
		for _, key := range leaving {
			onA, _ := a.lc.Status(key)
			onB, _ := b.lc.Status(key)
			assert.Equal(g, true, onA.Draining != onB.Draining, key, "drains on one replica")
			assert.Equal(g, lifecycle.Desired, max(a.lc.Desire(key), b.lc.Desire(key)), key)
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
		assert.NoError(g, err)
		assert.Equal(g, 30, count, "departures")
		assert.Equal(g, 10, len(left.Items), "records")
		assert.Equal(g, 10, len(b.runningKeys()), "running keys")
		assert.Equal(g, 0, b.lc.Health().Elsewhere)
	})
}
