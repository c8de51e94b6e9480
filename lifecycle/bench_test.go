package lifecycle_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/tenure/tenure/lifecycle"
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

func liveMemory() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}
