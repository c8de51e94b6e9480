package fair

import (
	"reflect"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
)

// measureEvery is how often the gauges of unfinished work are set, as in client-go.
const measureEvery = 500 * time.Millisecond

// metrics are the series that controller-runtime's queue of the same name would have.
type metrics struct {
	depth               depthByPriority
	adds, retries       workqueue.CounterMetric
	latency, work       workqueue.HistogramMetric
	unfinished, longest workqueue.SettableGaugeMetric
}

type depthByPriority interface {
	Inc(priority int)
	Dec(priority int)
}

// stockDefaults returns the default options of controller-runtime's priority queue. They hold its
// provider of metrics, which it does not export, so they are taken from a queue that is made only for
// this.
func stockDefaults[T comparable]() (defaults *priorityqueue.Opts[T]) {
	sample := priorityqueue.New("", func(opts *priorityqueue.Opts[T]) { defaults = opts })
	sample.ShutDown()
	return defaults
}

func newMetrics(provider workqueue.MetricsProvider, name string) metrics {
	m := metrics{
		adds:       provider.NewAddsMetric(name),
		retries:    provider.NewRetriesMetric(name),
		latency:    provider.NewLatencyMetric(name),
		work:       provider.NewWorkDurationMetric(name),
		unfinished: provider.NewUnfinishedWorkSecondsMetric(name),
		longest:    provider.NewLongestRunningProcessorSecondsMetric(name),
	}
	// The method's result has an internal type, so no interface here can name it.
	if method := reflect.ValueOf(provider).MethodByName("NewDepthMetricWithPriority"); method.IsValid() {
		m.depth, _ = method.Call([]reflect.Value{reflect.ValueOf(name)})[0].Interface().(depthByPriority)
	}
	if m.depth == nil {
		m.depth = plainDepth{provider.NewDepthMetric(name)}
	}
	return m
}

// A plainDepth is the depth of a provider that does not count it by priority.
type plainDepth struct{ gauge workqueue.GaugeMetric }

func (d plainDepth) Inc(int) { d.gauge.Inc() }
func (d plainDepth) Dec(int) { d.gauge.Dec() }

// measureUnfinished keeps the gauges of the work in flight up to date, until the Queue is shut down.
func (q *Queue[T]) measureUnfinished() {
	ticker := time.NewTicker(measureEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-q.closed:
			return
		}
		var total, longest time.Duration
		q.mu.Lock()
		for _, work := range q.inFlight {
			elapsed := time.Since(work.since)
			total += elapsed
			longest = max(longest, elapsed)
		}
		q.mu.Unlock()
		q.metrics.unfinished.Set(total.Seconds())
		q.metrics.longest.Set(longest.Seconds())
	}
}
