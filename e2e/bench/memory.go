package main

import (
	"errors"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"runtime/pprof"
	"time"
)

const kib, mib = 1 << 10, 1 << 20

// A footprint is what the process keeps alive.
type footprint struct {
	bytes      float64 // the heap and the stacks
	goroutines float64
}

func takeFootprint() footprint {
	var m runtime.MemStats
	for range 3 { // pools empty, and stacks shrink, over several cycles
		runtime.GC()
	}
	runtime.ReadMemStats(&m)
	return footprint{bytes: float64(m.HeapAlloc + m.StackInuse), goroutines: float64(runtime.NumGoroutine())}
}

func (f footprint) minus(before footprint) footprint {
	return footprint{bytes: f.bytes - before.bytes, goroutines: f.goroutines - before.goroutines}
}

// watchPeak samples the memory that the Go runtime holds from the system, until stop
// is called. stop returns how far that rose above its level at the start.
//
// This is what GOMEMLIMIT bounds, so it includes garbage. Unlike the resident size, it
// leaves out the program's code, which is paged in as the contender starts. The runtime
// gives memory back slowly, so a peak between two samples is still seen by the second.
func watchPeak() (stop func() (bytes float64)) {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	held := func() float64 {
		metrics.Read(samples)
		return float64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
	}
	debug.FreeOSMemory() // so that the contender cannot grow unseen into pages that are free
	before := held()
	most := before
	stopped := make(chan struct{})
	go func() {
		ticker := time.NewTicker(10 * time.Millisecond)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				most = max(most, held())
			case stopped <- struct{}{}:
				return
			}
		}
	}()
	return func() float64 {
		<-stopped
		return max(most, held()) - before
	}
}

func writeHeapProfile(path string) error {
	file, err := os.Create(path) //nolint:gosec // the user's own flag
	if err != nil {
		return err
	}
	return errors.Join(pprof.WriteHeapProfile(file), file.Close())
}
