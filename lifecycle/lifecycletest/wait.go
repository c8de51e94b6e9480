package lifecycletest

import (
	"context"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/lifecycle"
)

// WaitForPhase blocks until key is in phase, and returns its status. Stopped means
// that l has forgotten key. After a minute it ends the test with the status as it
// is. It polls, and so may miss a phase that passes by itself; Lifecycle.Observe
// misses none.
func WaitForPhase[K comparable](
	t testing.TB, l *lifecycle.Lifecycle[K], key K, phase lifecycle.Phase,
) (status lifecycle.Status[K]) {
	t.Helper()
	reached := poll(waitLimit, func() bool {
		status, _ = l.Status(key)
		return status.Phase == phase
	})
	if !reached {
		t.Fatalf("lifecycletest: key %v is %v, not %v, after %v; its error is %v",
			key, status.Phase, phase, waitLimit, status.Err)
	}
	return status
}

// poll calls done until that returns true, and reports false if it has not done so after limit.
func poll(limit time.Duration, done func() bool) bool {
	const longestPause = 25 * time.Millisecond
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	pause := time.Millisecond
	for !done() {
		inTime := backoff.Sleep(ctx, pause)
		if !inTime {
			return done()
		}
		pause = min(2*pause, longestPause)
	}
	return true
}
