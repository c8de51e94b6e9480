package main

import (
	"fmt"
	"runtime"
	"runtime/metrics"
	"syscall"
	"time"
)

// A read's cost includes collecting its garbage, which is done in bursts. So reads go on
// for enough cycles that one more or fewer changes little, however large the heap is.
const (
	leastReadTime   = 2 * time.Second
	leastReadCycles = 10
)

// measureRead goes round all of keys, a whole number of times, and records the process's
// CPU time for one read. The clock would miss a collector that works on another core.
func measureRead[K any](r result, column string, unit time.Duration, keys []K, read func(K) error) error {
	runtime.GC() // so that these reads do not pay for earlier garbage
	before, err := cpuTime()
	if err != nil {
		return err
	}
	lastMoment := time.Now().Add(leastReadTime)
	lastCycle := gcCycles() + leastReadCycles
	reads := 0
	for time.Now().Before(lastMoment) || gcCycles() < lastCycle {
		for _, key := range keys {
			if err := read(key); err != nil {
				return fmt.Errorf("%s: %w", column, err)
			}
		}
		reads += len(keys)
	}
	after, err := cpuTime()
	if err != nil {
		return err
	}
	r[column] = float64(after-before) / float64(unit) / float64(reads)
	return nil
}

// cpuTime is the user and system time of all the process's threads.
func cpuTime() (time.Duration, error) {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		return 0, fmt.Errorf("getrusage: %w", err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), nil
}

func gcCycles() uint64 {
	samples := []metrics.Sample{{Name: "/gc/cycles/total:gc-cycles"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64()
}
