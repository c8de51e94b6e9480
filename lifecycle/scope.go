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

// A Scope owns what one subscriber does for one key, from one call of Start
// until the stop. A stop cancels Context, waits for everything in Go and Do,
// then runs the cleanups. Its methods are safe for concurrent use.
type Scope[K comparable] struct {
	lifecycle  *Lifecycle[K]
	entry      *entry[K]
	index      int             // of its subscriber, or rootIndex
	identity   claims.Identity // of the tenant, when the scope began
	ctx        scopeContext[K]
	cancel     context.CancelCauseFunc
	packedStop atomic.Int32 // what whyStopped returns; zero until the stop

	// The Lifecycle's lock guards these.
	cleanupBackoff backoff.Backoff
	serving        bool               // its being up makes the key served
	yielded        bool               // its Start has given up the start slot
	watchdog       *watchdog.Watchdog // nil unless Start is running
	startedAt      time.Time          // when Start succeeded
	problems       problems.Set       // as given to Report
	meters         *meterList         // as given to Measure
	minRetryDelay  time.Duration      // what its failure asks for, whatever the backoff says

	// mu guards the rest. The methods that use these fields take it themselves.
	mu              sync.Mutex
	goroutinesEnded bool          // the stop has seen them all return, so no more may begin
	cleanupsEnded   bool          // the stop has run them all, so Defer calls its function at once
	goroutines      int32         // calls of Go and Do that have not returned
	noGoroutines    chan struct{} // closed when the last one returns; nil until the stop waits for that
	cleanups        []cleanup     // the last runs first
}

// A cleanup is a function that runs at a scope's stop.
type cleanup struct {
	run   func(context.Context) error
	first bool // it runs before all those that are not first
}

func (l *Lifecycle[K]) newScope(e *entry[K], index int) *Scope[K] {
	s := &Scope[K]{
		lifecycle: l,
		entry:     e,
		index:     index,
		identity:  e.identity,
		serving:   !l.subscribers[index].onlyPrepares,
	}
	s.initContext(l.base)
	return s
}

func (s *Scope[K]) initContext(parent context.Context) {
	s.ctx.scope = s
	s.ctx.Context, s.cancel = context.WithCancelCause(parent)
}

// Key returns the key that the scope runs for.
func (s *Scope[K]) Key() K { return s.entry.key }

// Lifecycle returns the Lifecycle that the scope belongs to.
func (s *Scope[K]) Lifecycle() *Lifecycle[K] { return s.lifecycle }

// Name returns the name that the subscriber was registered under.
func (s *Scope[K]) Name() string {
	if s.isRoot() {
		return rootName
	}
	return s.lifecycle.subscribers[s.index].name
}

// Version returns the key's version when the scope began, such as a namespace's
// UID. It is empty if the source gave none.
func (s *Scope[K]) Version() string { return s.identity.ID }

// Context returns a context that lives until the stop. context.Cause then
// returns a [Cause]. It carries the values of the context given to Run.
func (s *Scope[K]) Context() context.Context { return &s.ctx }

// Go runs f on a goroutine that the stop cancels and waits for. If f panics or
// returns an error before the stop, the subscriber is restarted.
//
// Go reports false, and does not call f, once the stop has finished waiting. The
// caller must then release whatever f would have. That cannot happen during Start, or
// on a goroutine of Go or Do.
func (s *Scope[K]) Go(f func(ctx context.Context) error) (started bool) {
	if !s.addGoroutine() {
		return false
	}
	if s.isRoot() {
		s.lifecycle.root.spawn(f)
	} else {
		s.spawn(f)
	}
	return true
}

// spawn runs f on a new goroutine, which the caller has already counted with addGoroutine.
func (s *Scope[K]) spawn(f func(context.Context) error) {
	go guard(func() error { return f(s.labelGoroutine(&s.ctx)) }, func(out outcome) {
		defer s.goroutineDone()
		if out.err == nil {
			return
		}
		if s.isRoot() {
			s.lifecycle.failRoot(out)
		} else {
			s.updateUnit(func(u *unit[K]) { u.fail(out) })
		}
	})
}

