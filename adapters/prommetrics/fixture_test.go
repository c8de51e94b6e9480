package prommetrics_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/tenure/tenure/adapters/prommetrics"
	"github.com/tenure/tenure/lifecycle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// run runs a Lifecycle with one subscriber, "app", until the test ends. source may be nil.
func run(
	t *testing.T, opts prommetrics.Options, app lifecycle.Subscriber[string], source lifecycle.Source[string],
) (*lifecycle.Lifecycle[string], *prometheus.Registry) {
	lc := lifecycle.New[string](lifecycle.Options{})
	registry := prometheus.NewPedanticRegistry()
	if err := errors.Join(lc.Register("app", app), registry.Register(prommetrics.New(lc, opts))); err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- lc.Run(t.Context(), source) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return lc, registry
}

type sized int64

func (s sized) Usage() lifecycle.Usage { return lifecycle.Usage{Objects: 1, Bytes: int64(s)} }

// follow runs source for a second. Each key caches one object, with 100 bytes for each letter of the key.
func follow(
	t *testing.T, opts prommetrics.Options, source lifecycle.SourceFunc[string],
) (*lifecycle.Lifecycle[string], *prometheus.Registry) {
	measure := func(_ context.Context, s *lifecycle.Scope[string]) error {
		s.Measure(sized(100 * len(s.Key())))
		return nil
	}
	lc, registry := run(t, opts, lifecycle.StartFunc[string](measure), source)
	time.Sleep(time.Second)
	return lc, registry
}

func twoKeys(_ context.Context, sink lifecycle.Sink[string]) error {
	sink.Add("red", "")
	sink.Add("blue", "")
	return nil
}

// scrape returns the series that are not zero and whose name begins with prefix,
// as "name label-values". A histogram gives its count and its sum.
func scrape(t *testing.T, registry *prometheus.Registry, prefix string) map[string]float64 {
	t.Helper()
	synctest.Wait()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	series := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := family.GetName()
			for _, label := range m.GetLabel() {
				name += " " + label.GetValue()
			}
			for suffix, value := range map[string]float64{
				"":       m.GetGauge().GetValue() + m.GetCounter().GetValue(),
				" count": float64(m.GetHistogram().GetSampleCount()),
				" sum":   m.GetHistogram().GetSampleSum(),
			} {
				if value != 0 && strings.HasPrefix(name, prefix) {
					series[name+suffix] = value
				}
			}
		}
	}
	return series
}

func expect(t *testing.T, registry *prometheus.Registry, prefix string, want map[string]float64) {
	t.Helper()
	if diff := cmp.Diff(want, scrape(t, registry, prefix)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
