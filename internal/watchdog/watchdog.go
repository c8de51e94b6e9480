// Package watchdog ends the context of a Start that has stopped making progress. That
// context has no Deadline, so a timeout that is derived from it always fires.
package watchdog

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/signals"
)

// An Owner is told of a Start's state, under no lock.
type Owner interface {
	// Expired follows the end of the Start's context for lack of progress.
	Expired()
	// Yielded says that the Start waits for something that has pacing of its own.
	Yielded()
	// Serial is greater for a key that was desired later.
	Serial() uint64
}

// A Watchdog times one Start.
type Watchdog struct {
	owner   Owner
	timeout time.Duration
	expiry  expiry
	cancel  context.CancelCauseFunc

	mu           sync.Mutex
	timer        *time.Timer // nil once the Start has ended
	progressedAt time.Time
	followed     []*func() time.Time
}

// New returns the context for a Start. It ends with context.DeadlineExceeded after timeout
// without progress. parent must never end, and the caller must call Stop.
func New(parent context.Context, timeout time.Duration, owner Owner) (*Watchdog, context.Context) {
	w := &Watchdog{owner: owner, timeout: timeout}
	w.expiry = expiry{Context: parent, watchdog: w, done: make(chan struct{})}
	ctx, cancel := context.WithCancelCause(&w.expiry)
	w.cancel = cancel

	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(timeout, w.review)
	return w, ctx
}

// Stop ends the Start's context with cause.
func (w *Watchdog) Stop(cause error) {
	w.cancel(cause)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

// Follow counts the timeout of the Start behind ctx from the time that progressedAt
// returns, until stop is called. Outside a Start it does nothing.
func Follow(ctx context.Context, progressedAt func() time.Time) (stop func()) {
	w, found := ctx.Value(key{}).(*Watchdog)
	if !found {
		return func() {}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.followed = append(w.followed, &progressedAt)
	return func() {
		last := progressedAt()
		w.mu.Lock()
		defer w.mu.Unlock()
		w.progressedAt = due.Latest(w.progressedAt, last)
		w.followed = slices.DeleteFunc(w.followed, func(f *func() time.Time) bool { return f == &progressedAt })
	}
}

// Yield gives up the start slot of the Start behind ctx, if there is one.
func Yield(ctx context.Context) {
	if w, found := ctx.Value(key{}).(*Watchdog); found {
		w.owner.Yielded()
	}
}

// Serial returns that of the Start behind ctx, or zero. Starts begin newest first, so the order
// in which they reach a gate does not say which key is the newest.
func Serial(ctx context.Context) uint64 {
	if w, found := ctx.Value(key{}).(*Watchdog); found {
		return w.owner.Serial()
	}
	return 0
}

// review runs when the timer fires. Progress is asked for only then, so a Start that
// waits costs nothing in between.
func (w *Watchdog) review() {
	w.mu.Lock()
	last, followed := w.progressedAt, slices.Clone(w.followed)
	w.mu.Unlock()
	for _, progressedAt := range followed {
		last = due.Latest(last, (*progressedAt)())
	}

	w.mu.Lock()
	left := time.Until(last.Add(w.timeout))
	isRunning := w.timer != nil
	if isRunning && left > 0 {
		w.timer.Reset(left)
	}
	w.mu.Unlock()
	if isRunning && left <= 0 {
		close(w.expiry.done)
		w.expiry.cancelChild()
		w.owner.Expired()
	}
}

type key struct{}

// An expiry is the parent of a Start's context. Only a parent can make the Err of a
// cancellable context DeadlineExceeded.
type expiry struct {
	context.Context
	watchdog    *Watchdog
	done        chan struct{}
	cancelChild func()
}

func (e *expiry) Done() <-chan struct{} { return e.done }

func (e *expiry) Err() error {
	if signals.IsClosed(e.done) {
		return context.DeadlineExceeded
	}
	return nil
}

func (e *expiry) Value(k any) any {
	if k == (key{}) {
		return e.watchdog
	}
	return e.Context.Value(k)
}

// AfterFunc is how package context attaches the one child, without a goroutine.
func (e *expiry) AfterFunc(f func()) (stop func() bool) {
	e.cancelChild = f
	return func() bool { return false }
}
