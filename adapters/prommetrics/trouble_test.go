package prommetrics_test

import (
	"context"
	"errors"
	"os"
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure/tenure/adapters/prommetrics"
	"github.com/tenure/tenure/lifecycle"
)

type sized int64

func (s sized) Usage() lifecycle.Usage { return lifecycle.Usage{Objects: 1, Bytes: int64(s)} }

func follow(t *testing.T, opts prommetrics.Options, source lifecycle.SourceFunc[string]) (*lifecycle.Lifecycle[string], *prometheus.Registry) {
	lc, registry := lifecycle.New[string](lifecycle.Options{}), prometheus.NewPedanticRegistry()
	measure := func(_ context.Context, s *lifecycle.Scope[string]) error {
		s.Measure(sized(100 * len(s.Key())))
		return nil
	}
	if err := errors.Join(lc.Register("app", lifecycle.StartFunc[string](measure)), registry.Register(prommetrics.New(lc, opts))); err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- lc.Run(t.Context(), source) }()
	t.Cleanup(func() { <-done })
	time.Sleep(time.Second)
	return lc, registry
}

func twoKeys(_ context.Context, sink lifecycle.Sink[string]) error {
	sink.Add("red", "")
	sink.Add("blue", "")
	return nil
}

func TestCachedBytesNameNoKeyUnlessAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, registry := follow(t, prommetrics.Options{}, twoKeys)
		expect(t, registry, "tenure_cached", map[string]float64{"tenure_cached_bytes": 700, "tenure_cached_objects": 2})
		expect(t, registry, "tenure_largest", map[string]float64{"tenure_largest_key_cached_bytes": 400})
		expect(t, registry, "tenure_key_", map[string]float64{})

		_, registry = follow(t, prommetrics.Options{KeyLabel: true}, twoKeys)
		expect(t, registry, "tenure_key_cached", map[string]float64{"tenure_key_cached_bytes red": 300, "tenure_key_cached_bytes blue": 400})
	})
}

func TestAHoldupAndTheRootsTroubleAreNotTheSources(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lc, registry := follow(t, prommetrics.Options{}, twoKeys)
		expect(t, registry, "tenure_incomplete", map[string]float64{})
		lc.ReportHoldup("red", "lists", errors.New("forbidden"))
		expect(t, registry, "tenure_incomplete", map[string]float64{"tenure_incomplete_lists": 1})
		expect(t, registry, "tenure_list", map[string]float64{"tenure_list_holdups": 1})
		expect(t, registry, "tenure_shared", map[string]float64{"tenure_shared_work_healthy": 1})
		lc.Root().Report("nodes", errors.New("forbidden"))
		expect(t, registry, "tenure_shared", map[string]float64{})
		expect(t, registry, "tenure_unhealthy", map[string]float64{})

		_, registry = follow(t, prommetrics.Options{}, func(_ context.Context, sink lifecycle.Sink[string]) error {
			sink.Report(errors.New("forbidden"))
			return nil
		})
		expect(t, registry, "tenure_unhealthy", map[string]float64{"tenure_unhealthy_sources": 1})

		lc, registry = follow(t, prommetrics.Options{}, func(_ context.Context, sink lifecycle.Sink[string]) error {
			sink.Add("", "")
			return nil
		})
		expect(t, registry, "tenure_unhealthy", map[string]float64{})
		expect(t, registry, "tenure_sources", map[string]float64{"tenure_sources_with_bad_input": 1})
		lc.StandBy()
		expect(t, registry, "tenure_standby", map[string]float64{"tenure_standby": 1})
	})
}

// promtool's tests make their series up, and so would not notice one that has been renamed.
func TestEachSeriesOfTheAlertsIsExported(t *testing.T) {
	rules, err := os.ReadFile("alerts.yaml")
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		_, registry := follow(t, prommetrics.Options{}, twoKeys)
		families, err := registry.Gather()
		if err != nil {
			t.Fatal(err)
		}
		exported := map[string]bool{}
		for _, family := range families {
			exported[family.GetName()] = true
		}
		used := regexp.MustCompile(`tenure_\w+`).FindAllString(string(rules), -1)
		if len(used) == 0 {
			t.Error("the rules use no series")
		}
		for _, name := range used {
			if !exported[name] {
				t.Errorf("the rules use %s, which is not exported", name)
			}
		}
	})
}
