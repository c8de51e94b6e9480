package lifecycle

import (
	"context"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/claims"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/watchdog"
)

// The pprof labels on a scope's goroutines, and on those that they start.
const (
	// ProfileLabelKey holds the key, formatted with %v.
	ProfileLabelKey = "tenure_key"
	// ProfileLabelSubscriber holds the subscriber's name.
	ProfileLabelSubscriber = "tenure_subscriber"
)

// A Scope owns what one subscriber does for one key, from one call of Start
// until the stop. A stop cancels Context, waits for everything in Go and Do,
// then runs the cleanups. Its methods are safe for concurrent use.
type Scope[K comparable] struct {
	lifecycle *Lifecycle[K]
	entry     *entry[K]
	index     int
	identity  claims.Identity
	ctx       scopeContext[K]
	cancel    context.CancelCauseFunc
	why       atomic.Int32 // a stop, packed; zero until then

	// Guarded by the Lifecycle's lock.
	cleanupBackoff backoff.Backoff
	serving        bool               // its being up makes the key served
	yielded        bool               // its Start has given up the start slot
	start          *watchdog.Watchdog // while Start runs
	startedAt      time.Time
	problems       problems.Set
	meters         *meters
	pause          time.Duration // the least that its failure asks for before a retry

	mu         sync.Mutex
	sealed     bool // its goroutines have all returned, and no more may begin
	spent      bool // its cleanups have all run
	goroutines int32
	idle       chan struct{} // closed when goroutines reaches zero during the stop
	cleanups   []cleanup
}

type cleanup struct {
	run   func(context.Context) error
	first bool
}

func (l *Lifecycle[K]) newScope(e *entry[K], index int) *Scope[K] {
	s := &Scope[K]{lifecycle: l, entry: e, index: index, identity: e.identity, serving: !l.subscribers[index].prepares}
	s.ctx.scope = s
	s.ctx.Context, s.cancel = context.WithCancelCause(l.base)
	return s
}

// Key returns the key that the scope runs for.
func (s *Scope[K]) Key() K { return s.entry.key }

// Lifecycle returns the one that the scope belongs to.
func (s *Scope[K]) Lifecycle() *Lifecycle[K] { return s.lifecycle }

// Name returns the name that the subscriber was registered under.
func (s *Scope[K]) Name() string {
	if s.isRoot() {
		return rootName
	}
	return s.lifecycle.subscribers[s.index].name
}

// Version returns the key's version when the scope began. It may be empty.
func (s *Scope[K]) Version() string { return s.identity.ID }

// Context lives until the stop, and context.Cause then returns a [Cause]. It
// carries the values of the context given to Run.
func (s *Scope[K]) Context() context.Context { return &s.ctx }

// Go runs f on a goroutine that the stop cancels and waits for. If f panics or
// returns an error before the stop, the subscriber is restarted.
//
// Go reports false, and does not call f, once the stop has finished waiting. The
// caller must then release whatever f would have. That cannot happen during Start, or
// on a goroutine of Go or Do.
func (s *Scope[K]) Go(f func(ctx context.Context) error) (started bool) {
	if !s.enter() {
		return false
	}
	if !s.isRoot() || !s.lifecycle.root.holdBack(f) {
		s.spawn(f)
	}
	return true
}

// spawn follows enter.
func (s *Scope[K]) spawn(f func(context.Context) error) {
	go guard(func() error { return f(s.label(&s.ctx)) }, func(out outcome) {
		defer s.leave()
		switch {
		case out.err == nil:
		case s.isRoot():
			s.lifecycle.failRoot(out)
		default:
			s.finish(func(u *unit[K]) { u.fail(out) })
		}
	})
}

// Do calls f on the caller's goroutine, for work that arrives from outside,
// such as a request. The stop cancels f's context and waits for f. Its error
// or panic goes to the caller alone. Once the stop has begun, Do returns
// ErrStopped without calling f.
func (s *Scope[K]) Do(ctx context.Context, f func(ctx context.Context) error) (err error) {
	if s.why.Load() != 0 || !s.enter() {
		return &keyError[K]{s.Key(), ErrStopped}
	}
	defer s.leave()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.ctx.Context, func() { cancel(s.stopped().cause) })()
	pprof.Do(s.attach(ctx), s.labels(), func(ctx context.Context) { err = f(ctx) })
	return err
}

