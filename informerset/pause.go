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
	retryBytesPerSecond = 4 << 20
	shortestPause       = 10 * time.Second
	longestPause        = 10 * time.Minute
)

// pause returns how long the key waits before it is tried again.
func (e *TooLargeError) pause() time.Duration {
	seconds := min(e.Limit/retryBytesPerSecond, int64(longestPause/time.Second))
	return max(time.Duration(seconds)*time.Second, shortestPause)
}

// pauses records the aliases that have outgrown the limit, so that all the keys which map to one
// wait together. The Lifecycle pauses each key by itself, so each of them would list the alias
// again.
type pauses[K comparable] struct {
	mu    sync.Mutex
	byKey map[K]pause
}

type pause struct {
	cause *TooLargeError
	until time.Time
}

// notePause begins the pause of a watched key, unless it has one. A Set without aliases needs no
// record.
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
		p.byKey[key] = pause{cause: cause, until: time.Now().Add(cause.pause())}
	}
}

// checkPause returns the error for a start during key's pause, or nil. If scope's key has failed
// with that very error already, only Lifecycle.Resync can have started it this early, and that ends
// the pause.
func (s *Set[K]) checkPause(key K, scope *lifecycle.Scope[K]) error {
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
