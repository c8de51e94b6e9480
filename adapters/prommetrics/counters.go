package prommetrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure/tenure/lifecycle"
)

// counters count starts, stops, failures and retries as they happen.
type counters[K comparable] struct {
	starts, stops     *prometheus.HistogramVec
	failures, retries *prometheus.CounterVec
}

func newCounters[K comparable]() *counters[K] {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		buckets := []float64{.001, .005, .025, .1, .25, 1, 2.5, 10, 30, 120}
		opts := prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: buckets}
		return prometheus.NewHistogramVec(opts, labels)
	}
	return &counters[K]{
		starts: histogram("start_duration_seconds", "How long a subscriber's start took for one key.",
			subscriberLabel, "result"),
		stops:    histogram("stop_duration_seconds", "How long a subscriber's stop took for one key.", subscriberLabel),
		failures: counter("failures_total", "Starts, goroutines and cleanups that failed.", subscriberLabel),
		retries:  counter("retries_total", "Starts and cleanups that were tried again.", subscriberLabel, "operation"),
	}
}

// count receives the Lifecycle's changes. It counts those of subscribers, which a key's own only sum up.
func (c *counters[K]) count(e lifecycle.Event[K]) {
	if e.Subscriber == "" {
		return
	}
	subscriber := validLabel(e.Subscriber)
	newFailures := max(0, e.New.Failures-e.Old.Failures)
	c.failures.WithLabelValues(subscriber).Add(float64(newFailures))
	c.countRetry(subscriber, e)

	if e.Old.Phase == e.New.Phase {
		return
	}
	seconds := e.New.Since.Sub(e.Old.Since).Seconds()
	switch e.Old.Phase {
	case lifecycle.Starting:
		c.starts.WithLabelValues(subscriber, startResult(e.New.Phase, newFailures)).Observe(seconds)
	case lifecycle.Stopping:
		c.stops.WithLabelValues(subscriber).Observe(seconds)
	}
}

// countRetry counts the retry that e begins, if it begins one.
func (c *counters[K]) countRetry(subscriber string, e lifecycle.Event[K]) {
	// Looking both series up creates them, so that they are there at zero before the first retry.
	starts := c.retries.WithLabelValues(subscriber, "start")
	cleanups := c.retries.WithLabelValues(subscriber, "cleanup")

	waitHasEnded := !e.Old.NextRetry.IsZero() && e.New.NextRetry.IsZero()
	if !waitHasEnded || e.New.Phase == lifecycle.Stopped {
		return
	}
	if e.New.Phase == lifecycle.Stopping {
		cleanups.Inc()
	} else {
		starts.Inc()
	}
}

// startResult says how a start has ended, from the phase that follows it. A start that fails or is
// cancelled is followed by Stopping, in which its cleanups run.
func startResult(next lifecycle.Phase, newFailures int) string {
	switch {
	case next != lifecycle.Stopping:
		return "success"
	case newFailures > 0:
		return "failure"
	default:
		return "cancelled"
	}
}
