package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	clientrest "k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure/tenure/internal/backoff"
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
)

const (
	// shortPause keeps a newcomer from paying for the last one's watches.
	shortPause = 10 * time.Millisecond
	// lonePause outlasts the 100 ms between the server's requests for etcd's
	// progress, which a consistent list may have to wait for.
	lonePause   = 150 * time.Millisecond
	loneSamples = 20
)

// An arena is what a contender is given. Its process ends without cleanup.
type arena struct {
	workload
	config *clientrest.Config
	client *kubernetes.Clientset
	// received counts the ConfigMaps of the workload that consumers were given.
	received        atomic.Int64
	dials, requests atomic.Int64 // a refused dial does not count
	watches         atomic.Int64 // those that are open; see countWatches
	listeners       int          // how many consumers there should be
	isPartial       bool         // it is to start only some of the labelled namespaces
}

// A contender's start returns once every initial namespace has synced.
type contender struct {
	name        string
	start       func(context.Context, *arena) (running, error)
	disturbance disturbance
}

// running says what else a contender can do. Any field may be nil.
type running struct {
	// add returns once one more namespace has synced.
	add func(namespace string) error
	// awaitActive returns once a namespace that was just labelled has synced.
	awaitActive func(namespace string) error
	reader      client.Reader
}

func (a *arena) receive(obj any) {
	if configMap, ok := obj.(*corev1.ConfigMap); ok && strings.HasPrefix(configMap.Namespace, "tenant-") {
		a.received.Add(1)
	}
}

func compete(ctx context.Context, w workload, name, kubeconfig string) error {
	log.SetLogger(logr.Discard())
	if w.heapProfile != "" {
		runtime.MemProfileRate = 256 // the default would sample a few dozen objects
	}
	all := contenders()
	i := slices.IndexFunc(all, func(c contender) bool { return c.name == name })
	if i < 0 || kubeconfig == "" {
		return errors.New("-contender needs a known name and -kubeconfig")
	}
	a, err := newArena(w, kubeconfig, all[i].disturbance)
	if err != nil {
		return err
	}
	before, began := footprint(), time.Now()
	run, err := all[i].start(ctx, a)
	if err != nil {
		return err
	}
	r := result{ready: time.Since(began).Seconds()}
	switch all[i].disturbance {
	case undisturbed:
		err = a.measureAll(ctx, name, run, before, r)
	case writer, slowDials:
		err = a.settle(ctx)
		r[dials] = float64(a.dials.Load())
	case restart:
		err = a.measureRestart(ctx, r)
	}
	if err != nil {
		return err
	}
	runtime.KeepAlive(run)
	return json.NewEncoder(os.Stdout).Encode(r)
}

func (a *arena) measureAll(ctx context.Context, name string, run running, before, r result) error {
	if err := a.settle(ctx); err != nil {
		return err
	}
	for column, now := range footprint() {
		r[column] = (now - before[column]) / float64(a.namespaces)
	}
	r[dials] = float64(a.dials.Load())
	return errors.Join(writeHeapProfile(a.heapProfile, name), a.measureReads(ctx, run.reader, r), a.measureNewcomers(ctx, run, r))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func newArena(w workload, kubeconfig string, d disturbance) (a *arena, err error) {
	a = &arena{workload: w, listeners: consumers}
	a.config, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	a.config.QPS, a.config.Burst = float32(w.qps), 2*int(w.qps)
	a.config.ContentType = "application/vnd.kubernetes.protobuf"
	if d == slowDials {
		a.config.NextProtos = []string{"http/1.1"}
		a.namespaces = min(a.namespaces, slowNamespaces)
		a.isPartial = true
	}
	a.config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if d == slowDials {
			backoff.Sleep(ctx, slowDial)
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			a.dials.Add(1)
		}
		return conn, err
	}
	if d == restart {
		a.config.Wrap(a.countWatches)
	}
	a.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			a.requests.Add(1)
			return next.RoundTrip(req)
		})
	})
	a.client, err = kubernetes.NewForConfig(a.config)
	return a, err
}

// settle checks that the contender did the work, and lets late dials end.
func (a *arena) settle(ctx context.Context) error {
	for quiet := int64(-1); quiet != a.requests.Load()+a.dials.Load(); backoff.Sleep(ctx, time.Second) {
		quiet = a.requests.Load() + a.dials.Load()
	}
	each := int64(a.namespaces * configMapsEach)
	if received := a.received.Load(); received != each*int64(a.listeners) {
		return fmt.Errorf("its consumers received %d ConfigMaps, want %d times %d", received, a.listeners, each)
	}
	return nil
}

func footprint() result {
	var m runtime.MemStats
	for range 3 { // pools empty, and stacks shrink, over several cycles
		runtime.GC()
	}
	runtime.ReadMemStats(&m)
	return result{memory: float64(m.HeapAlloc+m.StackInuse) / 1024, goroutines: float64(runtime.NumGoroutine())}
}

func writeHeapProfile(prefix, name string) error {
	if prefix == "" {
		return nil
	}
	file, err := os.Create(prefix + name) //nolint:gosec // the user's own flag
	if err != nil {
		return err
	}
	return errors.Join(pprof.WriteHeapProfile(file), file.Close())
}

// measureNewcomers labels the newcomers and unlabels them again, then adds them directly.
func (a *arena) measureNewcomers(ctx context.Context, run running, r result) error {
	label := func(namespace string, wanted bool) error {
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"%t"}}}`, wantedLabel, wanted)
		_, err := a.client.CoreV1().Namespaces().Patch(ctx, namespace, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	}
	measureLabels := func(column string, namespaces []string, pause time.Duration) error {
		times, err := timeEach(ctx, namespaces, pause, func(ns string) error { return errors.Join(label(ns, true), run.awaitActive(ns)) })
		for _, namespace := range namespaces {
			err = errors.Join(err, label(namespace, false))
		}
		r[column] = quantile(times, 0.5)
		return errors.Join(err, a.settle(ctx))
	}
	if run.awaitActive != nil {
		requests := a.requests.Load()
		if err := measureLabels(labelled, a.later(), shortPause); err != nil {
			return err
		}
		r[addCalls] = float64(a.requests.Load()-requests)/float64(a.newcomers) - 2 // the patches are ours
		if err := measureLabels(loneLabel, a.later()[:min(a.newcomers, loneSamples)], lonePause); err != nil {
			return err
		}
	}
	if run.add == nil {
		return nil
	}
	requests := a.requests.Load()
	times, err := timeEach(ctx, a.later(), shortPause, run.add)
	if err != nil {
		return err
	}
	r[addMedian], r[addP99] = quantile(times, 0.5), quantile(times, 0.99)
	r[addCalls] = float64(a.requests.Load()-requests) / float64(a.newcomers)
	return nil
}

func timeEach(ctx context.Context, namespaces []string, pause time.Duration, step func(namespace string) error) (milliseconds []float64, err error) {
	for _, namespace := range namespaces {
		began := time.Now()
		if err := step(namespace); err != nil {
			return nil, err
		}
		milliseconds = append(milliseconds, time.Since(began).Seconds()*1000)
		backoff.Sleep(ctx, pause)
	}
	return milliseconds, nil
}
