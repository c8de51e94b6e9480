package offboard_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

// puppet returns a source whose Sink the test calls.
func puppet(sink *lifecycle.PartialSink[string]) lifecycle.Source[string] {
	return lifecycle.SourceFunc[string](func(_ context.Context, s lifecycle.Sink[string]) error {
		*sink = s.(lifecycle.PartialSink[string])
		return nil
	})
}

// offboardSlowly runs source with drains of ten minutes. departures waits an hour.
func offboardSlowly[K comparable](t *testing.T, source lifecycle.Source[K]) (lc *lifecycle.Lifecycle[K], departures func() []string) {
	departed, records := make(chan string, 10), &process{world: &world{T: t}}
	records.records.objects = map[string]metav1.Object{}
	records.steps.Store(1 << 30)
	source, err := offboard.New(source, offboard.Options[K]{
		Records: records, Name: "app", DrainTimeout: 20 * time.Minute,
		Drain: func(ctx context.Context, _ K) error {
			select {
			case <-ctx.Done():
			case <-time.After(10 * time.Minute):
			}
			return ctx.Err()
		},
		Departed: func(_ context.Context, d offboard.Departure[K]) error {
			departed <- fmt.Sprint(d.Key, " ", d.Reason, " ", d.DrainTimedOut)
			return nil
		},
	})
	assert.NoError(t, err)
	lc = lifecycle.New[K](lifecycle.Options{})
	done := make(chan error)
	go func() { done <- lc.Run(t.Context(), source) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
	synctest.Wait()
	return lc, func() (all []string) {
		for time.Sleep(time.Hour); len(departed) > 0; {
			all = append(all, <-departed)
		}
		return all
	}
}

func TestAClusterThatIsSelectedAgainCallsOffItsTenantsDrains(t *testing.T) {
	for _, away := range []time.Duration{0, time.Second, 5 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			var clusters lifecycle.PartialSink[string]
			lc, departures := offboardSlowly(t, resolver.Nest(puppet(&clusters), func(*lifecycle.Scope[string]) (lifecycle.Source[string], error) {
				return resolver.Static("a"), nil
			}))
			clusters.Add("east", "")
			synctest.Wait()
			clusters.Remove("east", lifecycle.Deselected)
			time.Sleep(away)
			clusters.Add("east", "")
			assert.Equal(t, nil, departures())
			status, _ := lc.Status(resolver.Nested[string, string]{Outer: "east", Inner: "a"})
			assert.Equal(t, []any{lifecycle.Active, false}, []any{status.Phase, status.Draining})
			clusters.Remove("east", lifecycle.Deselected)
			assert.Equal(t, []string{"east/a deselected false"}, departures())
		})
	}
}

func TestOnlyADeletedKeyDepartsWhileTheSourceIsUnsureOfIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sink lifecycle.PartialSink[string]
		_, departures := offboardSlowly(t, puppet(&sink))
		sink.Add("a", "")
		sink.Add("b", "")
		synctest.Wait()
		sink.Unsure(func(string) bool { return true })
		sink.Remove("a", lifecycle.Deselected)
		sink.Remove("b", lifecycle.Deleted)
		assert.Equal(t, []string{"b deleted false"}, departures())
		sink.Unsure(nil)
		assert.Equal(t, []string{"a deselected false"}, departures())
	})
}

func TestAKeyThatATroubledSourceHandsOverDoesNotDepart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sink lifecycle.PartialSink[string]
		_, departures := offboardSlowly(t, puppet(&sink))
		sink.Add("a", "")
		synctest.Wait()
		sink.Unsure(func(key string) bool { return key == "other" })
		sink.Report(errors.New("down"))
		sink.Remove("a", lifecycle.HandedOver)
		assert.Equal(t, nil, departures())
		sink.Report(nil)
		assert.Equal(t, []string{"a deselected false"}, departures())
	})
}
