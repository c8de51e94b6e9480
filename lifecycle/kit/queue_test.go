package kit_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// A rig is a Queue in the scope of the key k. It records when each attempt began, counted from the
// start of the test.
type rig struct {
	*kit.Queue[string, string]
	lc    *lifecycle.Lifecycle[string]
	mu    sync.Mutex
	began map[string][]time.Duration
}

func start(t *testing.T, workers int, handle func(context.Context, string) error) *rig {
	r := &rig{lc: lifecycle.New[string](lifecycle.Options{}), began: map[string][]time.Duration{}}
	zero := time.Now()
	err := r.lc.Register("s", lifecycle.StartFunc[string](func(_ context.Context, s *lifecycle.Scope[string]) error {
		r.Queue = kit.NewQueue(s, "item", workers, func(ctx context.Context, name string) error {
			r.mu.Lock()
			r.began[name] = append(r.began[name], time.Since(zero))
			r.mu.Unlock()
			return handle(ctx, name)
		})
		return nil
	}))
	done := make(chan error)
	go func() { done <- r.lc.Run(t.Context(), nil) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
	assert.NoError(t, errors.Join(err, r.lc.Add(t.Context(), "k")))
	return r
}

// attempts returns when each attempt at name began, once all goroutines are at rest.
func (r *rig) attempts(name string) []time.Duration {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.began[name]
}

func TestItemsRunInOrderWithinTheLimitAndRepeatsCollapse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, 2, func(context.Context, string) error { time.Sleep(time.Second); return nil })
		r.Add("a")
		synctest.Wait()
		for _, name := range []string{"a", "a", "b", "c", "c"} {
			r.Add(name)
		}
		begin := time.Now()
		assert.NoError(t, r.WaitTried(t.Context()))
		assert.Equal(t, 2*time.Second, time.Since(begin))
		time.Sleep(time.Minute)
		got := [][]time.Duration{r.attempts("a"), r.attempts("b"), r.attempts("c")}
		assert.Equal(t, [][]time.Duration{{0, time.Second}, {0}, {time.Second}}, got)
	})
}

func TestFailuresAreReportedAndRetriedUntilTheScopeStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, 1, func(_ context.Context, name string) error {
			if name == "hopeless" {
				return lifecycle.Permanent(errors.New("never"))
			}
			panic("boom")
		})
		r.Add("hopeless")
		r.Add("panics")
		time.Sleep(time.Minute)
		retried := len(r.attempts("panics"))
		if tries := len(r.attempts("hopeless")); tries != 1 || retried < 8 || retried > 12 {
			t.Errorf("%d and %d attempts, want 1 and about 10", tries, retried)
		}
		status, _ := r.lc.Status("k")
		for _, text := range []string{"item hopeless: never", "item panics: panic: boom"} {
			if status.Phase != lifecycle.Degraded || !strings.Contains(status.Err.Error(), text) {
				t.Errorf("status %v (%v) lacks %q", status.Phase, status.Err, text)
			}
		}
		r.Add("panics")
		if got := len(r.attempts("panics")); got != retried+1 {
			t.Errorf("Add did not cut the backoff short: %d attempts after %d", got, retried)
		}
		assert.NoError(t, r.lc.Remove(t.Context(), "k"))
		r.Add("panics")
		time.Sleep(time.Hour)
		if got := len(r.attempts("panics")); got != retried+1 {
			t.Errorf("%d attempts after the stop", got-retried-1)
		}
	})
}

func TestInterruptCancelsOnlyTheNamedItemsCurrentAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, 1, func(ctx context.Context, _ string) error { <-ctx.Done(); return nil })
		r.Add("a")
		r.Add("b")
		synctest.Wait()
		r.Interrupt("b") // still queued
		r.Interrupt("unknown")
		time.Sleep(time.Second)
		r.Interrupt("a")
		r.Add("a")
		time.Sleep(time.Second)
		r.Interrupt("b")
		r.Add("c") // a's second attempt keeps the worker
		got := [][]time.Duration{r.attempts("a"), r.attempts("b"), r.attempts("c")}
		assert.Equal(t, [][]time.Duration{{0, 2 * time.Second}, {time.Second}, nil}, got)
	})
}

func TestAddAfterCallsAgainOnceUnlessAnAddComesSooner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		delays := map[string]time.Duration{"waits": time.Minute, "hurried": time.Minute, "overdue": -time.Second}
		var r *rig
		r = start(t, 1, func(_ context.Context, name string) error {
			if delay, first := delays[name]; first {
				delete(delays, name)
				r.AddAfter(name, delay)
			}
			return nil
		})
		r.AddAfter("unknown", time.Second)
		for _, name := range []string{"waits", "hurried", "overdue"} {
			r.Add(name)
		}
		time.Sleep(time.Second)
		r.Add("hurried")
		time.Sleep(time.Hour)
		got := [][]time.Duration{r.attempts("waits"), r.attempts("hurried"), r.attempts("overdue"), r.attempts("unknown")}
		assert.Equal(t, [][]time.Duration{{0, time.Minute}, {0, time.Second}, {0, time.Nanosecond}, {time.Second}}, got)
	})
}

func TestASuccessStartsTheBackoffOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r *rig
		calls := 0
		r = start(t, 1, func(_ context.Context, name string) error {
			calls++
			switch calls {
			case 9:
				r.AddAfter(name, time.Second)
				return nil
			case 11:
				return nil
			}
			return errors.New("not yet")
		})
		r.Add("a")
		time.Sleep(time.Hour)
		if at := r.attempts("a"); len(at) != 11 || at[10]-at[9] > 250*time.Millisecond {
			t.Errorf("attempts at %v", at)
		}
	})
}

func TestAddAfterKeepsTheEarliestTimeAndWorksOutsideAHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, 0, func(context.Context, string) error { return nil })
		for _, d := range []time.Duration{time.Hour, time.Second, time.Minute} {
			r.AddAfter("a", d)
		}
		time.Sleep(2 * time.Hour)
		assert.Equal(t, []time.Duration{time.Second}, r.attempts("a"))
	})
}

func TestItemsThatWaitHaveNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 1000
		r := start(t, 4, func(context.Context, string) error { return nil })
		synctest.Wait()
		before := runtime.NumGoroutine()
		for i := range n {
			r.AddAfter(strconv.Itoa(i), time.Duration(n-i)*time.Second)
		}
		synctest.Wait()
		if added := runtime.NumGoroutine() - before; added > 0 {
			t.Errorf("%d goroutines were added", added)
		}
		time.Sleep(n * time.Second)
		for i := range n {
			assert.Equal(t, []time.Duration{time.Duration(n-i) * time.Second}, r.attempts(strconv.Itoa(i)))
		}
	})
}

func TestTheEarlierOfARetryAndAnAddAfterWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r *rig
		r = start(t, 1, func(_ context.Context, name string) error {
			r.AddAfter(name, time.Second)
			return errors.New("boom")
		})
		r.Add("a")
		time.Sleep(10 * time.Minute)
		attempts := r.attempts("a")
		if attempts[1] >= time.Second || len(attempts) < 600 {
			t.Errorf("got %d attempts, the second after %v", len(attempts), attempts[1])
		}
	})
}
