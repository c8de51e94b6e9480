package events_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/tenure/tenure/adapters/events"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

// A recorder keeps the name and UID of each Event's object, and the Event's type and reason. It says
// so if a message is too long for the API server.
type recorder []string

func (r *recorder) Event(object runtime.Object, eventType, reason, message string) {
	about := object.(*corev1.ObjectReference)
	line := fmt.Sprint(about.Name, " ", about.UID, " ", eventType, " ", reason)
	if len(message) > 1024 {
		line += " too long"
	}
	*r = append(*r, line)
}

func TestEachStateIsRecordedOnceHoweverOftenItIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got recorder
		var healed atomic.Bool
		lc := lifecycle.New[string](lifecycle.Options{})
		stop := events.Record(lc, &got, events.Namespace)
		defer stop()
		app := func(_ context.Context, s *lifecycle.Scope[string]) error {
			if !healed.Load() {
				return errors.New(strings.Repeat("forbidden ", 1000))
			}
			// This cleanup outlasts StopTimeout.
			s.Defer(func(context.Context) error {
				time.Sleep(time.Minute)
				return nil
			})
			return nil
		}
		assert.NoError(t, lc.Register("app", lifecycle.StartFunc[string](app)))

		sinks := make(chan lifecycle.Sink[string], 1)
		directory := lifecycle.SourceFunc[string](func(_ context.Context, sink lifecycle.Sink[string]) error {
			sinks <- sink
			return nil
		})
		var drainErr atomic.Pointer[error]
		source, err := offboard.New(directory, offboard.Options[string]{
			DrainTimeout: 24 * time.Hour,
			Drain: func(context.Context, string) error {
				time.Sleep(time.Second)
				return *drainErr.Load()
			},
		})
		assert.NoError(t, err)

		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			defer cancel()
			const manyRetries = 10 * time.Minute
			sink := <-sinks
			sink.Add("blue", "uid")
			time.Sleep(manyRetries)
			healed.Store(true)
			time.Sleep(manyRetries)
			drainErr.Store(ptr.To(errors.New("3 left")))
			sink.Remove("blue", lifecycle.Deselected)
			time.Sleep(manyRetries)
			drainErr.Store(ptr.To(errors.New("2 left")))
			time.Sleep(manyRetries)
			drainErr.Store(ptr.To[error](nil))
			time.Sleep(manyRetries)
		}()
		assert.NoError(t, lc.Run(ctx, source))
		assert.Equal(t, recorder{
			"blue uid Warning Failed",
			"blue uid Normal Served",
			"blue uid Normal Draining",
			"blue uid Warning DrainStuck",
			"blue uid Warning Stuck",
		}, got)
	})
}

func TestWaitingIsNoFailureAndAHoldIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := memserver.New("uid")
		record := func(source lifecycle.Source[string], play func()) (got recorder) {
			lc := lifecycle.New[string](lifecycle.Options{})
			events.Record(lc, &got, events.Namespace)
			source, err := offboard.New(source, offboard.Options[string]{
				Records: server.Connect().ConfigMaps("system"), Name: "app",
				Departed: func(context.Context, offboard.Departure[string]) error {
					time.Sleep(5 * time.Second)
					return nil
				},
			})
			assert.NoError(t, err)
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				defer cancel()
				play()
				time.Sleep(10 * time.Minute)
			}()
			assert.NoError(t, lc.Run(ctx, source))
			return got
		}

		// The key returns while Departed is being called, and has to wait for that.
		var manual resolver.Manual[string]
		assert.Equal(t, recorder{"blue  Normal Served", "blue  Normal Served"}, record(&manual, func() {
			_ = manual.Add("blue")
			time.Sleep(time.Second)
			manual.Remove("blue")
			time.Sleep(12 * time.Second)
			_ = manual.Add("blue")
		}))

		// The record is restored to another cluster, whose source does not desire the key.
		backup := memserver.All[*corev1.ConfigMap](server)
		server.Rebuild()
		memserver.Restore(server, backup)
		assert.Equal(t, recorder{"blue  Warning Held"}, record(resolver.Static[string](), func() {}))
	})
}

func TestADepartureThatFailsIsAWarningThatLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got recorder
		var manual resolver.Manual[string]
		lc := lifecycle.New[string](lifecycle.Options{})
		events.Record(lc, &got, events.Namespace)
		source, err := offboard.New(&manual, offboard.Options[string]{
			Departed: func(context.Context, offboard.Departure[string]) error { return errors.New("forbidden") },
		})
		assert.NoError(t, errors.Join(err, manual.Add("blue")))
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Minute)
		defer cancel()
		time.AfterFunc(time.Minute, func() { manual.Remove("blue") })
		assert.NoError(t, lc.Run(ctx, source))
		assert.Equal(t, recorder{"blue  Normal Served", "blue  Warning StopFailed", "blue  Warning StopFailed"}, got)
	})
}

func TestAStandbyRecordsNothingUntilItLeads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := &slowRecorder{}
		lc := lifecycle.New[string](lifecycle.Options{Standby: true})
		assert.NoError(t, lc.Register("app", lifecycle.StartFunc[string](failsIfNamedSo)))
		events.Record(lc, got, events.Namespace)
		run(t, lc, resolver.Static("failing", "healthy"))
		assert.Equal(t, 0, len(got.after(t, 10*time.Minute)))

		var leading sync.WaitGroup
		t.Cleanup(leading.Wait)
		leading.Go(func() { lc.Lead(t.Context()) })
		all := got.after(t, 5*time.Second)
		assert.Equal(t, 1, len(all["Failed"]))
		assert.Equal(t, 1, len(all), "reasons")
	})
}