// Defer adds a cleanup. Cleanups run last in, first out, at every stop: also
// after a failed Start and at shutdown, so ask [Gone] before destroying
// anything. Each gets a fresh context, bounded by Options.StopTimeout. A scope
// stops once: if the key is removed while the subscriber is Failed, the last
// cause that its cleanups were given is CauseFailed.
//
// One that fails is retried before the stop goes on, unless its error is
// [Permanent] or the Lifecycle is shutting down. If the stop is already over,
// Defer calls f at once.
func (s *Scope[K]) Defer(f func(ctx context.Context) error) { s.addCleanup(cleanup{run: f}) }

// Report marks the subscriber Degraded: running, but with a problem. Each topic
// holds one error, which nil clears. The stop clears them all, so that later
// reports can say what it waits for. An error that differs from the topic's
// last only in particulars, such as an address or a count, shows in Status, but
// observers and the log get no Event for it. A call costs the same at any number
// of topics.
func (s *Scope[K]) Report(topic string, err error) {
	err = problems.Keep(err)
	if s.isRoot() {
		s.lifecycle.reportRoot(topic, err)
		return
	}
	s.finish(func(u *unit[K]) {
		isAlike := problems.AreAlike(s.problems.Get(topic), err)
		switch {
		case !s.problems.Put(topic, err):
		case isAlike:
			u.errReworded = true
		default:
			u.errChanged = true
		}
	})
}

func (s *Scope[K]) stopped() stop {
	why := s.why.Load()
	return stop{Cause(why >> 8), Departure(why & 0xff)}
}

func (s *Scope[K]) stop(why stop) {
	s.why.Store(int32(why.cause)<<8 | int32(why.departure)) //nolint:gosec // a handful of values
	s.problems = problems.Set{}
	s.cancel(why.cause)
	if s.start != nil {
		s.start.Stop(why.cause)
	}
}

func (s *Scope[K]) labels() pprof.LabelSet { return s.entry.profileLabels(s.Name()) }

func (s *Scope[K]) label(ctx context.Context) context.Context { return labelGoroutine(ctx, s.labels()) }

func (e *entry[K]) profileLabels(subscriber string) pprof.LabelSet {
	return pprof.Labels(ProfileLabelKey, e.name(), ProfileLabelSubscriber, subscriber)
}

// labelGoroutine marks the calling goroutine. The context that it returns holds the
// labels too, because pprof.Do restores a goroutine's from its context.
func labelGoroutine(ctx context.Context, labels pprof.LabelSet) context.Context {
	ctx = pprof.WithLabels(ctx, labels)
	pprof.SetGoroutineLabels(ctx)
	return ctx
}

func (s *Scope[K]) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.sealed {
		s.goroutines++
	}
	return !s.sealed
}

func (s *Scope[K]) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.goroutines--
	if s.goroutines == 0 && s.idle != nil {
		s.sealed = true
		close(s.idle)
	}
}

func (s *Scope[K]) waitForGoroutines() {
	s.mu.Lock()
	if s.goroutines == 0 {
		s.sealed = true
		s.mu.Unlock()
		return
	}
	s.idle = make(chan struct{})
	s.mu.Unlock()
	<-s.idle
}

func (s *Scope[K]) addCleanup(c cleanup) {
	if c.run != nil && !s.pushCleanup(c) {
		_ = s.runCleanup(s.lifecycle.base, c.run) // the scope is gone, and with it anywhere to retry or report
	}
}

// pushCleanup keeps the cleanups in the reverse of the order that they run in.
func (s *Scope[K]) pushCleanup(c cleanup) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spent {
		return false
	}
	at := len(s.cleanups)
	for !c.first && at > 0 && s.cleanups[at-1].first {
		at--
	}
	s.cleanups = slices.Insert(s.cleanups, at, c)
	return true
}

func (s *Scope[K]) popCleanup() cleanup {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.cleanups) - 1
	if last < 0 {
		s.spent = true
		return cleanup{}
	}
	c := s.cleanups[last]
	s.cleanups = slices.Delete(s.cleanups, last, last+1)
	return c
}

func (s *Scope[K]) runCleanup(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.lifecycle.opts.StopTimeout)
	defer cancel()
	return f(s.attach(ctx))
}
