package offboard_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

type leaving struct {
	leave              func(*world)
	departure          string
	whileUp, whileDown []string
}

func leavings() map[string]leaving {
	return map[string]leaving{
		"deselected": {
			func(w *world) { w.unlabel("a", "1") }, "depart a 1 deselected",
			[]string{"drain a", "stop a removed", "depart a 1 deselected"}, nil,
		},
		"deleted": {
			func(w *world) { w.delete("a", "1") }, "depart a 1 deleted",
			[]string{"stop a removed", "depart a 1 deleted"}, []string{"depart a 1 deleted"},
		},
		"replaced": {
			func(w *world) { w.label("a", "2") }, "depart a 1 replaced",
			[]string{"stop a replaced", "depart a 1 replaced", "start a 2"}, []string{"depart a 1 replaced", "start a 2"},
		},
		"another's namesake": {
			func(w *world) { w.unlabel("a", "2") }, "depart a 1 deleted",
			[]string{"stop a removed", "depart a 1 deleted"}, []string{"depart a 1 deleted"},
		},
	}
}

func TestEachDepartureIsFinishedInOrder(t *testing.T) {
	for name, test := range leavings() {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.label("a", "1")
				w.start()
				w.noted("start a 1")
				test.leave(w)
				w.noted(test.whileUp...)
			})
			inWorld(t, func(w *world) {
				w.label("a", "1")
				w.start().stop()
				w.noted("start a 1", "stop a shutdown")
				if test.leave(w); test.whileDown != nil {
					w.start()
					w.noted(test.whileDown...)
				}
			})
		})
	}
}

// The process dies at each of its steps in turn, and another takes over.
func TestADepartureSurvivesAKillAtEveryStep(t *testing.T) {
	for name, test := range leavings() {
		for steps, outlived := int64(0), false; !outlived; steps++ {
			inWorld(t, func(w *world) {
				w.label("stays", "9")
				w.label("a", "1")
				first := w.startFor(steps)
				journal := w.news()
				test.leave(w)
				journal = append(journal, w.news()...)
				outlived = first.steps.Load() >= 0
				first.stop()
				second := w.start()
				journal = append(journal, w.news()...)

				if slices.Contains(journal, "start a 1") && !slices.Contains(journal, test.departure) ||
					slices.ContainsFunc(journal, func(line string) bool {
						return strings.HasPrefix(line, "depart") && line != test.departure || line == "drain stays"
					}) {
					w.Errorf("%s, killed after %d steps: %q", name, steps, journal)
				}
				assert.Equal(w.T, lifecycle.Active, second.status("stays").Phase)
				assert.Equal(w.T, len(second.lc.Wanted()), len(w.records.all()))
				assert.NoError(w.T, second.lc.Health().SourceErr)
			})
		}
	}
}

func TestARestartWritesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		for i := range 90 {
			w.label(fmt.Sprint("t", i), "1")
		}
		first := w.start()
		assert.NoError(w.T, first.lc.WaitReady(w.Context()))
		assert.Equal(w.T, 90, len(w.records.all()))
		first.stop()
		w.start()
		assert.Equal(w.T, 3*90, len(w.news()))
		assert.Equal(w.T, []int{90, 90}, []int{w.reads, w.writes})
	})
}

func TestADrainShowsResumesAndEndsWithTheLabel(t *testing.T) {
	inWorld(t, func(w *world) {
		w.failing.Store("drain", true)
		w.label("a", "1")
		p := w.start()
		w.unlabel("a", "1")
		w.noted("start a 1")
		assert.Equal(w.T, true, p.status("a").Draining)
		assert.ErrorContains(w.T, p.status("a").Err, "drain: boom")

		p.stop()
		p = w.start()
		w.noted("stop a shutdown", "start a 1")
		assert.Equal(w.T, true, p.status("a").Draining)

		w.label("a", "1")
		w.noted()
		assert.Equal(w.T, []any{false, lifecycle.Active, nil}, []any{p.status("a").Draining, p.status("a").Phase, p.lc.Health().SourceErr})
		w.unlabel("a", "1")
		w.noted()
		w.delete("a", "1")
		w.noted("stop a removed", "depart a 1 deleted")
	})
}

