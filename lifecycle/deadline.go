package lifecycle

import (
	"context"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/signals"
)

// PauseStart is for a Start that waits for something that all keys
// share, such as a rate-limited client. Until resume is called, the wait uses up
// neither Options.StartTimeout nor a start slot, and the Deadline of Start's
// context moves on. Pauses may overlap. Outside Start it does nothing.
func (s *Scope[K]) PauseStart() (resume func()) {
	s.addPauses(1)
	return sync.OnceFunc(func() { s.addPauses(-1) })
}

func (s *Scope[K]) addPauses(n int) {
	s.finish(func(u *unit[K]) {
		if d := s.start; d != nil && u.starting() && !u.stuck {
			u.stuckAt = d.addPauses(n)
		}
	})
}

// A deadline is the parent of a Start's context. Unlike context.WithTimeout, it
// can be paused. The reconciler's clock expires it.
type deadline struct {
	context.Context
	cancel  context.CancelCauseFunc // of its one child
	expired func()                  // ends that child with Err
	done    chan struct{}

	mu       sync.Mutex
	at       time.Time
	pausedAt time.Time
	pauses   int
}

func newDeadline(parent context.Context, at time.Time) (d *deadline, child context.Context) {
	d = &deadline{Context: parent, at: at, done: make(chan struct{})}
	child, d.cancel = context.WithCancelCause(d) // the end of Start cancels it
	return d, child
}

func (d *deadline) Done() <-chan struct{} { return d.done }

func (d *deadline) Err() error {
	if signals.IsClosed(d.done) {
		return context.DeadlineExceeded
	}
	return nil
}

// AfterFunc is how package context hooks the child on, without a goroutine.
func (d *deadline) AfterFunc(f func()) (stop func() bool) {
	d.expired = f
	return func() bool { return false }
}

func (d *deadline) Deadline() (time.Time, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pauses > 0 {
		return d.at.Add(time.Since(d.pausedAt)), true
	}
	return d.at, true
}

// addPauses returns when the Start counts as stuck, which is never while it is
// paused. The Lifecycle's lock is held, as it is for next and expireIfDue.
func (d *deadline) addPauses(n int) (stuckAt time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.Err() == nil {
		if d.pauses > 0 {
			d.at = d.at.Add(time.Since(d.pausedAt))
		}
		d.pauses, d.pausedAt = d.pauses+n, time.Now()
	}
	if d.pauses > 0 {
		return time.Time{}
	}
	return d.at.Add(startGrace)
}

// next returns when d expires, or zero if it has or is paused.
func (d *deadline) next() time.Time {
	if d == nil || d.pauses > 0 || d.Err() != nil {
		return time.Time{}
	}
	return d.at
}

func (d *deadline) expireIfDue(now time.Time) {
	if due(d.next(), now) {
		close(d.done)
		d.expired()
	}
}
