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
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: buckets}, labels)
	}
	return &counters[K]{
		starts:   histogram("start_duration_seconds", "How long a subscriber's start took for one key.", subscriberLabel, "result"),
		stops:    histogram("stop_duration_seconds", "How long a subscriber's stop took for one key.", subscriberLabel),
		failures: counter("failures_total", "Starts, goroutines and cleanups that failed.", subscriberLabel),
		retries:  counter("retries_total", "Starts and cleanups that were tried again.", subscriberLabel, "operation"),
	}
}

func (c *counters[K]) count(e lifecycle.Event[K]) {
	if e.Subscriber == "" {
		return
	}
	subscriber, failures := validLabel(e.Subscriber), max(0, e.New.Failures-e.Old.Failures)
	c.failures.WithLabelValues(subscriber).Add(float64(failures))
	starts, cleanups := c.retries.WithLabelValues(subscriber, "start"), c.retries.WithLabelValues(subscriber, "cleanup")
	if !e.Old.NextRetry.IsZero() && e.New.NextRetry.IsZero() && e.New.Phase != lifecycle.Stopped {
		if e.New.Phase == lifecycle.Stopping {
			cleanups.Inc()
		} else {
			starts.Inc()
		}
	}

	switch took := e.New.Since.Sub(e.Old.Since).Seconds(); {
	case e.Old.Phase == e.New.Phase:
	case e.Old.Phase == lifecycle.Stopping:
		c.stops.WithLabelValues(subscriber).Observe(took)
	case e.Old.Phase != lifecycle.Starting:
	case e.New.Phase != lifecycle.Stopping:
		c.starts.WithLabelValues(subscriber, "success").Observe(took)
	case failures > 0:
		c.starts.WithLabelValues(subscriber, "failure").Observe(took)
	default:
		c.starts.WithLabelValues(subscriber, "cancelled").Observe(took)
	}
}
