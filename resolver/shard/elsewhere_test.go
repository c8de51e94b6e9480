package shard

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

func TestKeysOfOtherShardsAreHeldElsewhereUntilTheyAreDropped(t *testing.T) {
	inPartialReplicas(t, func(r reader) {
		own := r.runningKeys()
		others := slices.DeleteFunc(slices.Clone(r.keys), func(key string) bool { return slices.Contains(own, key) })
		if _, err := r.view.ListAll(); !errors.Is(err, informerset.ErrHeldElsewhere) {
			r.Errorf("ListAll gave the error %v", err)
		}
		for i, key := range others {
			if got, want := r.lc.Health().Elsewhere, len(others)-i; got != want {
				r.Fatalf("%d keys are elsewhere, want %d", got, want)
			}
			_, err := r.view.List(key)
			assert.Equal(r, lifecycle.HeldElsewhere, r.lc.Desire(key), key)
			assert.Equal(r, true, errors.Is(err, informerset.ErrHeldElsewhere), fmt.Sprint(err))
			assert.Equal(r, true, errors.Is(err, informerset.ErrNotWatched), fmt.Sprint(err))
			r.inner.Remove(key, []lifecycle.Departure{lifecycle.Deleted, lifecycle.Deselected}[i%2])
			if got := r.lc.Desire(key); got != lifecycle.Undesired {
				r.Fatalf("%s was dropped, and has the desire %v", key, got)
			}
		}
		if all, err := r.view.ListAll(); err != nil || len(all) != len(own) {
			r.Errorf("with no key elsewhere, ListAll gave %d of %d objects and %v", len(all), len(own), err)
		}
		r.inner.Add(others[0], "v2")
		if got := r.lc.Health().Elsewhere; got != 1 {
			r.Errorf("after a key came back, %d are elsewhere", got)
		}
	})
}

func TestAStandbyThatTakesOverHasNoKeyElsewhere(t *testing.T) {
	inGroup(t, func(g *group) {
		a, b := g.join(1), g.join(1)
		g.awaitShares(10*time.Second, []int{0, 1}, a, b)
		if len(a.source.Held()) == 0 {
			a, b = b, a
		}
		assert.Equal(g, 0, a.lc.Health().Elsewhere, "for the holder")
		assert.Equal(g, keyCount, b.lc.Health().Elsewhere, "for the standby")
		assert.NoError(g, a.stop())
		g.awaitShares(10*time.Second, []int{1}, b)
		if got := b.lc.Health().Elsewhere; got != 0 {
			g.Errorf("%d keys are still elsewhere", got)
		}
	})
}

// A reader is a member that watches one ConfigMap for each of its keys.
type reader struct {
	*member
	view *informerset.View[string, *corev1.ConfigMap]
}

func (g *group) joinReading(shards int) reader {
	for _, key := range g.keys {
		g.server.Put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: key, Name: "x"}})
	}
	set := informerset.New(informerset.Options[string]{})
	view, watchErr := informerset.Watch(set, "configmaps",
		informerset.Reflector(g.server.Connect().ConfigMaps, informerset.FeedOptions[*corev1.ConfigMap]{}))
	m := &member{group: g, lc: lifecycle.New[string](lifecycle.Options{})}
	source, err := New[string](unusedConfig(), m, Options{Namespace: "system", Name: "app", Shards: shards})
	assert.NoError(g, errors.Join(err, watchErr))
	assert.NoError(g, m.lc.Register("informers", set))
	assert.NoError(g, m.lc.Register("app", m, "informers"))
	source.leases = m.connect()
	m.source = source
	// A user's source that wraps ours must hide nothing.
	sourcetest.Run(g.T, m.lc, sourcetest.Wrap(resolver.New[string](source)))
	return reader{m, view}
}

// inPartialReplicas tests each way in which a replica comes to lack keys.
func inPartialReplicas(t *testing.T, test func(reader)) {
	for name, arrange := range map[string]func(*group) reader{
		"a standby": func(g *group) reader {
			a := g.join(1)
			g.awaitShares(0, []int{1}, a)
			r := g.joinReading(1)
			time.Sleep(10 * time.Second)
			g.awaitShares(0, []int{1}, a)
			return r
		},
		"after losing its Lease": func(g *group) reader {
			r := g.joinReading(1)
			g.awaitShares(time.Second, []int{1}, r.member)
			if all, err := r.view.ListAll(); err != nil || len(all) != keyCount {
				g.Fatalf("with every shard, ListAll gave %d objects and %v", len(all), err)
			}
			b := g.join(1)
			r.cutOff.Store(true)
			g.awaitShares(30*time.Second, []int{1}, b)
			return r
		},
		"one of two shards": func(g *group) reader {
			r := g.joinReading(2)
			b := g.join(2)
			g.awaitShares(10*time.Second, []int{1, 1}, r.member, b)
			return r
		},
	} {
		t.Run(name, func(t *testing.T) { inGroup(t, func(g *group) { test(arrange(g)) }) })
	}
}

func TestListAllRefusesAPartOfTheKeys(t *testing.T) {
	inPartialReplicas(t, func(r reader) {
		own := r.runningKeys()
		if all, err := r.view.ListAll(); !errors.Is(err, informerset.ErrNotSynced) {
			r.Errorf("ListAll gave %d of %d objects, and the error %v", len(all), keyCount, err)
		}
		if objs, missing := r.view.ListSynced(); len(objs) != len(own) || len(missing) > 0 {
			r.Errorf("ListSynced gave %d objects for %d keys, and misses %v", len(objs), len(own), missing)
		}
	})
}
