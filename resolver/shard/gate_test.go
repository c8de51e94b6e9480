package shard

import (
	"sync"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/lifecycle"
)

// restarting is a TrackOnly sink whose key gets a new run when ended closes.
type restarting struct {
	lifecycle.Sink[string]
	ended chan struct{}
}

func (r *restarting) Remove(string, lifecycle.Departure) <-chan struct{} {
	ended := r.ended
	r.ended = make(chan struct{})
	return ended
}

func TestARetainedKeyIsRememberedWheneverItsOldRunEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 2000 {
			oldRun := make(chan struct{})
			g := newGate[string](1)
			g.sink = &restarting{ended: oldRun}
			g.open(0, nil)
			g.Remove("key", lifecycle.Deselected)
			var ending sync.WaitGroup
			ending.Go(func() { close(oldRun) })
			for try := 0; try < 200 && g.unfinished(0)["key"] == oldRun; try++ {
			}
			ending.Wait()
			if len(g.unfinished(0)) == 0 {
				t.Fatal("the key was forgotten, so a handover would leave it running")
			}
		}
	})
}
