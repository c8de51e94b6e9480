package controllerruntime

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestParkingKeepsAnyBurstButNotAnEndlessStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p parking[int]
		for i := range 10 * fullGeneration {
			p.add("burst", i)
		}
		if kept := len(p.take("burst")); kept != 10*fullGeneration {
			t.Errorf("%d requests of a burst were kept", kept)
		}

		const days = 3 * 24 * 60 * 60
		for i := range days {
			p.add("stream", i)
			time.Sleep(time.Second)
		}
		kept := p.take("stream")
		if len(kept) > 2*fullGeneration || !slices.Contains(kept, days-fullGeneration) {
			t.Errorf("%d requests of a stream were kept, from number %d", len(kept), slices.Min(kept))
		}
	})
}