// Do calls f on the caller's goroutine, for work that arrives from outside,
// such as a request. The stop cancels f's context and waits for f. Its error
// or panic goes to the caller alone. Once the stop has begun, Do returns
// ErrStopped without calling f.
func (s *Scope[K]) Do(ctx context.Context, f func(ctx context.Context) error) (err error) {
	if s.whyStopped().cause != 0 {
		return &keyError[K]{s.Key(), ErrStopped}
	}
	if !s.addGoroutine() {
		return &keyError[K]{s.Key(), ErrStopped}
	}
	defer s.goroutineDone()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	detach := context.AfterFunc(s.ctx.Context, func() { cancel(s.whyStopped().cause) })
	defer detach()
	pprof.Do(s.attach(ctx), s.profileLabels(), func(ctx context.Context) { err = f(ctx) })
	return err
}

// Defer adds a cleanup. Cleanups run last in, first out, at every stop: also
// after a failed Start and at shutdown, so ask [Gone] before destroying
// anything. Each gets a fresh context, bounded by Options.StopTimeout. A scope
// stops once: if the key is removed while the subscriber is Failed, the last
// cause that its cleanups were given is CauseFailed.
//
// A cleanup that fails is retried before the stop goes on, unless its error is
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
	// Keep calls the error's methods, which are user code, so it comes before the lock.
	err = problems.Keep(err)
	if s.isRoot() {
		s.lifecycle.reportRoot(topic, err)
		return
	}
	s.updateUnit(func(u *unit[K]) {
		isSameProblem := problems.AreAlike(s.problems.Get(topic), err)
		changed := s.problems.Put(topic, err)
		if !changed {
			return
		}
		if isSameProblem {
			u.errReworded = true
		} else {
			u.errChanged = true
		}
	})
}

// beginStop cancels the contexts of the scope and of its Start, and clears its reports. It is called
// with the Lifecycle's lock held, and does not wait.
func (s *Scope[K]) beginStop(why stop) {
	s.packedStop.Store(why.pack())
	s.problems = problems.Set{}
	s.cancel(why.cause)
	if s.watchdog != nil {
		s.watchdog.Stop(why.cause)
	}
}

// whyStopped returns what beginStop was given, or zero before that. It needs no lock.
func (s *Scope[K]) whyStopped() stop { return unpackStop(s.packedStop.Load()) }

// addGoroutine counts one more goroutine for the stop to wait for. It reports false if it is too late
// for that. Otherwise the caller must call goroutineDone.
//
// A sync.WaitGroup would not do, because it cannot refuse an Add that races with the end of Wait.
func (s *Scope[K]) addGoroutine() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.goroutinesEnded {
		return false
	}
	s.goroutines++
	return true
}

func (s *Scope[K]) goroutineDone() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.goroutines--
	if s.goroutines == 0 && s.noGoroutines != nil {
		s.goroutinesEnded = true
		close(s.noGoroutines)
	}
}

// waitForGoroutines blocks until every call of Go and Do has returned, however long that takes. None
// can begin afterwards. The Lifecycle's lock must not be held.
func (s *Scope[K]) waitForGoroutines() {
	s.mu.Lock()
	if s.goroutines == 0 {
		s.goroutinesEnded = true
		s.mu.Unlock()
		return
	}
	s.noGoroutines = make(chan struct{})
	s.mu.Unlock()
	<-s.noGoroutines
}

// addCleanup keeps c for the stop, or runs it at once if the stop is over.
func (s *Scope[K]) addCleanup(c cleanup) {
	if c.run == nil {
		return
	}
	kept := s.pushCleanup(c)
	if !kept {
		// The scope has no unit any more that could retry the cleanup or show its error.
		_ = s.runCleanup(s.lifecycle.base, c.run)
	}
}

// pushCleanup makes c the next cleanup to run, though after those that are first if c is not. It
// reports false if the stop is over.
func (s *Scope[K]) pushCleanup(c cleanup) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cleanupsEnded {
		return false
	}
	at := len(s.cleanups)
	if !c.first {
		for at > 0 && s.cleanups[at-1].first {
			at--
		}
	}
	s.cleanups = slices.Insert(s.cleanups, at, c)
	return true
}

// popCleanup removes and returns the next cleanup to run. If none is left, it returns the zero value,
// and the stop is over.
func (s *Scope[K]) popCleanup() cleanup {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.cleanups) - 1
	if last < 0 {
		s.cleanupsEnded = true
		return cleanup{}
	}
	c := s.cleanups[last]
	s.cleanups = slices.Delete(s.cleanups, last, last+1)
	return c
}

// runCleanup calls f with a context that ends after StopTimeout. No lock may be held.
func (s *Scope[K]) runCleanup(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.lifecycle.opts.StopTimeout)
	defer cancel()
	return f(s.attach(ctx))
}
