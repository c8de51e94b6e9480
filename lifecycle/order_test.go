package lifecycle_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestKeyTakesAsLongAsItsSlowestSubscriber(t *testing.T) {
	for _, subscribers := range []int{1, 10, 200} {
		t.Run(strconv.Itoa(subscribers), func(t *testing.T) {
			withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
				var calls atomic.Int32
				work := func(context.Context, string) error {
					time.Sleep(100 * time.Millisecond)
					calls.Add(1)
					return nil
				}
				for i := range subscribers {
					assert.NoError(t, r.Register(strconv.Itoa(i), lifecycle.Funcs[string]{Add: work, Remove: work}))
				}
				r.run(nil)
				began := time.Now()
				r.add("a")
				assert.Equal(t, 100*time.Millisecond, time.Since(began))
				r.remove("a")
				assert.Equal(t, 200*time.Millisecond, time.Since(began))
				assert.Equal(t, 2*subscribers, int(calls.Load()))
			})
		})
	}
}

func TestDependenciesStartFirstAndStopLast(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		began := time.Now()
		takes := func(d time.Duration) lifecycle.StartFunc[string] {
			return func(_ context.Context, s *scope) error {
				time.Sleep(d)
				r.note("%v: %s up", time.Since(began), s.Name())
				s.Go(func(ctx context.Context) error {
					<-ctx.Done()
					time.Sleep(d)
					r.note("%v: %s down", time.Since(began), s.Name())
					return nil
				})
				return nil
			}
		}
		r.register("base", takes(time.Second))
		r.register("left", takes(time.Second), "base")
		r.register("right", takes(2*time.Second), "base")
		r.register("top", takes(time.Second), "left", "right")
		r.run(nil)
		r.add("a")
		r.assertNoted("1s: base up", "2s: left up", "3s: right up", "4s: top up")
		r.remove("a")
		r.assertNoted("5s: top down", "6s: left down", "7s: right down", "8s: base down")
	})
}

func TestFailureRestartsTheSubscriberAndItsDependantsOnly(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.journaled("base", nil)
		middle := r.scopes("middle", "base")
		r.journaled("upper", nil, "middle")
		r.journaled("top", nil, "upper")
		var bystanderStarts atomic.Int32
		r.register("bystander", func(context.Context, *scope) error {
			bystanderStarts.Add(1)
			return nil
		}, "base")
		r.run(nil)
		r.add("a")
		r.assertNoted("start base a", "start middle a", "start upper a", "start top a")
		(<-middle).Go(func(context.Context) error { return errBoom })
		r.assertNoted("stop top a: failed", "stop upper a: failed", "stop middle a: failed")
		var phases []lifecycle.Phase
		for _, sub := range r.assertPhase("a", lifecycle.Failed).Subscribers {
			phases = append(phases, sub.Phase)
		}
		assert.Equal(t, []lifecycle.Phase{
			lifecycle.Active, lifecycle.Failed, lifecycle.Pending, lifecycle.Pending, lifecycle.Active,
		}, phases)
		time.Sleep(250 * time.Millisecond)
		r.assertNoted("start middle a", "start upper a", "start top a")
		r.assertPhase("a", lifecycle.Active)
		assert.Equal(t, 1, bystanderStarts.Load())
	})
}
