package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// A result holds the figures that apply to a contender, by column.
type result map[string]float64

// The columns.
const (
	goroutines = "goroutines/ns"
	memory     = "KiB/ns"
	ready      = "ready s"
	dials      = "dials"
	addMedian  = "add ms"
	addP99     = "add p99"
	addCalls   = "requests/add"
	labelled   = "label ms" // labels 10 ms apart
	getOne     = "Get ns"
	listOne    = "List ns"
	listAll    = "List all ms"
	loneLabel  = "lone label ms"
	writeRate  = "writes/s"
	redials    = "restart dials"
	live       = "live MiB"
	peak       = "peak MiB"
	bootCalls  = "requests"
	wire       = "wire MiB"
	getPod     = "Get µs"
	listPods   = "List µs"
)

// A contender's start returns once every tenant has synced.
type contender struct {
	name        string
	start       func(context.Context, *arena) (running, error)
	disturbance disturbance
	share       share
}

// running says what else a contender can do. Any field may be nil.
type running struct {
	// add returns once one more namespace has synced.
	add func(namespace string) error
	// awaitActive returns once a namespace that was just labelled has synced.
	awaitActive func(namespace string) error
	reader      client.Reader
}

// compete is the whole of a contender's process. It prints its result for the referee.
func compete(ctx context.Context, s settings, name, kubeconfig string) error {
	log.SetLogger(logr.Discard())
	if s.heapProfile != "" {
		runtime.MemProfileRate = 256 // the default would sample a few dozen objects
	}
	named, err := workloads(s)
	if err != nil {
		return err
	}
	w := named[0]
	i := slices.IndexFunc(w.contenders, func(c contender) bool { return c.name == name })
	if i < 0 || kubeconfig == "" {
		return errors.New("-contender needs a known name, -workload and -kubeconfig")
	}
	a, err := newArena(s, w, w.contenders[i], kubeconfig)
	if err != nil {
		return err
	}
	r, err := a.measure(ctx, w, w.contenders[i])
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(r)
}

// measure starts c and takes the figures that all workloads share, and then w's own.
func (a *arena) measure(ctx context.Context, w workload, c contender) (result, error) {
	before := takeFootprint()
	stopPeak := watchPeak()
	began := time.Now()
	run, err := c.start(ctx, a)
	r := result{ready: time.Since(began).Seconds()}
	if err == nil {
		err = a.settle(ctx)
	}
	r[peak] = stopPeak() / mib
	if err != nil {
		return nil, err
	}
	defer runtime.KeepAlive(run)
	r[dials] = float64(a.dials.Load())
	r[bootCalls] = float64(a.requests.Load())
	r[wire] = float64(a.bytesRead.Load()) / mib

	if c.disturbance == restart {
		return r, a.measureRestart(ctx, r)
	}
	if c.disturbance != undisturbed {
		return r, nil
	}
	grown := takeFootprint().minus(before)
	if a.heapProfile != "" {
		if err := writeHeapProfile(a.heapProfile + w.name + "-" + c.name); err != nil {
			return nil, err
		}
	}
	return r, w.measure(ctx, a, run, grown, r)
}
