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

	"github.com/tenure/tenure/adapters/events"
	"github.com/tenure/tenure/lifecycle"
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
		ctx, cancel := context.WithCancel(t.Context())
		err = errors.Join(err, lc.Run(ctx, lifecycle.SourceFunc[string](func(_ context.Context, sink lifecycle.Sink[string]) error {
			defer cancel()
			drain := sink.(lifecycle.StagingSink[string]).Drain
			for _, step := range []func(){
				func() { sink.Add("blue", "uid") },
				func() { healed.Store(true) },
				func() { drain("blue", "uid", nil) },
				func() { drain("blue", "uid", errors.New("3 left")) },
				func() { drain("blue", "uid", errors.New("2 left")) },
				func() { sink.Remove("blue", lifecycle.Deselected) },
			} {
				step()
				time.Sleep(time.Hour)
			}
			return nil
		})))
		want := recorder{
			"blue uid Warning Failed true", "blue uid Normal Served true", "blue uid Normal Draining true",
			"blue uid Warning DrainStuck true", "blue uid Warning Stuck true",
		}
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("%v (-want +got):\n%s", err, diff)
		}
	})
}
