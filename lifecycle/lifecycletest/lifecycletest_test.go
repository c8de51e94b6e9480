package lifecycletest_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/lifecycletest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	scope     = lifecycle.Scope[string]
	startFunc = lifecycle.StartFunc[string]
)

// A recordingT is a testing.TB that keeps the text of its failures.
type recordingT struct {
	testing.TB
	text string
}

func (*recordingT) Helper()                             {}
func (v *recordingT) Errorf(format string, args ...any) { v.text += fmt.Sprintf(format, args...) }
func (v *recordingT) Fatalf(format string, args ...any) { v.Errorf(format, args...) }

func TestCheckGoesThroughEveryStep(t *testing.T) {
	var calls []string
	dependency := lifecycle.Funcs[string]{Add: func(context.Context, string) error {
		calls = append(calls, "dependency")
		return nil
	}}
	lifecycletest.Check(t, "a", startFunc(func(ctx context.Context, s *scope) error {
		calls = append(calls, fmt.Sprint("start: ", ctx.Err()))
		s.Go(func(ctx context.Context) error { <-ctx.Done(); return nil })
		s.Defer(func(ctx context.Context) error {
			calls = append(calls, lifecycle.CauseOf(ctx).String())
			return nil
		})
		return ctx.Err()
	}), dependency)
	want := []string{
		"dependency", "start: <nil>", "removed", "dependency", "start: <nil>", "removed",
		"dependency", "start: context canceled", "removed", "dependency", "start: <nil>", "shutdown",
	}
	assert.Equal(t, want, calls)
}

func forgotten(release chan struct{}) { <-release }

func TestCheckCatchesFaultySubscribers(t *testing.T) {
	const stack = "lifecycletest_test.forgotten\n\t"
	for name, fault := range map[string]struct {
		start func(ctx context.Context, s *scope, starts int, release chan struct{}) error
		says  []string
	}{
		"a bare goroutine": {func(_ context.Context, _ *scope, _ int, release chan struct{}) error {
			go forgotten(release)
			return nil
		}, []string{"remove: goroutines survived", stack}},
		"a leak when cancelled": {func(ctx context.Context, _ *scope, _ int, release chan struct{}) error {
			if ctx.Err() != nil {
				go forgotten(release)
			}
			return nil
		}, []string{"cancelled start: goroutines survived", stack}},
		"a leak at shutdown": {func(_ context.Context, s *scope, _ int, release chan struct{}) error {
			s.Defer(func(ctx context.Context) error {
				if lifecycle.CauseOf(ctx) == lifecycle.CauseShutdown {
					go forgotten(release)
				}
				return nil
			})
			return nil
		}, []string{"shutdown: goroutines survived", stack}},
		"a goroutine that ignores its context": {func(_ context.Context, s *scope, _ int, release chan struct{}) error {
			s.Go(func(context.Context) error { forgotten(release); return nil })
			return nil
		}, []string{"under test is Stopping", stack}},
		"state that outlives a removal": {func(_ context.Context, _ *scope, starts int, _ chan struct{}) error {
			if starts > 1 {
				return errors.New("already added")
			}
			return nil
		}, []string{"re-add:", "already added"}},
		"a leak by work in the background": {func(_ context.Context, s *scope, _ int, release chan struct{}) error {
			s.Go(func(ctx context.Context) error {
				select {
				case <-time.After(time.Millisecond):
					go forgotten(release)
				case <-ctx.Done():
				}
				return nil
			})
			return nil
		}, []string{"remove: goroutines survived", stack}},
		"a goroutine that fails once": {func(_ context.Context, s *scope, starts int, _ chan struct{}) error {
			if starts == 1 {
				s.Go(func(context.Context) error { time.Sleep(time.Millisecond); return errors.New("crashed") })
			}
			return nil
		}, []string{`"under test" failed`, "crashed"}},
		"a cleanup that fails once": {func(_ context.Context, s *scope, _ int, _ chan struct{}) error {
			tries := 0
			s.Defer(func(ctx context.Context) error {
				tries++
				if tries == 1 && lifecycle.CauseOf(ctx) == lifecycle.CauseRemoved {
					return errors.New("still in use")
				}
				return nil
			})
			return nil
		}, []string{`"under test" failed`, "still in use"}},
		"a panic when cancelled": {func(ctx context.Context, _ *scope, _ int, _ chan struct{}) error {
			if ctx.Err() != nil {
				panic("half made")
			}
			return nil
		}, []string{"cancelled start: panic: half made"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				release := make(chan struct{})
				starts := 0
				got := &recordingT{TB: t}
				defer close(release)
				lifecycletest.Check(got, "a", startFunc(func(ctx context.Context, s *scope) error {
					starts++
					return fault.start(ctx, s, starts, release)
				}))
				for _, text := range fault.says {
					if !strings.Contains(got.text, text) {
						t.Errorf("the failure lacks %q:\n%s", text, got.text)
					}
				}
			})
		})
	}
}

func TestCheckAllowsAPooledConnection(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(http.NotFoundHandler())
		server.EnableHTTP2 = http2
		server.StartTLS()
		lifecycletest.Check(t, 1, lifecycle.Funcs[int]{Add: func(context.Context, int) error {
			resp, err := server.Client().Get(server.URL)
			if err != nil {
				return err
			}
			return resp.Body.Close()
		}})
		server.Close()
	}
}

func TestWaitForPhase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := lifecycle.New[string](lifecycle.Options{})
		err := l.Register("slow", lifecycle.Funcs[string]{Add: func(context.Context, string) error {
			time.Sleep(time.Second)
			return errors.New("no rights")
		}})
		if err != nil {
			t.Fatal(err)
		}
		go l.Run(t.Context(), nil) //nolint:errcheck // the bubble waits for it
		go l.Add(t.Context(), "a") //nolint:errcheck // the status has the error
		if status := lifecycletest.WaitForPhase(t, l, "a", lifecycle.Failed); status.Failures != 1 {
			t.Errorf("got %+v", status)
		}
		got := &recordingT{TB: t}
		lifecycletest.WaitForPhase(got, l, "a", lifecycle.Active)
		if !strings.Contains(got.text, "is Failed, not Active") || !strings.Contains(got.text, "no rights") {
			t.Errorf("the failure is %q", got.text)
		}
		_ = l.Remove(t.Context(), "a")
	})
}