func TestADrainsDeadlineCountsAcrossRestarts(t *testing.T) {
	inWorld(t, func(w *world) {
		w.opts.DrainTimeout = 150 * time.Second
		w.failing.Store("drain", true)
		w.label("a", "1")
		p := w.start()
		w.unlabel("a", "1")
		w.noted("start a 1")
		p.stop()
		w.start()
		w.noted("stop a shutdown", "start a 1")
		w.noted("stop a removed", "depart a 1 deselected true")
	})
}

func TestAKeyWaitsForItsRecordAndItsLastDeparture(t *testing.T) {
	inWorld(t, func(w *world) {
		w.failing.Store("write", true)
		w.label("a", "1")
		p := w.start()
		w.noted()
		assert.ErrorContains(w.T, p.status("a").Err, "write its record: boom")
		assert.Equal(w.T, []any{lifecycle.Pending, lifecycle.Desired, true}, []any{p.status("a").Phase, p.lc.Desire("a"), p.lc.Health().Ready})
		w.failing.Clear()
		w.noted("start a 1")

		w.failing.Store("depart", true)
		w.unlabel("a", "1")
		w.noted("drain a", "stop a removed")
		assert.ErrorContains(w.T, p.lc.Health().SourceErr, "offboarding a: departure: boom")
		w.label("a", "1")
		w.noted()
		w.failing.Clear()
		w.noted("depart a 1 deselected", "start a 1")
	})
}

func TestAKeyThatLeavesWhileFailedDeparts(t *testing.T) {
	inWorld(t, func(w *world) {
		w.failing.Store("start", true)
		w.label("a", "1")
		w.start()
		w.noted()
		w.delete("a", "1")
		w.noted("depart a 1 deleted")
	})
}

// These are stored in users' clusters. Never edit them.
func formatOne() map[string]map[string]string {
	return map[string]map[string]string{
		"serving":  {"format": "1", "key": `"a"`, "version": "1", "state": "serving"},
		"draining": {"format": "1", "key": `"a"`, "version": "1", "state": "draining", "since": "2000-01-01T00:01:00Z"},
		"departed": {"format": "1", "key": `"a"`, "version": "1", "state": "departed", "reason": "deselected", "drainTimedOut": "true"},
	}
}

func recordOfA(data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Data: data, ObjectMeta: metav1.ObjectMeta{ //nolint:gosec // a hash, not a credential
		Name: "app-key-ac8d8342bbb2362d13f0a559a3621bb4", Labels: map[string]string{"tenure.github.io/tenure-record": "app"},
	}}
}

func TestFormatOneIsWrittenAndRead(t *testing.T) {
	inWorld(t, func(w *world) {
		holds := func(state string) {
			w.news()
			got := w.records.all()[0].(*corev1.ConfigMap).DeepCopy()
			got.ResourceVersion = ""
			assert.Equal(w.T, recordOfA(formatOne()[state]), got)
		}
		w.opts.DrainTimeout = 90 * time.Second
		w.failing.Store("drain", true)
		w.failing.Store("depart", true)
		w.label("a", "1")
		w.start()
		holds("serving")
		w.unlabel("a", "1")
		holds("draining")
		holds("departed")
	})
	for state, want := range map[string]string{"serving": "depart a 1 deselected", "draining": "depart a 1 deselected", "departed": "depart a 1 deselected true"} {
		inWorld(t, func(w *world) {
			w.records.write(watch.Added, recordOfA(formatOne()[state]))
			w.unlabel("a", "1")
			w.start()
			news := w.news()
			assert.Equal(w.T, want, news[len(news)-1])
			assert.Equal(w.T, 0, len(w.records.all()))
		})
	}
}

func TestADamagedOrLaterRecordIsLeftAlone(t *testing.T) {
	for field, value := range map[string]string{"format": "2", "state": "resting", "since": "noon"} {
		inWorld(t, func(w *world) {
			data := formatOne()["draining"]
			data[field] = value
			w.records.write(watch.Added, recordOfA(data))
			w.label("a", "1")
			p := w.start()
			w.noted("start a 1")
			assert.ErrorContains(w.T, p.lc.Health().SourceErr, "left alone")
			w.delete("a", "1")
			w.noted("stop a removed", "depart a 1 deleted")
			assert.Equal(w.T, 0, w.writes)
			w.records.write(watch.Deleted, recordOfA(data))
			w.noted()
			assert.NoError(w.T, p.lc.Health().SourceErr)
		})
	}
}

