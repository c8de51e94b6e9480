package lifecycle_test

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

// withManyFailingKeys runs test with more keys that take 10 seconds to fail than the one start slot
// can serve. The key "once" is not among them, and fails only its first start.
func withManyFailingKeys(t *testing.T, test func(*testing.T, *rig, lifecycle.Sink[string])) {
	t.Helper()
	withRig(t, lifecycle.Options{MaxConcurrentStarts: 1}, func(t *testing.T, r *rig) {
		var failed atomic.Bool
		r.register("s", func(ctx context.Context, s *scope) error {
			if s.Key() == "once" {
				hasFailedBefore := failed.Swap(true)
				if hasFailedBefore {
					return nil
				}
				return errBoom
			}
			select {
			case <-time.After(10 * time.Second):
			case <-ctx.Done():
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
	withManyFailingKeys(t, func(t *testing.T, r *rig, sink lifecycle.Sink[string]) {
		began := time.Now()
		sink.Add("once", "")
		time.Sleep(2 * time.Minute)
		status := r.assertPhase("once", lifecycle.Active)
		assert.Equal(t, 1, status.Failures)
		if took := status.Since.Sub(began); took > 2*time.Second {
			t.Errorf("the key was up after %v", took)
		}
	})
}

func TestNextRetryIsNeverInThePast(t *testing.T) {
	withManyFailingKeys(t, func(t *testing.T, r *rig, _ lifecycle.Sink[string]) {
		for status := range r.All() {
			for _, next := range []time.Time{status.NextRetry, status.Subscribers[0].NextRetry} {
				if !next.IsZero() && next.Before(time.Now()) {
					t.Fatalf("the next retry of %s was %v ago", status.Key, time.Since(next))
				}
			}
		}
	})
}

func TestHungStartsDelayANewcomerByOneSlotAndARemovalNotAtAll(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.register("s", func(ctx context.Context, s *scope) error {
			if strings.HasPrefix(s.Key(), "hung") {
				return untilDone(ctx)
			}
			return nil
		})
		sink := r.runSourced()
		sink.Add("healthy", "")
		r.assertPhase("healthy", lifecycle.Active)
		for i := range 100 {
			sink.Add("hung"+strconv.Itoa(i), "")
		}
		sink.Add("newcomer", "")
		sink.Remove("healthy", lifecycle.Deleted)
		r.assertPhase("healthy", lifecycle.Stopped)
		time.Sleep(250 * time.Millisecond)
		r.assertPhase("newcomer", lifecycle.Active)
	})
}

func TestStartsAreLimitedAndStopsAreNot(t *testing.T) {
	withRig(t, lifecycle.Options{MaxConcurrentStarts: 2}, func(t *testing.T, r *rig) {
		work := func(context.Context, string) error { time.Sleep(100 * time.Millisecond); return nil }
		assert.NoError(t, r.Register("one", lifecycle.Funcs[string]{Add: work, Remove: work}))
		assert.NoError(t, r.Register("two", lifecycle.Funcs[string]{Add: work}))
		sink := r.runSourced()
		began := time.Now()
		for i := range 10 {
			sink.Add(strconv.Itoa(i), "")
		}
		sink.Synced()
		assert.NoError(t, r.WaitReady(t.Context()))
		assert.Equal(t, 500*time.Millisecond, time.Since(began))
		assert.NoError(t, r.shutdown())
		assert.Equal(t, 600*time.Millisecond, time.Since(began))
	})
}

func TestFirstAttemptsGoBeforeRetriesNewestFirst(t *testing.T) {
	withRig(t, lifecycle.Options{MaxConcurrentStarts: 1}, func(t *testing.T, r *rig) {
		r.register("s", func(ctx context.Context, s *scope) error {
			r.note("%s", s.Key())
			switch s.Key() {
			case "retried":
				return lifecycle.Permanent(errBoom)
			case "hung":
				return untilDone(ctx)
			}
			return nil
		})
		sink := r.runSourced()
		sink.Add("retried", "")
		r.assertNoted("retried")
		for _, key := range []string{"hung", "older", "withdrawn", "newer"} {
			sink.Add(key, "")
		}
		r.Resync("retried")
		sink.Remove("withdrawn", lifecycle.Deleted)
		r.assertNoted("hung")
		time.Sleep(250 * time.Millisecond)
		r.assertNoted("newer", "older", "retried")
	})
}

func TestAChronicRetryIsNotStarvedByFirstRetries(t *testing.T) {
	withRig(t, lifecycle.Options{MaxConcurrentStarts: 1}, func(t *testing.T, r *rig) {
		healedAt := time.Now().Add(10 * time.Minute)
		r.register("s", func(_ context.Context, s *scope) error {
			if s.Key() == "chronic" {
				if time.Now().Before(healedAt) {
					return errBoom
				}
				return nil
			}
			time.Sleep(300 * time.Millisecond)
			s.Go(func(ctx context.Context) error {
				select {
				case <-ctx.Done():
				case <-time.After(61 * time.Second): // long enough for its backoff to start over
				}
				return errBoom
			})
			return nil
		})
		sink := r.runSourced()
		sink.Add("chronic", "")
		time.Sleep(5 * time.Minute)
		for i := range 300 {
			sink.Add(strconv.Itoa(i), "")
		}
		time.Sleep(10 * time.Minute)
		r.assertPhase("chronic", lifecycle.Active)
	})
}

func TestStatusSaysWhileAKeyWaitsForAStartSlot(t *testing.T) {
	withRig(t, lifecycle.Options{MaxConcurrentStarts: 1}, func(t *testing.T, r *rig) {
		r.register("s", func(ctx context.Context, s *scope) error {
			if s.Key() == "hung" {
				return untilDone(ctx)
			}
			return errBoom
		})
		sink := r.runSourced()
		sink.Add("failing", "")
		assert.Equal(t, false, r.assertPhase("failing", lifecycle.Failed).Queued) // backing off
		sink.Add("hung", "")
		sink.Add("new", "")
		assert.Equal(t, false, r.assertPhase("hung", lifecycle.Starting).Queued)
		assert.Equal(t, true, r.assertPhase("new", lifecycle.Pending).Queued)

		time.Sleep(225 * time.Millisecond) // the retry is due, and the slot still taken
		assert.Equal(t, true, r.assertPhase("failing", lifecycle.Failed).Queued)
		time.Sleep(50 * time.Millisecond)
		assert.Equal(t, false, r.assertPhase("failing", lifecycle.Failed).Queued)
		assert.Equal(t, false, r.assertPhase("new", lifecycle.Failed).Queued)
	})
}
