package executor_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/resolver"
)

type reapable struct{ fixture.Calls }

func (r *reapable) ReapIdle(ctx context.Context, namespace string) error {
	return r.Record(ctx, "%s", namespace)
}

func TestTheReaperLeavesANamespaceBeforeItsTeardownEnds(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		var manual resolver.Manual[string]
		assert.NoError(t, manual.Add("a"))
		live := resolver.New(&manual, resolver.Static("b"))
		own := &forkType{}
		idle := &reapable{}
		own.On("remove a", fixture.Sleep(7*time.Second))
		assert.NoError(t, executor.Register(t.Context(), r.lc, own))
		r.run(live)
		background(t, func(ctx context.Context) error {
			return executor.Reap(ctx, live.Snapshot, idle, executor.ReapOptions{})
		})
		time.Sleep(5 * time.Second)
		idle.ExpectInAnyOrder(t, "a", "b")
		manual.Remove("a")
		time.Sleep(10 * time.Second)
		idle.Expect(t, "b", "b")
	})
}

func TestTheReaperCarriesOnAfterAnErrorAPanicAndAHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		idle := &reapable{}
		all := []string{"fails", "panics", "hangs", "starting", "fine"}
		idle.On("fails", func(context.Context) error { return errors.New("forbidden") })
		idle.On("panics", func(context.Context) error { panic("nil lister") })
		idle.On("hangs", fixture.Hang)
		idle.On("starting", func(context.Context) error { return informerset.ErrNotSynced })
		var log strings.Builder
		ctx, cancel := context.WithTimeout(t.Context(), 3500*time.Millisecond)
		defer cancel()
		opts := executor.ReapOptions{Interval: time.Second, Logger: slog.New(slog.NewTextHandler(&log, nil))}
		assert.NoError(t, executor.Reap(ctx, func() []string { return all }, idle, opts))
		idle.Expect(t, append(all, "fails", "panics", "hangs")...)
		for namespace, want := range map[string]int{"fails": 2, "panics": 2, "hangs": 1, "starting": 0, "fine": 0} {
			assert.Equal(t, want, strings.Count(log.String(), "namespace="+namespace), "warnings for "+namespace)
		}
	})
}

func TestReapRefusesBadArguments(t *testing.T) {
	none := func() []string { return nil }
	assert.ErrorContains(t, executor.Reap(t.Context(), nil, &reapable{}, executor.ReapOptions{}), "Reap needs")
	assert.ErrorContains(t, executor.Reap(t.Context(), none, nil, executor.ReapOptions{}), "Reap needs")
	assert.ErrorContains(t, executor.Reap(t.Context(), none, &reapable{}, executor.ReapOptions{Interval: -1}),
		"Reap needs")
}

func TestTheTypesOwnIntervalComesBeforeTheGeneralOne(t *testing.T) {
	read := func(own, general string) (time.Duration, error) {
		env := map[string]string{"POOLMGR_OBJECT_REAPER_INTERVAL": own, "OBJECT_REAPER_INTERVAL": general}
		return executor.ReapIntervalFromEnv(func(name string) string { return env[name] }, fission.ExecutorPoolmgr)
	}
	for env, want := range map[[2]string]time.Duration{
		{"", ""}: 5 * time.Second, {"", " 7 "}: 7 * time.Second, {"2", "7"}: 2 * time.Second,
	} {
		got, err := read(env[0], env[1])
		assert.NoError(t, err)
		assert.Equal(t, want, got, "interval")
	}
	for _, bad := range []string{"0", "-1", "5s", "1.5", "99999999999"} {
		assert.ErrorContains(t, fixture.ErrOf(read(bad, "7")), "POOLMGR_OBJECT_REAPER_INTERVAL")
	}
}
