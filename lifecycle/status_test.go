package lifecycle_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestStatusTellsEachSubscribersStory(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.register("good", func(context.Context, *scope) error { time.Sleep(time.Second); return nil })
		r.register("bad", func(context.Context, *scope) error { time.Sleep(2 * time.Second); return lifecycle.Permanent(errBoom) })
		r.register("waiting", func(context.Context, *scope) error { return nil }, "bad")
		began := time.Now()
		r.runSourced().Add("a", "1")
		time.Sleep(time.Minute)
		failed := lifecycle.State{Phase: lifecycle.Failed, Since: began.Add(2 * time.Second), Failures: 1, Err: errBoom}
		assert.Equal(t, lifecycle.Status[string]{
			State: failed, Key: "a", Version: "1", Desired: true, History: lifecycle.Served,
			Subscribers: []lifecycle.SubscriberStatus{
				{Name: "good", State: lifecycle.State{Phase: lifecycle.Active, Since: began.Add(time.Second)}},
				{Name: "bad", State: failed},
				{Name: "waiting", State: lifecycle.State{Phase: lifecycle.Pending, Since: began}},
			},
		}, r.in("a", lifecycle.Failed))

	})
}

func TestLoopOverAllMayRemoveKeysAndBreak(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.run(nil)
		r.add("a")
		r.add("b")
		for range r.All() {
			break
		}
		visits := 0
		for range r.All() {
			visits++
			r.remove("a")
			r.remove("b")
		}
		assert.Equal(t, 1, visits)
	})
}

func TestBlockedObserverDelaysNoKeyAndHearsAllInOrder(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		opened, open := r.gate()
		r.register("s", func(context.Context, *scope) error { time.Sleep(time.Second); return nil })
		r.Observe(func(e lifecycle.Event[string]) {
			<-opened
			if e.Subscriber == "" {
				r.note("%v to %v (%v)", e.Old.Phase, e.New.Phase, e.New.Cause)
			}
			if e.Old.Phase == lifecycle.Starting {
				assert.Equal(t, time.Second, e.New.Since.Sub(e.Old.Since))
			}
		})
		r.run(nil)
		r.add("a")
		r.remove("a")
		r.cancel()
		ran := async(r.wait)
		blocked(t, ran)
		open()
		assert.NoError(t, <-ran)
		r.noted("Stopped to Pending (none)", "Pending to Starting (none)", "Starting to Active (none)",
			"Active to Stopping (removed)", "Stopping to Stopped (removed)")
	})
}

func TestObserverMayCallTheLifecycleAndStopItself(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		var stop func()
		stop = r.Observe(func(e lifecycle.Event[string]) {
			r.note("%v", e.New.Phase)
			if e.New.Phase == lifecycle.Active {
				assert.Equal(t, nil, r.Remove(t.Context(), e.Key))
				stop()
			}
		})
		r.run(nil)
		r.add("a")
		r.in("a", lifecycle.Stopped)
		r.add("b")
		r.noted("Pending", "Active")
	})
}

func textLogger(out *bytes.Buffer) *slog.Logger {
	return slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))
}

func TestPanickingObserverIsLoggedAndHearsTheRest(t *testing.T) {
	var out bytes.Buffer
	withRig(t, lifecycle.Options{Logger: textLogger(&out)}, func(t *testing.T, r *rig) {
		r.Observe(func(e lifecycle.Event[string]) {
			r.note("%v", e.New.Phase)
			panic("oops")
		})
		r.run(nil)
		r.add("a")
		r.noted("Pending", "Active")
		assert.Equal(t, 1, strings.Count(out.String(), `msg="observer failed" err="panic: oops`))
	})
}

func TestLoggerHearsOfChangesAndFailures(t *testing.T) {
	var out bytes.Buffer
	withRig(t, lifecycle.Options{Logger: textLogger(&out)}, func(t *testing.T, r *rig) {
		attempts := 0
		r.register("s", func(_ context.Context, s *scope) error {
			if attempts++; attempts == 1 {
				return errBoom
			}
			s.Go(func(ctx context.Context) error {
				time.Sleep(time.Second)
				s.Report("watch", errBoom)
				<-ctx.Done()
				time.Sleep(time.Minute)
				return nil
			})
			return nil
		})
		sink := r.runSourced()
		sink.Report(errBoom)
		sink.Report(nil)
		sink.Report(nil)
		sink.Add("a", "")
		time.Sleep(time.Minute)
		<-sink.Remove("a", lifecycle.Deleted)
		assert.NoError(t, r.shutdown())
		assert.Equal(t, []string{
			`level=WARN msg="source is in trouble" err=boom source="source 0"`,
			`level=INFO msg="source recovered" source="source 0"`,
			`level=WARN msg="subscriber failed" key=a phase=Stopping subscriber=s cause=failed err=boom`,
			`level=INFO msg="subscriber recovered" key=a phase=Active subscriber=s`,
			`level=INFO msg="key changed" key=a phase=Active`,
			`level=WARN msg="subscriber is degraded" key=a phase=Degraded subscriber=s err="watch: boom"`,
			`level=ERROR msg="subscriber is stuck" key=a phase=Stopping subscriber=s cause=removed err="still running after its deadline"`,
			`level=INFO msg="key changed" key=a phase=Stopped cause=removed`,
		}, strings.Split(strings.TrimSpace(out.String()), "\n"))

	})
}

func TestUnknownPhasePrintsItsNumber(t *testing.T) {
	assert.Equal(t, "Phase(-1) Phase(7)", fmt.Sprint(lifecycle.Phase(-1), lifecycle.Stopping+1))
}
