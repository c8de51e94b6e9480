package events_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/adapters/events"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func tenants(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("tenant-", i))
	}
	return names
}

func TestEveryWarningOfALargeBootIsRecordedSoonAndLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := &slowRecorder{}
		serve(t, got, events.Namespace, func(ctx context.Context, s *lifecycle.Scope[string]) error {
			if strings.HasSuffix(s.Key(), "99") {
				return forbidden(ctx, s)
			}
			return nil
		}, tenants(3000)...)
		assert.Equal(t, 30, len(got.after(t, 30*time.Second)["Failed"]))
		assert.Equal(t, 0, len(got.after(t, 25*time.Minute)["Failed"]))
		for range 4 {
			later := got.after(t, 30*time.Minute)
			assert.Equal(t, 30, len(later["Failed"]))
			assert.Equal(t, 1, len(later), "reasons")
		}
	})
}

func TestAnOutageOfAllTenantsLosesNoWarningAndHidesNoNewOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := &slowRecorder{}
		healthy := make(chan *lifecycle.Scope[string], 1)
		serve(t, got, events.Namespace, func(ctx context.Context, s *lifecycle.Scope[string]) error {
			if s.Key() == "healthy" {
				healthy <- s
				return nil
			}
			return forbidden(ctx, s)
		}, append(tenants(3000), "healthy")...)
		assert.Equal(t, 3000, len(got.after(t, 11*time.Minute)["Failed"]))

		// After 31 minutes the backlog is full of repeats.
		got.after(t, 20*time.Minute)
		(<-healthy).Report("pods", errors.New("the watch broke"))
		assert.Equal(t, 1, len(got.after(t, 30*time.Second)["Degraded"]))
	})
}

func TestFlappingIsDampedAndTheLastEventIsTrue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := &slowRecorder{}
		s := runningScope(t, got)
		broken := errors.New("the watch broke")
		for range 6000 {
			s.Report("pods", broken)
			time.Sleep(time.Second)
			s.Report("pods", nil)
			time.Sleep(time.Second)
		}
		all := got.after(t, time.Minute)
		warnings := len(all["Degraded"])
		assert.Equal(t, true, warnings >= 10 && warnings <= 35, fmt.Sprint(warnings))
		assert.Equal(t, true, all["Served"][len(all["Served"])-1].at.After(all["Degraded"][warnings-1].at))

		s.Report("pods", broken)
		assert.Equal(t, 1, len(got.after(t, 31*time.Minute)["Degraded"]), "a problem that stays")
		s.Report("pods", errors.New("forbidden"))
		assert.Equal(t, 1, len(got.after(t, time.Second)["Degraded"]), "another problem")
	})
}

func TestARepeatHasTheLatestText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := &slowRecorder{}
		s := runningScope(t, got)
		s.Report("", errors.New("90 objects are left"))
		assert.Equal(t, 1, len(got.after(t, time.Minute)["Degraded"]))
		s.Report("", errors.New("2 objects are left"))
		repeats := got.after(t, 30*time.Minute)["Degraded"]
		assert.Equal(t, 1, len(repeats))
		assert.Equal(t, true, strings.HasSuffix(repeats[0].message, " 2 objects are left"), repeats[0].message)
	})
}

func TestAKeyThatKeepsCrashingIsServedOnlyOnceItLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := &slowRecorder{}
		mendedAt := time.Now().Add(50 * time.Minute)
		serve(t, got, events.Namespace, func(_ context.Context, s *lifecycle.Scope[string]) error {
			s.Go(func(context.Context) error {
				time.Sleep(time.Second)
				if time.Now().Before(mendedAt) {
					return errors.New("crashed")
				}
				return nil
			})
			return nil
		}, "blue")
		all := got.after(t, 50*time.Minute)
		assert.Equal(t, 1, len(all["Served"]))
		assert.Equal(t, 2, len(all["Failed"]))
		all = got.after(t, time.Hour)
		assert.Equal(t, 1, len(all["Served"]))
		assert.Equal(t, 0, len(all["Failed"]))
	})
}

func TestKeysThatComeAndGoAreDamped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := &slowRecorder{}
		lc := lifecycle.New[string](lifecycle.Options{})
		assert.NoError(t, lc.Register("app", lifecycle.StartFunc[string](failsIfNamedSo)))
		events.Record(lc, got, events.Namespace)
		run(t, lc, nil)
		for range 600 {
			for _, key := range []string{"failing", "healthy"} {
				// One of the two starts fails.
				_ = lc.Add(t.Context(), key)
				time.Sleep(time.Second)
				assert.NoError(t, lc.Remove(t.Context(), key))
			}
		}
		all := got.after(t, time.Hour)
		for _, reason := range []string{"Served", "Failed"} {
			count := len(all[reason])
			assert.Equal(t, true, count >= 10 && count <= 25, fmt.Sprint(count, " ", reason))
		}
	})
}
