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

// An Owner is whoever runs a Start. Its methods are called under no lock.
type Owner interface {
	// Expired is called after the Start's context has ended for lack of progress.
	Expired()
	// Yielded is called when the Start waits for something that has pacing of its own, and so
	// needs no start slot.
	Yielded()
	// Serial returns a number that is greater for a key that was desired later.
	Serial() uint64
}

// A Watchdog times one Start.
type Watchdog struct {
	owner   Owner
	timeout time.Duration
	parent  parentContext
	cancel  context.CancelCauseFunc // of the Start's context

	mu           sync.Mutex
	timer        *time.Timer         // nil after Stop
	progressedAt time.Time           // the latest progress of work that is no longer followed
	followed     []*func() time.Time // as given to Follow; pointers, so that they can be compared
}

// New returns the context for a Start. It ends with context.DeadlineExceeded after timeout
// without progress. parent must never end, and the caller must call Stop.
func New(parent context.Context, timeout time.Duration, owner Owner) (*Watchdog, context.Context) {
	w := &Watchdog{owner: owner, timeout: timeout}
	w.parent = parentContext{Context: parent, watchdog: w, expired: make(chan struct{})}
	ctx, cancel := context.WithCancelCause(&w.parent)
	w.cancel = cancel

	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(timeout, w.checkProgress)
	return w, ctx
}

// Stop ends the Start's context with cause, unless it has ended, and stops the timer.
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
	w, found := ctx.Value(contextKey{}).(*Watchdog)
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
	if w, found := ctx.Value(contextKey{}).(*Watchdog); found {
		w.owner.Yielded()
	}
}

// Serial returns Owner.Serial for the Start behind ctx, or zero outside a Start. A gate needs it to
// tell which key is the newest: Starts begin newest first, so the order of their arrival does not say.
func Serial(ctx context.Context) uint64 {
	if w, found := ctx.Value(contextKey{}).(*Watchdog); found {
		return w.owner.Serial()
	}
	return 0
}

// checkProgress runs when the timer fires. It sets the timer again if there has been progress, and
// otherwise ends the Start's context. Progress is asked for only here, so a Start that waits costs
// nothing in between.
func (w *Watchdog) checkProgress() {
	last := w.lastProgress()

	w.mu.Lock()
	left := time.Until(last.Add(w.timeout))
	isRunning := w.timer != nil
	if isRunning && left > 0 {
		w.timer.Reset(left)
	}
	w.mu.Unlock()

	if isRunning && left <= 0 {
		close(w.parent.expired)
		w.parent.cancelChild()
		w.owner.Expired()
	}
}

// lastProgress returns the time of the latest progress, or the zero time. It calls the followed
// functions without w.mu, because they take locks of their own.
func (w *Watchdog) lastProgress() time.Time {
	w.mu.Lock()
	last := w.progressedAt
	followed := slices.Clone(w.followed)
	w.mu.Unlock()
	for _, progressedAt := range followed {
		last = due.Latest(last, (*progressedAt)())
	}
	return last
}

// contextKey finds the Watchdog behind a context.
type contextKey struct{}

// A parentContext is the parent of a Start's context, and ends when the Start expires. Only a parent
// can make the Err of a cancellable context DeadlineExceeded without giving it a Deadline.
type parentContext struct {
	context.Context
	watchdog    *Watchdog
	expired     chan struct{}
	cancelChild func() // passes the end on to the Start's context
}

func (c *parentContext) Done() <-chan struct{} { return c.expired }

func (c *parentContext) Err() error {
	if signals.IsClosed(c.expired) {
		return context.DeadlineExceeded
	}
	return nil
}

func (c *parentContext) Value(key any) any {
	if key == (contextKey{}) {
		return c.watchdog
	}
	return c.Context.Value(key)
}

// AfterFunc is called by package context to attach the one child. Without this method, that package
// would start a goroutine to wait for Done.
func (c *parentContext) AfterFunc(f func()) (stop func() bool) {
	c.cancelChild = f
	return func() bool { return false }
}
