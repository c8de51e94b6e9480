package prommetrics_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/tenure/tenure/adapters/prommetrics"
	"github.com/tenure/tenure/lifecycle"
)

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
		app := lifecycle.Funcs[string]{Add: failsOnce(2 * time.Second), Remove: failsOnce(0)}
		lc, registry := run(t, prommetrics.Options{}, app, nil)
		if err := lc.Add(t.Context(), "a"); err == nil {
			t.Fatal("the first start succeeded")
		}
		expect(t, registry, "tenure_keys", map[string]float64{"tenure_keys Failed": 1})
		time.Sleep(time.Minute)
		got := scrape(t, registry, "")
		// The stop includes a backoff, which has jitter.
		delete(got, "tenure_stop_duration_seconds app sum")
		want := map[string]float64{
			"tenure_keys Active":                              1,
			"tenure_ready":                                    1,
			"tenure_source_synced":                            1,
			"tenure_source_healthy":                           1,
			"tenure_shared_work_healthy":                      1,
			"tenure_failures_total app":                       2,
			"tenure_retries_total start app":                  1,
			"tenure_retries_total cleanup app":                1,
			"tenure_start_duration_seconds failure app count": 1,
			"tenure_start_duration_seconds failure app sum":   2,
			"tenure_start_duration_seconds success app count": 1,
			"tenure_start_duration_seconds success app sum":   2,
			"tenure_stop_duration_seconds app count":          1,
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	})
}

func TestAStuckStopShowsUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := lifecycle.Funcs[string]{Remove: func(context.Context, string) error {
			time.Sleep(time.Minute)
			return nil
		}}
		lc, registry := run(t, prommetrics.Options{}, app, nil)
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		if err := errors.Join(lc.Add(ctx, "a"), lc.Remove(ctx, "a")); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		expect(t, registry, "tenure_stuck", map[string]float64{"tenure_stuck_stops app": 1})
		time.Sleep(time.Minute)
		expect(t, registry, "tenure_stuck", map[string]float64{})
		expect(t, registry, "tenure_stop", map[string]float64{
			"tenure_stop_duration_seconds app count": 1,
			"tenure_stop_duration_seconds app sum":   60,
		})
	})
}

func TestARemovedKeyLeavesNoSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := prommetrics.Options{KeyLabel: true, Shards: func() []int { return []int{0, 5} }}
		lc, registry := run(t, opts, lifecycle.Funcs[string]{}, nil)
		if err := errors.Join(lc.Add(t.Context(), "a"), lc.Add(t.Context(), "\xff"), lc.Add(t.Context(), "\xfe")); err != nil {
			t.Fatal(err)
		}
		expect(t, registry, "tenure_key_", map[string]float64{
			"tenure_key_phase a Active":      1,
			"tenure_key_phase \uFFFD Active": 1,
		})
		expect(t, registry, "tenure_shard", map[string]float64{
			"tenure_shard_held 0": 1,
			"tenure_shard_held 5": 1,
		})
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

func TestCachedBytesNameNoKeyUnlessAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, registry := follow(t, prommetrics.Options{}, twoKeys)
		expect(t, registry, "tenure_cached", map[string]float64{"tenure_cached_bytes": 700, "tenure_cached_objects": 2})
		expect(t, registry, "tenure_largest", map[string]float64{"tenure_largest_key_cached_bytes": 400})
		expect(t, registry, "tenure_key_", map[string]float64{})

		_, registry = follow(t, prommetrics.Options{KeyLabel: true}, twoKeys)
		expect(t, registry, "tenure_key_cached", map[string]float64{
			"tenure_key_cached_bytes red":  300,
			"tenure_key_cached_bytes blue": 400,
		})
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
