package offboard_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

type leaving struct {
	leave              func(*world)
	departure          string
	whileUp, whileDown []string
}

func leavings() map[string]leaving {
	drained := []string{"drain a", "stop a removed", "depart a 1 deselected"}
	return map[string]leaving{
		"deselected": {
			func(w *world) { w.unlabel("a", "1") }, "depart a 1 deselected",
			drained, append([]string{"start a 1"}, drained...),
		},
		"deleted": {
			func(w *world) { w.delete("a") }, "depart a 1 deleted",
			[]string{"stop a removed gone", "depart a 1 deleted"}, []string{"depart a 1 deleted"},
		},
		"replaced": {
			func(w *world) { w.label("a", "2") }, "depart a 1 replaced",
			[]string{"stop a removed gone", "depart a 1 replaced", "start a 2"}, []string{"depart a 1 replaced", "start a 2"},
		},
		"another's namesake": {
			func(w *world) { w.unlabel("a", "2") }, "depart a 1 deleted",
			[]string{"stop a removed gone", "depart a 1 deleted"}, []string{"depart a 1 deleted"},
		},
	}
}

func TestEachDepartureIsFinishedInOrder(t *testing.T) {
	for name, test := range leavings() {
		t.Run(name, func(t *testing.T) {
			for _, noRecords := range []bool{false, true} {
				inWorld(t, func(t *testing.T, w *world) {
					w.noRecords = noRecords
					w.label("a", "1")
					w.start()
					w.noted("start a 1")
					test.leave(w)
					w.noted(test.whileUp...)
				})
			}
			inWorld(t, func(t *testing.T, w *world) {
				w.label("a", "1")
				w.start().stop()
				w.noted("start a 1", "stop a shutdown")
				test.leave(w)
				p := w.start()
				w.noted(test.whileDown...)
				assert.Equal(t, len(p.lc.Desired()), len(w.records()))
			})
		})
	}
}

// The process dies at each of its steps in turn, and another takes over.
func TestADepartureSurvivesAKillAtEveryStep(t *testing.T) {
	for name, test := range leavings() {
		for steps, outlived := int64(0), false; !outlived; steps++ {
			inWorld(t, func(t *testing.T, w *world) {
				w.label("stays", "9")
				w.label("a", "1")
				first := newProcess[string](w)
				first.steps.Store(steps)
				first.run(first.offboard(first.labelled(w.selector)))
				journal := w.news()
				test.leave(w)
				journal = append(journal, w.news()...)
				outlived = first.steps.Load() >= 0
				first.stop()
				second := w.start()
				journal = append(journal, w.news()...)

				isLost := slices.Contains(journal, "start a 1") && !slices.Contains(journal, test.departure)
				isWrong := slices.Contains(journal, "start a 1") && slices.ContainsFunc(journal, func(line string) bool {
					return strings.HasPrefix(line, "depart") && line != test.departure || line == "drain stays"
				})
				if isLost || isWrong {
					w.Errorf("%s, killed after %d steps: %q", name, steps, journal)
				}
				assert.Equal(t, lifecycle.Active, second.status("stays").Phase)
				assert.Equal(t, len(second.lc.Desired()), len(w.records()))
				assert.NoError(t, second.lc.Health().SourceErr)
			})
		}
	}
}

func TestAPermanentErrorWaitsForResync(t *testing.T) {
	for step, rest := range map[string][]string{
		"drain":  {"drain a", "stop a removed", "depart a 1 deselected"},
		"depart": {"depart a 1 deselected"},
	} {
		inWorld(t, func(t *testing.T, w *world) {
			var calls atomic.Int32
			w.fault(step, func(context.Context, string) error {
				calls.Add(1)
				return lifecycle.Permanent(errBoom)
			})
			w.label("a", "1")
			p := w.start()
			w.unlabel("a", "1")
			w.newsAfter(30 * time.Minute)
			status := p.status("a")
			assert.Equal(t, []any{int32(1), 1, true, errBoom}, []any{calls.Load(), status.Failures, status.NextRetry.IsZero(), status.Err})
			assert.NoError(t, p.lc.Health().SourceErr)
			assert.Equal(t, 1, strings.Count(w.logged(), "subscriber failed"))
			w.heal()
			p.lc.Resync("a")
			w.noted(rest...)
		})
	}
}

func TestAStepThatHangsIsStuckAndDelaysNoOtherKey(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		tenants, release := w.labelMany(100), make(chan struct{})
		w.label("a", "1")
		w.fault("depart", func(_ context.Context, key string) error {
			if key != "a" {
				<-release
			}
			return nil
		})
		p := w.start()
		w.news()
		for _, name := range tenants {
			w.delete(name)
		}
		w.newsAfter(24 * time.Hour)
		status := p.status("t0")
		assert.Equal(t, []any{lifecycle.Stopping, true, false}, []any{status.Phase, status.Stuck, p.settles()})
		assert.Equal(t, []any{"offboarding", true}, []any{status.Subscribers[1].Name, status.Subscribers[1].Stuck})
		assert.ErrorContains(t, status.Err, "departure: still running")
		w.delete("a")
		assert.Equal(t, []string{"stop a removed gone", "depart a 1 deleted"}, w.newsAfter(time.Second))
		close(release)
		assert.Equal(t, map[string]int{"depart deleted": 100}, tally(w.news()))
		assert.Equal(t, true, p.settles())
	})
}

