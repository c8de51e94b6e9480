package lifecycle_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

// withCrowd has more keys that take 10 seconds to fail than the one start slot
// can serve. The key "once" is not among them, and fails only its first start.
func withCrowd(t *testing.T, test func(*testing.T, *rig, lifecycle.Sink[string])) {
	t.Helper()
	withRig(t, lifecycle.Options{MaxConcurrentStarts: 1}, func(t *testing.T, r *rig) {
		var failed atomic.Bool
		r.register("s", func(ctx context.Context, s *scope) error {
			switch {
			case s.Key() != "once":
				select {
				case <-time.After(10 * time.Second):
				case <-ctx.Done():
				}
			case failed.Swap(true):
				return nil
			}
			return errBoom
		})
		sink := r.runSourced()
		addMany(sink, 250)
		time.Sleep(5 * time.Minute)
		synctest.Wait()
		test(t, r, sink)
	})
}

func TestAFirstRetryGoesBeforeChronicOnes(t *testing.T) {
	withCrowd(t, func(t *testing.T, r *rig, sink lifecycle.Sink[string]) {
		began := time.Now()
		sink.Add("once", "")
		time.Sleep(2 * time.Minute)
		status := r.in("once", lifecycle.Active)
		assert.Equal(t, 1, status.Failures)
		if took := status.Since.Sub(began); took > 2*time.Second {
			t.Errorf("the key was up after %v", took)
		}
	})
}

func TestNextRetryIsNeverInThePast(t *testing.T) {
	withCrowd(t, func(t *testing.T, r *rig, _ lifecycle.Sink[string]) {
		for status := range r.All() {
			for _, next := range []time.Time{status.NextRetry, status.Subscribers[0].NextRetry} {
				if !next.IsZero() && next.Before(time.Now()) {
					t.Fatalf("the next retry of %s was %v ago", status.Key, time.Since(next))
				}
			}
		}
	})
}
