package listwatch

import (
	"errors"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/problems"
)

// SlowAfter is when a request without an answer is reported. client-go retries cut
// connections and 429s ten times before it returns an error.
const SlowAfter = 5 * time.Second

// Delays are reported as trouble, but are not failures.
var (
	ErrSlow    = errors.New("no answer from the API server")
	ErrWaiting = errors.New("waiting for its turn to make a request")
)

// IsDelay reports whether err says only that something is taking long.
func IsDelay(err error) bool { return errors.Is(err, ErrSlow) || errors.Is(err, ErrWaiting) }

// health is what the Sink was last told.
type health uint8

const (
	untold health = iota
	healthy
	delayed
	failing
)

func (l *loop[L, I]) is(h health) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.health == h
}

func (l *loop[L, I]) tell(h health, err error) {
	err = problems.Keep(err)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tellLocked(h, err)
}

// tellLocked lets no delay hide the failure that came before it.
func (l *loop[L, I]) tellLocked(h health, err error) {
	was := l.health
	if h == delayed && was == failing {
		return
	}
	l.health = h
	switch {
	case h != healthy:
		l.sink.Trouble(err)
	case was != healthy:
		l.hasSynced = true
		l.sink.Watching()
	}
}

// IfSlow calls report unless over is called within SlowAfter. over waits for that call.
func IfSlow(report func()) (over func()) { return after(SlowAfter, report) }

func after(patience time.Duration, report func()) (over func()) {
	var reporting sync.WaitGroup
	reporting.Add(1)
	timer := time.AfterFunc(patience, func() {
		defer reporting.Done()
		report()
	})
	return func() {
		if !timer.Stop() {
			reporting.Wait()
		}
		report = nil // the runtime may keep a stopped timer for a while
	}
}
