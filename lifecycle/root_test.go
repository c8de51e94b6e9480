package lifecycle_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestTheRootBeginsWithRunAndStopsAfterTheLastKey(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.Root().Go(func(ctx context.Context) error {
			r.note("root runs")
			<-ctx.Done()
			r.note("root ends: %v", context.Cause(ctx))
			return ctx.Err()
		})
		r.Root().Defer(func(context.Context) error {
			r.note("root cleans up")
			return nil
		})
		r.journaled("s", func(_ context.Context, s *scope) error {
			s.Defer(func(context.Context) error {
				time.Sleep(time.Second)
				return nil
			})
			return nil
		})
		r.noted()
		r.run(nil)
		r.noted("root runs")
		r.add("a")
		assert.NoError(t, r.shutdown())
		r.noted("start s a", "stop s a: shutdown", "root ends: shutdown", "root cleans up")
		assert.Equal(t, false, r.Root().Go(untilDone))
	})
}

func TestAnErrorInTheRootShutsDown(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.oneScope()
		r.Root().Go(func(context.Context) error { return errBoom })
		fails(t, r.wait(), errBoom, "root")
		r.noted("start s a", "stop s a: shutdown")
	})
}

func TestTheRootsTroubleShowsInHealthAndIsLoggedAsAnError(t *testing.T) {
	var log strings.Builder
	withRig(t, lifecycle.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(t *testing.T, r *rig) {
		r.runSynced()
		r.Root().Report("nodes", errBoom)
		fails(t, r.Health().SourceErr, errBoom, "nodes")
		r.Root().Report("nodes", nil)
		assert.NoError(t, r.Health().SourceErr)
	})
	if !strings.Contains(log.String(), `level=ERROR msg="shared work is in trouble" err="nodes: boom"`) {
		t.Errorf("the log has:\n%s", &log)
	}
}

func TestAKeyThatHangsAtShutdownDoesNotKeepTheRoot(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		opened, open := r.gate()
		defer open()
		r.oneScope().Go(func(context.Context) error {
			<-opened
			return nil
		})
		fails(t, r.shutdown(), nil, "gave up")
		assert.Equal(t, lifecycle.CauseShutdown, lifecycle.CauseOf(r.Root().Context()))
	})
}

func TestWithoutRecordsAKeyHasAHistoryIfItWasInheritedOrASubscriberSaysSo(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		scopes := r.scopes("s")
		sink := r.runSourced()
		has := func(key string, want lifecycle.History) {
			t.Helper()
			assert.Equal(t, want, r.in(key, lifecycle.Active).History, key)
		}
		sink.Add("boot", "1")
		sink.Elsewhere("taken")
		sink.Synced()
		sink.Add("taken", "")
		has("boot", lifecycle.Served)
		has("taken", lifecycle.Served)
		<-scopes
		<-scopes

		sink.Add("new", "")
		has("new", lifecycle.NeverServed)
		(<-scopes).SetServing(true)
		has("new", lifecycle.ServedHere)

		sink.Add("boot", "2")
		has("boot", lifecycle.NeverServed)
		r.Lead(within(t, time.Second))
		has("boot", lifecycle.Served)
	})
}

func TestOnElsewhereTellsOfAnotherReplicasKeys(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.OnElsewhere(func(key string) { r.note("%s", key) })
		sink := r.runSynced()
		sink.Add("own", "")
		sink.Elsewhere("other")
		r.noted("other")
		sink.Add("other", "")
		synctest.Wait()
		r.noted("other")
	})
}
