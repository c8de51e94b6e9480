package listwatch

import (
	"errors"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/problems"
)

// SlowAfter is how long a request may go without an answer before that is reported. Waiting for its
// error would not do, because client-go retries cut connections and 429s ten times first.
const SlowAfter = 5 * time.Second

// Delays are reported as trouble, but are not failures.
var (
	ErrSlow    = errors.New("no answer from the API server")
	ErrWaiting = errors.New("waiting for its turn to make a request")
)

// IsDelay reports whether err says only that something is taking long.
func IsDelay(err error) bool { return errors.Is(err, ErrSlow) || errors.Is(err, ErrWaiting) }

// A health is the state that was last reported to the Sink.
type health uint8

const (
	unreported health = iota
	healthy           // a watch is open
	delayed           // a request waits at the gate, or for its answer
	failing           // an attempt has failed
)

func (l *loop[L, I]) healthIs(h health) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.health == h
}

// report gives the Sink the loop's health. err is nil if that is healthy.
func (l *loop[L, I]) report(h health, err error) {
	err = problems.Keep(err)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reportLocked(h, err)
}

// reportLocked is report with l.mu held. It drops a delay that would hide the failure before it.
func (l *loop[L, I]) reportLocked(h health, err error) {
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

// IfSlow calls report on another goroutine, unless stop is called within SlowAfter. stop blocks
// while report runs.
func IfSlow(report func()) (stop func()) { return after(SlowAfter, report) }

// after is time.AfterFunc with a stop that waits for a call of f in flight.
func after(delay time.Duration, f func()) (stop func()) {
	var calling sync.WaitGroup
	calling.Add(1)
	timer := time.AfterFunc(delay, func() {
		defer calling.Done()
		f()
	})
	return func() {
		if !timer.Stop() {
			calling.Wait()
		}
		// The runtime may keep a stopped timer for a while, and with it all that f refers to.
		f = nil
	}
}
