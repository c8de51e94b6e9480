package lifecycle_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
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
		r.assertNoted()
		r.run(nil)
		r.assertNoted("root runs")
		r.add("a")
		assert.NoError(t, r.shutdown())
		r.assertNoted("start s a", "stop s a: shutdown", "root ends: shutdown", "root cleans up")
		assert.Equal(t, false, r.Root().Go(untilDone))
	})
}

func TestAnErrorInTheRootShutsDown(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.oneScope()
		r.Root().Go(func(context.Context) error { return errBoom })
		assertError(t, r.wait(), errBoom, "root")
		r.assertNoted("start s a", "stop s a: shutdown")
	})
}

func TestTheRootsProblemShowsInHealthAndIsLoggedAsAnError(t *testing.T) {
	var log strings.Builder
	withRig(t, lifecycle.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(t *testing.T, r *rig) {
		r.runSynced()
		r.Root().Report("nodes", errBoom)
		assertError(t, r.Health().SourceErr, errBoom, "nodes")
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
		assertError(t, r.shutdown(), nil, "gave up")
		assert.Equal(t, lifecycle.CauseShutdown, lifecycle.CauseOf(r.Root().Context()))
	})
}
