package lifecycle_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

type wrapper struct{ cause error }

func (w *wrapper) Error() string { return w.cause.Error() }
func (w *wrapper) Unwrap() error { return w.cause }

func TestPanicFailsOnlyItsKeyAndKeepsItsStack(t *testing.T) {
	for name, fault := range map[string]func(*scope) error{
		"in Start": func(*scope) error { panic("oops") },
		"in a goroutine": func(s *scope) error {
			s.Go(func(context.Context) error { panic("oops") })
			return nil
		},
		"Goexit": func(*scope) error {
			runtime.Goexit()
			return nil
		},
		"nil pointer as the error": func(*scope) error { return (*wrapper)(nil) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
				r.journaled("s", func(_ context.Context, s *scope) error {
					if s.Key() == "bad" {
						return fault(s)
					}
					return nil
				})
				sink := r.runSourced()
				sink.Add("bad", "")
				r.assertNoted("start s bad", "stop s bad: failed")
				assertError(t, r.assertPhase("bad", lifecycle.Failed).Err, nil, "panic", "isolation_test.go")
				sink.Add("good", "")
				r.assertPhase("good", lifecycle.Active)
			})
		})
	}
}

func TestPanicDuringAStopIsSeenAndTheStopEnds(t *testing.T) {
	panicOnStop := func(ctx context.Context) error {
		<-ctx.Done()
		panic(errBoom)
	}
	for name, start := range map[string]lifecycle.StartFunc[string]{
		"in Start": func(ctx context.Context, _ *scope) error { return panicOnStop(ctx) },
		"in a goroutine": func(_ context.Context, s *scope) error {
			s.Go(panicOnStop)
			return nil
		},
		"in a cleanup": func(_ context.Context, s *scope) error {
			var once sync.Once
			s.Defer(func(context.Context) error {
				once.Do(func() { panic(errBoom) })
				return nil
			})
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
				r.register("s", start)
				r.Observe(func(e event) {
					if e.Subscriber != "" && e.New.Failures > e.Old.Failures {
						r.note("saw the panic: %t", errors.Is(e.New.Err, errBoom))
					}
				})
				sink := r.runSourced()
				sink.Add("a", "")
				r.assertNoted()
				<-sink.Remove("a", lifecycle.Deleted)
				r.assertNoted("saw the panic: true")
			})
		})
	}
}

func TestCallbacksMayCallTheLifecycle(t *testing.T) {
	type callback = func(context.Context) error
	for name, place := range map[string]func(context.Context, *scope, callback) error{
		"Start": func(ctx context.Context, _ *scope, f callback) error { return f(ctx) },
		"Go": func(_ context.Context, s *scope, f callback) error {
			s.Go(f)
			return nil
		},
		"Do": func(_ context.Context, s *scope, f callback) error { return s.Do(context.Background(), f) },
		"Defer": func(_ context.Context, s *scope, f callback) error {
			s.Defer(f)
			return errBoom
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
				r.register("s", func(ctx context.Context, s *scope) error {
					if s.Key() != "a" {
						return nil
					}
					return place(ctx, s, func(ctx context.Context) error {
						assert.Equal(t, nil, r.Add(ctx, "b"))
						assert.Equal(t, 2, len(slices.Collect(r.All())))
						assert.Equal(t, nil, r.Remove(ctx, "b"))
						r.Resync("a")
						assert.Equal(t, lifecycle.ErrSelfWait, r.Add(ctx, "a"))
						assert.Equal(t, lifecycle.ErrSelfWait, r.Remove(ctx, "a"))
						r.note("returned")
						return nil
					})
				})
				r.run(nil)
				async(func() error { return r.Add(t.Context(), "a") })
				r.assertNoted("returned")
				r.assertPhase("a", lifecycle.Stopped)
			})
		})
	}
}
