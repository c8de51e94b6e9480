package shard

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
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
			if r.lc.Desire(key) != lifecycle.HeldElsewhere || !errors.Is(err, informerset.ErrHeldElsewhere) || !errors.Is(err, informerset.ErrNotWatched) {
				r.Fatalf("%s has the desire %v, and reads as %v", key, r.lc.Desire(key), err)
			}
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
		g.within(10*time.Second, []int{0, 1}, a, b)
		if len(a.source.Held()) == 0 {
			a, b = b, a
		}
		if active, standby := a.lc.Health().Elsewhere, b.lc.Health().Elsewhere; active != 0 || standby != keyCount {
			g.Errorf("keys elsewhere: %d for the holder, and %d for the standby", active, standby)
		}
		if err := a.stop(); err != nil {
			g.Fatal(err)
		}
		g.within(10*time.Second, []int{1}, b)
		if got := b.lc.Health().Elsewhere; got != 0 {
			g.Errorf("%d keys are still elsewhere", got)
		}
	})
}
