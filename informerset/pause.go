package informerset

import (
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/lifecycle"
)

// Only a new list shows whether a key has shrunk, and that may read up to the limit again. So
// the pause before it is as long as the limit takes at this rate.
const (
	retryBytesPerSecond         = 4 << 20
	shortestPause, longestPause = 10 * time.Second, 10 * time.Minute
)

func (e *TooLargeError) pause() time.Duration {
	seconds := min(e.Limit/retryBytesPerSecond, int64(longestPause/time.Second))
	return max(time.Duration(seconds)*time.Second, shortestPause)
}

// pauses make all the keys that have one alias wait together. The Lifecycle pauses each by itself, so
// each would list the alias again.
type pauses[K comparable] struct {
	mu    sync.Mutex
	byKey map[K]pause
}

type pause struct {
	cause *TooLargeError
	until time.Time
}

func (s *Set[K]) notePause(key K, cause *TooLargeError) {
	if s.alias == nil {
		return
	}
	p := &s.pauses
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byKey == nil {
		p.byKey = map[K]pause{}
	}
	maps.DeleteFunc(p.byKey, func(_ K, earlier pause) bool { return !time.Now().Before(earlier.until) })
	if _, isPaused := p.byKey[key]; !isPaused {
		p.byKey[key] = pause{cause, time.Now().Add(cause.pause())}
	}
}

// stillTooLarge returns the error for a start during key's pause. A scope that has had that error
// already comes early only after a Resync, which ends the pause.
func (s *Set[K]) stillTooLarge(key K, scope *lifecycle.Scope[K]) error {
	if s.alias == nil {
		return nil
	}
	var own *TooLargeError
	status, _ := scope.Lifecycle().Status(scope.Key())
	errors.As(status.Err, &own)
	p := &s.pauses
	p.mu.Lock()
	defer p.mu.Unlock()
	current := p.byKey[key]
	if left := time.Until(current.until); left > 0 && own != current.cause {
		return backoff.AtLeast(left, current.cause)
	}
	delete(p.byKey, key)
	return nil
}