func TestARecordThatTheSourceHasNotCaughtUpWithIsNoDeparture(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		w.records.write(watch.Added, recordOfA(formatOne()["serving"])) // by a replica whose watch is ahead
		time.Sleep(50 * time.Second)
		w.label("a", "1")
		w.noted("start a 1")
	})
}

func TestWithoutRecordsAKeyDrainsAndItsCodeCanTell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var manual resolver.Manual[string]
		scopes, finish := make(chan context.Context, 1), make(chan struct{})
		source, err := offboard.New(&manual, offboard.Options[string]{Drain: func(context.Context, string) error { <-finish; return nil }})
		assert.NoError(t, err)
		lc := lifecycle.New[string](lifecycle.Options{Removal: lifecycle.TrackOnly})
		assert.NoError(t, lc.Register("app", lifecycle.StartFunc[string](func(_ context.Context, s *lifecycle.Scope[string]) error {
			scopes <- s.Context()
			return nil
		})))

		go func() { _ = lc.Run(t.Context(), source) }()
		assert.NoError(t, manual.Add("a"))
		ctx := <-scopes
		assert.Equal(t, false, lifecycle.IsDraining(ctx))
		manual.Remove("a")
		assert.Equal(t, true, lifecycle.IsDraining(ctx))
		close(finish)
		<-ctx.Done()
		assert.Equal(t, lifecycle.Deselected, lifecycle.DepartureOf(ctx))
	})
}

func TestMisuseIsNamed(t *testing.T) {
	drain := offboard.Options[string]{Drain: func(context.Context, string) error { return nil }}
	for want, opts := range map[string]offboard.Options[string]{
		"or both": {}, "Records is nil": {Name: "app", Drain: drain.Drain}, `Name "My App"`: {Name: "My App", Records: &process{}, Drain: drain.Drain},
	} {
		_, err := offboard.New(resolver.Static("a"), opts)
		assert.ErrorContains(t, err, want)
	}
	sharded, err := offboard.New(lifecycle.SourceFunc[string](func(_ context.Context, sink lifecycle.Sink[string]) error {
		sink.(lifecycle.PartialSink[string]).Elsewhere("a")
		return nil
	}), drain)
	assert.NoError(t, err)
	assert.ErrorContains(t, lifecycle.New[string](lifecycle.Options{}).Run(t.Context(), sharded), "not the other way round")
	wrapped, err := offboard.New(resolver.Static("a"), drain)
	assert.NoError(t, err)
	assert.ErrorContains(t, wrapped.Run(t.Context(), struct{ lifecycle.Sink[string] }{}), "put other wrappers inside it")
}

func TestADrainEndsOnTimeThoughItsRecordCannotBeWritten(t *testing.T) {
	inWorld(t, func(w *world) {
		w.opts.DrainTimeout = 10 * time.Second
		w.label("a", "1")
		w.start()
		w.failing.Store("write", true)
		w.unlabel("a", "1")
		w.noted("start a 1", "stop a removed")
		w.failing.Clear()
		w.noted("depart a 1 deselected true")
	})
}

func TestAKeyThatStartedWithoutAVersionIsReplacedToo(t *testing.T) {
	inWorld(t, func(w *world) {
		w.records.write(watch.Added, recordOfA(formatOne()["serving"]))
		w.static = []string{"a"}
		w.label("a", "2")
		w.start()
		news := w.news()
		assert.Equal(w.T, []string{"depart a 1 replaced", "start a 2"}, news[len(news)-2:])
	})
}

func TestARecordThatAFinalizerKeepsIsNotFinishedAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		record := recordOfA(formatOne()["departed"])
		record.DeletionTimestamp = &metav1.Time{Time: time.Now()}
		w.records.write(watch.Added, record)
		p := w.start()
		w.noted()
		assert.ErrorContains(w.T, p.lc.Health().SourceErr, "a finalizer keeps it")
	})
}
