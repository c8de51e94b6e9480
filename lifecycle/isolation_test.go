package lifecycle_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestHungStartsDelayANewcomerByOneSlotAndARemovalNotAtAll(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.register("s", func(ctx context.Context, s *scope) error {
			if strings.HasPrefix(s.Key(), "hung") {
				return untilDone(ctx)
			}
			return nil
		})
		sink := r.runSourced()
		sink.Add("healthy", "")
		r.in("healthy", lifecycle.Active)
		for i := range 100 {
			sink.Add("hung"+strconv.Itoa(i), "")
		}
		sink.Add("newcomer", "")
		sink.Remove("healthy", lifecycle.Deleted)
		r.in("healthy", lifecycle.Stopped)
		time.Sleep(250 * time.Millisecond)
		r.in("newcomer", lifecycle.Active)
	})
}

func TestStartsAreLimitedAndStopsAreNot(t *testing.T) {
	withRig(t, lifecycle.Options{MaxConcurrentStarts: 2}, func(t *testing.T, r *rig) {
		work := func(context.Context, string) error { time.Sleep(100 * time.Millisecond); return nil }
		assert.NoError(t, r.Register("one", lifecycle.Funcs[string]{Add: work, Remove: work}))
		assert.NoError(t, r.Register("two", lifecycle.Funcs[string]{Add: work}))
		sink := r.runSourced()
		began := time.Now()
		for i := range 10 {
			sink.Add(strconv.Itoa(i), "")
		}
		sink.Synced()
		assert.NoError(t, r.WaitReady(t.Context()))
		assert.Equal(t, 500*time.Millisecond, time.Since(began))
		assert.NoError(t, r.shutdown())
		assert.Equal(t, 600*time.Millisecond, time.Since(began))
	})
}

func TestFirstAttemptsGoBeforeRetriesNewestFirst(t *testing.T) {
	withRig(t, lifecycle.Options{MaxConcurrentStarts: 1}, func(t *testing.T, r *rig) {
		r.register("s", func(ctx context.Context, s *scope) error {
			r.note("%s", s.Key())
			switch s.Key() {
			case "retried":
				return lifecycle.Permanent(errBoom)
			case "hung":
				return untilDone(ctx)
			}
			return nil
		})
		sink := r.runSourced()
		sink.Add("retried", "")
		r.noted("retried")
		for _, key := range []string{"hung", "older", "withdrawn", "newer"} {
			sink.Add(key, "")
		}
		r.Resync("retried")
		sink.Remove("withdrawn", lifecycle.Deleted)
		r.noted("hung")
		time.Sleep(250 * time.Millisecond)
		r.noted("newer", "older", "retried")
	})
}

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
				r.noted("start s bad", "stop s bad: failed")
				fails(t, r.in("bad", lifecycle.Failed).Err, nil, "panic", "isolation_test.go")
				sink.Add("good", "")
				r.in("good", lifecycle.Active)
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
				r.Observe(func(e lifecycle.Event[string]) {
					if e.Subscriber != "" && e.New.Failures > e.Old.Failures {
						r.note("saw the panic: %t", errors.Is(e.New.Err, errBoom))
					}
				})
				sink := r.runSourced()
				sink.Add("a", "")
				r.noted()
				<-sink.Remove("a", lifecycle.Deleted)
				r.noted("saw the panic: true")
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
				r.noted("returned")
				r.in("a", lifecycle.Stopped)
			})
		})
	}
}

func TestRemovingTheOuterKeyOfNestedDosDoesNotWaitOnItself(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		scopes := r.scopes("s")
		r.run(nil)
		r.add("a")
		r.add("b")
		a, b := <-scopes, <-scopes
		fails(t, a.Do(t.Context(), func(ctx context.Context) error {
			return b.Do(ctx, func(ctx context.Context) error { return r.Remove(ctx, "a") })
		}), lifecycle.ErrSelfWait)
		r.in("a", lifecycle.Stopped)
	})
}

func TestOnlyAScopesGoroutinesMayWaitUntilSettled(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.register("s", func(ctx context.Context, s *scope) error {
			assert.Equal(t, lifecycle.ErrSelfWait, r.WaitSettled(ctx))
			s.Go(func(ctx context.Context) error {
				r.note("settled: %v", r.WaitSettled(ctx))
				return nil
			})
			return nil
		})
		r.run(nil)
		r.add("a")
		r.noted("settled: <nil>")
	})
}
