package lifecycle_test

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/tenure/tenure/lifecycle"
)

func TestIdleKeysCostNoGoroutineAndNoTimer(t *testing.T) {
	withRig(t, lifecycle.Options{Logger: slog.New(slog.DiscardHandler)}, func(t *testing.T, r *rig) {
		r.journaled("s", nil)
		r.run(nil)
		before := goleak.IgnoreCurrent()
		for i := range 1000 {
			r.add(strconv.Itoa(i))
		}
		synctest.Wait()
		equal(t, 0, r.Alarms())
		goleak.VerifyNone(t, before)
	})
}

func TestOneChangeTouchesNoOtherKey(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.register("s", func(context.Context, *scope) error { return nil })
		r.run(nil)
		for i := range 100 {
			r.add(strconv.Itoa(i))
		}
		events := map[string]int{}
		r.Observe(func(e lifecycle.Event[string]) { events[e.Key]++ })
		r.add("a")
		r.remove("a")
		synctest.Wait()
		equal(t, map[string]int{"a": 10}, events)
	})
}

func BenchmarkAddRemove(b *testing.B) {
	for _, idle := range []int{0, 10_000} {
		b.Run(fmt.Sprintf("idle=%d", idle), func(b *testing.B) {
			check := func(err error) {
				if err != nil {
					b.Error(err)
				}
			}
			l := lifecycle.New[int](lifecycle.Options{})
			check(l.Register("s", lifecycle.Funcs[int]{}))
			ran := async(func() error { return l.Run(b.Context(), nil) })
			b.Cleanup(func() { check(<-ran) })
			for key := range idle {
				check(l.Add(b.Context(), key))
			}
			b.ReportAllocs()
			for b.Loop() {
				check(l.Add(b.Context(), -1))
				check(l.Remove(b.Context(), -1))
			}
		})
	}
}
