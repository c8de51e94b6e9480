package prommetrics_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/goleak"

	"github.com/tenure/tenure/adapters/prommetrics"
	"github.com/tenure/tenure/lifecycle"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func start(t *testing.T, opts prommetrics.Options, app lifecycle.Funcs[string]) (*lifecycle.Lifecycle[string], *prometheus.Registry) {
	lc, registry := lifecycle.New[string](lifecycle.Options{}), prometheus.NewPedanticRegistry()
	if err := errors.Join(lc.Register("app", app), registry.Register(prommetrics.New(lc, opts))); err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- lc.Run(t.Context(), nil) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return lc, registry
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
				" count": float64(m.GetHistogram().GetSampleCount()), " sum": m.GetHistogram().GetSampleSum(),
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

func failsOnce(takes time.Duration) func(context.Context, string) error {
	failed := false
	return func(context.Context, string) error {
		time.Sleep(takes)
		if !failed {
			failed = true
			return errors.New("not yet")
		}
		return nil
	}
}

func TestStartsFailuresAndRetriesAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lc, registry := start(t, prommetrics.Options{}, lifecycle.Funcs[string]{Add: failsOnce(2 * time.Second), Remove: failsOnce(0)})
		if err := lc.Add(t.Context(), "a"); err == nil {
			t.Fatal("the first start succeeded")
		}
		expect(t, registry, "tenure_keys", map[string]float64{"tenure_keys Failed": 1})
		time.Sleep(time.Minute)
		got := scrape(t, registry, "")
		delete(got, "tenure_stop_duration_seconds app sum") // a jittered backoff
		want := map[string]float64{
			"tenure_keys Active": 1, "tenure_ready": 1, "tenure_source_synced": 1, "tenure_source_healthy": 1, "tenure_shared_work_healthy": 1,
			"tenure_failures_total app": 2, "tenure_retries_total start app": 1, "tenure_retries_total cleanup app": 1,
			"tenure_start_duration_seconds failure app count": 1, "tenure_start_duration_seconds failure app sum": 2,
			"tenure_start_duration_seconds success app count": 1, "tenure_start_duration_seconds success app sum": 2,
			"tenure_stop_duration_seconds app count": 1,
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	})
}

func TestAStuckStopShowsUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lc, registry := start(t, prommetrics.Options{}, lifecycle.Funcs[string]{Remove: func(context.Context, string) error {
			time.Sleep(time.Minute)
			return nil
		}})
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		if err := errors.Join(lc.Add(ctx, "a"), lc.Remove(ctx, "a")); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		expect(t, registry, "tenure_stuck", map[string]float64{"tenure_stuck_stops app": 1})
		time.Sleep(time.Minute)
		expect(t, registry, "tenure_stuck", map[string]float64{})
		expect(t, registry, "tenure_stop", map[string]float64{"tenure_stop_duration_seconds app count": 1, "tenure_stop_duration_seconds app sum": 60})
	})
}

func TestARemovedKeyLeavesNoSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := prommetrics.Options{KeyLabel: true, Shards: func() []int { return []int{0, 5} }}
		lc, registry := start(t, opts, lifecycle.Funcs[string]{})
		if err := errors.Join(lc.Add(t.Context(), "a"), lc.Add(t.Context(), "\xff"), lc.Add(t.Context(), "\xfe")); err != nil {
			t.Fatal(err)
		}
		expect(t, registry, "tenure_key_", map[string]float64{"tenure_key_phase a Active": 1, "tenure_key_phase \uFFFD Active": 1})
		expect(t, registry, "tenure_shard", map[string]float64{"tenure_shard_held 0": 1, "tenure_shard_held 5": 1})
		if problems, err := testutil.GatherAndLint(registry); len(problems) > 0 || err != nil {
			t.Errorf("Prometheus's conventions: %v, %v", problems, err)
		}
		if err := lc.Remove(t.Context(), "a"); err != nil {
			t.Fatal(err)
		}
		if n, err := testutil.GatherAndCount(registry, "tenure_key_phase", "tenure_key_failures"); n != 2 || err != nil {
			t.Errorf("%d series by key (%v), want only the other key's two", n, err)
		}
	})
}

func Example() {
	lc := lifecycle.New[string](lifecycle.Options{})
	registry := prometheus.NewRegistry()
	registry.MustRegister(prommetrics.New(lc, prommetrics.Options{}))

	families, _ := registry.Gather()
	fmt.Println(families[0].GetName())
	// Output: tenure_cached_bytes
}
