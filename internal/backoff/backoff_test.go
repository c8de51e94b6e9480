package backoff_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/tenure/tenure/internal/backoff"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestDelaysDoubleUpToThirtySecondsAndStayThere(t *testing.T) {
	var b backoff.Backoff
	ceiling := 200 * time.Millisecond
	for i := range 1000 { // more than a Backoff can count
		if d := b.Next(); d < ceiling/2 || d >= ceiling {
			t.Fatalf("delay %d is %v, want it in [%v, %v)", i, d, ceiling/2, ceiling)
		}
		ceiling = min(2*ceiling, 30*time.Second)
	}
}

func TestDelaysAreJittered(t *testing.T) {
	delays := map[time.Duration]bool{}
	for range 100 {
		delays[new(backoff.Backoff).Next()] = true
	}
	if len(delays) < 90 {
		t.Errorf("100 first delays have %d distinct values", len(delays))
	}
}

func TestSleepEndsWithItsDelayOrItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		began := time.Now()
		if !backoff.Sleep(ctx, time.Second) || time.Since(began) != time.Second {
			t.Errorf("a full sleep failed, or took %v", time.Since(began))
		}
		if backoff.Sleep(ctx, time.Hour) || time.Since(began) != time.Minute {
			t.Errorf("an interrupted sleep succeeded, or ended at %v", time.Since(began))
		}
	})
}
