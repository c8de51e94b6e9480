package events_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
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

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type recorder []string

func (r *recorder) Event(object runtime.Object, eventType, reason, message string) {
	about := object.(*corev1.ObjectReference)
	*r = append(*r, fmt.Sprint(about.Name, " ", about.UID, " ", eventType, " ", reason, " ", len(message) <= 1024))
}

func TestEachStateIsRecordedOnceHoweverOftenItIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got recorder
		var healed atomic.Bool
		lc := lifecycle.New[string](lifecycle.Options{})
		defer events.Record(lc, &got, events.Namespace)()
		err := lc.Register("app", lifecycle.StartFunc[string](func(_ context.Context, s *lifecycle.Scope[string]) error {
			if !healed.Load() {
				return errors.New(strings.Repeat("forbidden ", 1000))
			}
			s.Defer(func(context.Context) error { time.Sleep(time.Minute); return nil })
			return nil
		}))
		sinks := make(chan lifecycle.Sink[string], 1)
		directory := lifecycle.SourceFunc[string](func(_ context.Context, sink lifecycle.Sink[string]) error { sinks <- sink; return nil })
		var drainErr atomic.Pointer[error]
		source, offboardErr := offboard.New(directory, offboard.Options[string]{DrainTimeout: 24 * time.Hour, Drain: func(context.Context, string) error {
			time.Sleep(time.Second)
			return *drainErr.Load()
		}})
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			defer cancel()
			sink := <-sinks
			for _, step := range []func(){
				func() { sink.Add("blue", "uid") },
				func() { healed.Store(true) },
				func() { drainErr.Store(ptr.To(errors.New("3 left"))); sink.Remove("blue", lifecycle.Deselected) },
				func() { drainErr.Store(ptr.To(errors.New("2 left"))) },
				func() { drainErr.Store(new(error)) },
			} {
				step()
				time.Sleep(10 * time.Minute)
			}
		}()
		err = errors.Join(err, offboardErr, lc.Run(ctx, source))
		want := recorder{
			"blue uid Warning Failed true", "blue uid Normal Served true", "blue uid Normal Draining true",
			"blue uid Warning DrainStuck true", "blue uid Warning Stuck true",
		}
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("%v (-want +got):\n%s", err, diff)
		}
	})
}

func TestWaitingIsNoFailureAndAHoldIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := memserver.New("uid")
		run := func(source lifecycle.Source[string], play func()) (got recorder) {
			lc := lifecycle.New[string](lifecycle.Options{})
			events.Record(lc, &got, events.Namespace)
			source, err := offboard.New(source, offboard.Options[string]{
				Records: server.Connect().ConfigMaps("system"), Name: "app",
				Departed: func(context.Context, offboard.Departure[string]) error { time.Sleep(5 * time.Second); return nil },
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

		var manual resolver.Manual[string]
		assert.Equal(t, recorder{"blue  Normal Served true", "blue  Normal Served true"}, run(&manual, func() {
			_ = manual.Add("blue")
			time.Sleep(time.Second)
			manual.Remove("blue")
			time.Sleep(12 * time.Second)
			_ = manual.Add("blue")
		}))

		backup := memserver.All[*corev1.ConfigMap](server)
		server.Rebuild()
		memserver.Restore(server, backup)
		assert.Equal(t, recorder{"blue  Warning Held true"}, run(resolver.Static[string](), func() {}))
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
		assert.Equal(t, recorder{"blue  Normal Served true", "blue  Warning StopFailed true", "blue  Warning StopFailed true"}, got)
	})
}