func TestAStepThatPanicsIsRetried(t *testing.T) {
	for _, step := range []string{"write", "drain", "depart"} {
		inWorld(t, func(t *testing.T, w *world) {
			w.label("a", "1")
			p := w.start()
			w.fault(step, func(context.Context, string) error { panic("oops") })
			w.unlabel("a", "1")
			journal := w.news()
			assert.ErrorContains(t, p.status("a").Err, "oops")
			w.heal()
			assert.Equal(t, []string{"start a 1", "drain a", "stop a removed", "depart a 1 deselected"}, append(journal, w.news()...))
		})
	}
}

func TestAKeyWaitsForItsRecordAndItsLastDeparture(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.fail("write", errBoom)
		w.label("a", "1")
		p := w.start()
		w.noted()
		assert.ErrorContains(t, p.status("a").Err, "write its record: boom")
		assert.Equal(t, []any{lifecycle.Pending, lifecycle.Desired, true}, []any{p.status("a").Phase, p.lc.Desire("a"), p.lc.Health().Ready})
		w.heal()
		w.noted("start a 1")

		w.fail("depart", errBoom)
		w.unlabel("a", "1")
		w.noted("drain a", "stop a removed")
		assert.ErrorContains(t, p.status("a").Err, "departure: boom")
		w.label("a", "1")
		w.noted()
		assert.Equal(t, lifecycle.Pending, p.status("a").Phase)
		w.heal()
		w.noted("depart a 1 deselected", "start a 1")
	})
}

func TestWaitingForADepartureIsNoFailure(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.fault("depart", func(context.Context, string) error { time.Sleep(5 * time.Second); return nil })
		w.label("a", "1")
		p := w.start()
		p.lc.Observe(func(e lifecycle.Event[string]) { assert.Equal(t, nil, e.New.Err) })
		w.unlabel("a", "1")
		time.Sleep(12 * time.Second)
		w.label("a", "1")
		assert.Equal(t, lifecycle.Pending, p.status("a").Phase)
		w.noted("start a 1", "drain a", "stop a removed", "depart a 1 deselected", "start a 1")
	})
}

func TestAKeyThatIsDeletedWhileFailedDeparts(t *testing.T) {
	for _, noRecords := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w *world) {
			w.noRecords = noRecords
			w.fail("start", errBoom)
			w.label("a", "1")
			w.start()
			w.noted()
			w.delete("a")
			w.noted("depart a 1 deleted")
		})
	}
}

func TestAMassDepartureDelaysNoNewcomer(t *testing.T) {
	const count = 2000
	inWorld(t, func(t *testing.T, w *world) {
		tenants := w.labelMany(count)
		p := w.start()
		w.news()
		p.store.Limit(200, 400)
		p.store.Requests()
		var inFlight, most atomic.Int32
		w.fault("depart", func(context.Context, string) error {
			most.Store(max(most.Load(), inFlight.Add(1)))
			defer inFlight.Add(-1)
			time.Sleep(100 * time.Millisecond)
			return errBoom
		})
		for _, name := range tenants {
			w.unlabel(name, "")
		}
		w.newsAfter(15 * time.Second)
		w.label("newcomer", "1")
		assert.Equal(t, true, slices.Contains(w.newsAfter(time.Second), "start newcomer 1"))

		w.newsAfter(5 * time.Minute)
		assert.Equal(t, map[string]int{"create": 1, "update": 1 + 2*count}, p.store.Requests(), "before Departed succeeds")
		assert.Equal(t, true, most.Load() <= 8, fmt.Sprint(most.Load(), " calls at once"))
		w.heal()
		assert.Equal(t, map[string]int{"depart deselected": count}, tally(w.newsAfter(2*time.Minute)))
		assert.Equal(t, map[string]int{"delete": count}, p.store.Requests())
	})
}

func TestWithoutRecordsAKeyDrainsAndItsCodeCanTell(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		var manual resolver.Manual[string]
		w.noRecords, w.lifecycle.Removal = true, lifecycle.TrackOnly
		scopes, finish := make(chan context.Context, 1), make(chan struct{})
		w.fault("drain", func(context.Context, string) error { <-finish; return nil })
		p := newProcess[string](w)
		assert.NoError(t, p.lc.Register("reader", lifecycle.StartFunc[string](func(_ context.Context, s *lifecycle.Scope[string]) error {
			scopes <- s.Context()
			return nil
		})))
		p.run(p.offboard(&manual))
		assert.NoError(t, manual.Add("a"))
		ctx := <-scopes
		manual.Remove("a")
		assert.Equal(t, false, lifecycle.IsDraining(ctx))
		w.noted("start a")
		assert.Equal(t, true, lifecycle.IsDraining(ctx))
		close(finish)
		<-ctx.Done()
		assert.Equal(t, []any{true, lifecycle.Deselected}, []any{lifecycle.IsDraining(ctx), lifecycle.DepartureOf(ctx)})
	})
}

func TestAStepCannotWaitForItsOwnKey(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		p := w.start()
		w.fault("depart", func(ctx context.Context, key string) error {
			assert.Equal(t, true, errors.Is(p.lc.Remove(ctx, key), lifecycle.ErrSelfWait))
			return nil
		})
		w.delete("a")
		w.noted("start a 1", "stop a removed gone", "depart a 1 deleted")
	})
}

func TestAStepCannotWaitForItself(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		p := w.start()
		w.news()
		for _, step := range []string{"drain", "depart"} {
			w.fault(step, func(ctx context.Context, _ string) error {
				assert.Equal(t, true, errors.Is(p.lc.WaitSettled(ctx), lifecycle.ErrSelfWait))
				return nil
			})
		}
		w.unlabel("a", "1")
		w.noted("drain a", "stop a removed", "depart a 1 deselected")
	})
}
