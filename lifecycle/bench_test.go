package lifecycle_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// BenchmarkAddRemove adds and removes one key beside many idle ones, with three
// empty subscribers, and reports what the idle ones hold.
func BenchmarkAddRemove(b *testing.B) {
	for _, idle := range []int{1_000, 100_000} {
		b.Run(fmt.Sprintf("keys=%d", idle), func(b *testing.B) {
			check := func(err error) {
				if err != nil {
					b.Error(err)
				}
			}
			l := lifecycle.New[string](lifecycle.Options{})
			for _, name := range []string{"a", "b", "c"} {
				check(l.Register(name, lifecycle.Funcs[string]{}))
			}
			ran := async(func() error { return l.Run(b.Context(), nil) })
			b.Cleanup(func() { check(<-ran) })
			memory, goroutines := liveMemory(), runtime.NumGoroutine()
			for i := range idle {
				check(l.Add(b.Context(), fmt.Sprint("tenant-", i)))
			}
			memory, goroutines = liveMemory()-memory, runtime.NumGoroutine()-goroutines
			for b.Loop() {
				check(l.Add(b.Context(), "newcomer"))
				check(l.Remove(b.Context(), "newcomer"))
			}
			b.ReportMetric(memory/float64(idle), "B/key")
			b.ReportMetric(float64(goroutines), "goroutines")
		})
	}
}

// BenchmarkAddRemoveBySource is the same with a source, whose state counts too.
func BenchmarkAddRemoveBySource(b *testing.B) {
	const idle = 100_000
	l := lifecycle.New[string](lifecycle.Options{})
	sinks := make(chan lifecycle.Sink[string], 1)
	for _, name := range []string{"a", "b", "c"} {
		assert.NoError(b, l.Register(name, lifecycle.Funcs[string]{}))
	}
	source := resolver.New[string](lifecycle.SourceFunc[string](func(_ context.Context, sink lifecycle.Sink[string]) error {
		sinks <- sink
		return nil
	}))
	ran := async(func() error { return l.Run(b.Context(), source) })
	b.Cleanup(func() { assert.NoError(b, <-ran) })
	sink := <-sinks
	memory := liveMemory()
	for i := range idle {
		sink.Add(fmt.Sprint("tenant-", i), "uid")
		assert.NoError(b, l.WaitSettled(b.Context()))
	}
	memory = liveMemory() - memory
	for b.Loop() {
		sink.Add("newcomer", "uid")
		assert.NoError(b, l.WaitSettled(b.Context()))
		<-sink.Remove("newcomer", lifecycle.Deselected)
	}
	b.ReportMetric(memory/idle, "B/key")
}
