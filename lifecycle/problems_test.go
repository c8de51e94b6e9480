package lifecycle_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

const errorLimit = 9 << 10

// A numberedError is one of many that errors.Is can tell apart.
type numberedError int

func (e numberedError) Error() string { return fmt.Sprintf("problem <%d>", int(e)) }

func reportMany(s *scope, n int) {
	for i := range n {
		s.Report(fmt.Sprint("topic-", i), numberedError(i))
	}
}

func assertBounded(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("the error does not match %.40v", target)
	}
	if size := len(err.Error()); size >= errorLimit {
		t.Fatalf("the error has %d bytes, want under %d", size, errorLimit)
	}
}

func TestStatusShowsAFewProblemsAndACount(t *testing.T) {
	for n, want := range map[int][]int{5: {0, 1, 2, 3, 4}, 6: {0, 1, 3, 4, 5}, 500: {0, 1, 497, 498, 499}} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
				scopes := r.scopes("s")
				r.run(nil)
				r.add("a")
				s := <-scopes
				reportMany(s, n)
				s.Report("topic-2", numberedError(2)) // keeps its place
				text := r.assertPhase("a", lifecycle.Degraded).Subscribers[0].Err.Error()
				var shown []int
				for i := range n {
					if strings.Contains(text, numberedError(i).Error()) {
						shown = append(shown, i)
					}
				}
				if !slices.Equal(shown, want) {
					t.Errorf("%d problems are shown, want only %v", len(shown), want)
				}
				if counted := strings.HasPrefix(text, fmt.Sprintf("%d problems, such as:", n)); counted != (n > 5) {
					t.Errorf("the text begins %.40q", text)
				}
			})
		})
	}
}

func TestAnErrorFromStatusKeepsEveryProblemAfterTheyHeal(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		const n = 500
		s := r.oneScope()
		reportMany(s, n)
		hidden := &json.SyntaxError{}
		s.Report("topic-250", errors.Join(numberedError(250), hidden))
		before := r.assertPhase("a", lifecycle.Degraded).Err
		text := before.Error()

		s.Report("topic-100", nil)
		s.Report("topic-200", errBoom)
		after := r.assertPhase("a", lifecycle.Degraded).Err
		assert.Equal(t, false, errors.Is(after, numberedError(100)) || errors.Is(after, numberedError(200)))
		assertBounded(t, after, errBoom)
		for i := range n {
			s.Report(fmt.Sprint("topic-", i), nil)
		}
		assert.NoError(t, r.assertPhase("a", lifecycle.Active).Err)

		for i := range n {
			if !errors.Is(before, numberedError(i)) {
				t.Fatalf("problem %d is lost", i)
			}
		}
		var found *json.SyntaxError
		assert.Equal(t, true, errors.As(before, &found) && found == hidden)
		assert.Equal(t, false, errors.Is(before, errBoom))
		assert.Equal(t, text, before.Error())
	})
}

func TestOneHugeErrorIsClipped(t *testing.T) {
	huge := errors.New(strings.Repeat("é", 1<<19))
	for name, start := range map[string]lifecycle.StartFunc[string]{
		"Start":  func(context.Context, *scope) error { return huge },
		"Report": func(_ context.Context, s *scope) error { s.Report("topic", huge); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
				r.register("s", start)
				r.runSourced().Add("a", "")
				synctest.Wait()
				status, _ := r.Status("a")
				assertBounded(t, status.Err, huge)
				assertBounded(t, status.Subscribers[0].Err, huge)
			})
		})
	}
	t.Run("source", func(t *testing.T) {
		withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
			r.runSourced().Report(huge)
			assertBounded(t, r.Health().SourceErr, huge)
		})
	})
}

func TestRunSumsUpManyFailedCleanups(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		const n = 2000
		var started atomic.Int32
		r.register("s", func(_ context.Context, s *scope) error {
			err := numberedError(started.Add(1))
			s.Defer(func(context.Context) error { return err })
			return nil
		})
		addMany(r.runSourced(), n)
		err := r.shutdown()
		for _, i := range []numberedError{1, n / 2, n} {
			assertBounded(t, err, i)
		}
		assertError(t, err, nil, "2000 problems, such as:")
	})
}

func TestAReportCostsTheSameAtAnyNumberOfProblems(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		scopes := r.scopes("s")
		r.run(nil)
		cost := func(n int) uint64 {
			r.add(fmt.Sprint("key-", n))
			s := <-scopes
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			reportMany(s, n) // new topics,
			reportMany(s, n) // then changes to them
			runtime.ReadMemStats(&after)
			return (after.TotalAlloc - before.TotalAlloc) / uint64(2*n) //nolint:gosec // n is positive
		}
		few := cost(100)
		for _, n := range []int{1000, 10_000} {
			if many := cost(n); many > 2*few {
				t.Fatalf("a report allocates %d bytes among %d problems, and %d among 100", many, n, few)
			}
		}
	})
}

func TestAnErrorThatIsCutStaysPermanent(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		r.register("s", func(context.Context, *scope) error {
			return lifecycle.Permanent(fmt.Errorf("%w: %s", errBoom, strings.Repeat("x", 1<<20)))
		})
		r.run(nil)
		err := r.Add(t.Context(), "a")
		assertBounded(t, err, errBoom)
		assert.Equal(t, true, lifecycle.IsPermanent(err))
	})
}
