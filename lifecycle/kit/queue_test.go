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

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig records when each item began, counted from the start of the test.
type rig struct {
	*kit.Queue[string, string]
	lc    *lifecycle.Lifecycle[string]
	mu    sync.Mutex
	began map[string][]time.Duration
}

func start(t *testing.T, workers int, handle func(context.Context, string) error) *rig {
	r, zero := &rig{lc: lifecycle.New[string](lifecycle.Options{}), began: map[string][]time.Duration{}}, time.Now()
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
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	if err := errors.Join(err, r.lc.Add(t.Context(), "k")); err != nil {
		t.Fatal(err)
	}
	return r
}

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
		if err := r.WaitTried(t.Context()); err != nil || time.Since(begin) != 2*time.Second {
			t.Errorf("WaitTried: %v after %v", err, time.Since(begin))
		}
		time.Sleep(time.Minute)
		got := [][]time.Duration{r.attempts("a"), r.attempts("b"), r.attempts("c")}
		if diff := cmp.Diff([][]time.Duration{{0, time.Second}, {0}, {time.Second}}, got); diff != "" {
			t.Error(diff)
		}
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
		if err := r.lc.Remove(t.Context(), "k"); err != nil {
			t.Fatal(err)
		}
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
		if diff := cmp.Diff([][]time.Duration{{0, 2 * time.Second}, {time.Second}, nil}, got); diff != "" {
			t.Error(diff)
		}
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
		if diff := cmp.Diff([][]time.Duration{{0, time.Minute}, {0, time.Second}, {0, time.Nanosecond}, {time.Second}}, got); diff != "" {
			t.Error(diff)
		}
	})
}

func TestASuccessStartsTheBackoffOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r *rig
		calls := 0
		r = start(t, 1, func(_ context.Context, name string) error {
			switch calls++; calls {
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
		if diff := cmp.Diff([]time.Duration{time.Second}, r.attempts("a")); diff != "" {
			t.Error(diff)
		}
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
			if diff := cmp.Diff([]time.Duration{time.Duration(n-i) * time.Second}, r.attempts(strconv.Itoa(i))); diff != "" {
				t.Fatal(diff)
			}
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
