package informerset

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset/internal/queue"
	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/lifecycle"
)

// A stream is one kind in one run of one key. It joins a feed to a store, and the store to a queue.
// This file starts and stops it. sink.go has what feeds use of it, and delivery.go has its side of
// the queue.
type stream[K comparable, T metav1.Object] struct {
	view  *View[K, T]
	run   *run[K]
	store atomic.Pointer[store.Store[T]] // nil until it is written, and once it is released
	queue queue.Queue[T, *handler[K, T]]
	state atomic.Uint32 // a streamState; written under mu

	revision atomic.Uint64 // of the latest list or event; written under mu
	incoming atomic.Int64  // the bytes of a list in flight

	isOptional bool // the key does not need it
	isLate     bool // it has joined a run that had begun

	// mu guards the other fields from here on. It comes after the small ones to spare padding.
	isAwaited  bool  // the run's initial sync still waits for it
	cause      uint8 // the lifecycle.Cause with which it has stopped, or zero
	goroutines int8  // those of the feed, which the stop waits for
	mu         sync.Mutex
	changed    signals.Change
	err        error                       // what is wrong with the watch
	extra      atomic.Pointer[streamExtra] // nil until context is called; read without mu
}

// A streamExtra has the fields that most streams of a shared feed never need.
type streamExtra struct {
	ctx     context.Context // ends when the stream stops
	cancel  context.CancelCauseFunc
	cleanUp func() // undoes what the feed has set up; see sink.setCleanUp
}

// A streamState is how far a stream has come. It is an alias so that it fits an atomic.Uint32.
type streamState = uint32

// A stream only moves down this list, though it may skip states.
const (
	syncing  streamState = iota
	delayed              // its first request has had no answer for five seconds
	failing              // it has failed, and has never synced
	synced               // it has had a whole list, and stays readable through later trouble
	stopped              // reads and events have ended
	released             // the feed has returned too, and the objects are freed
)

func newStream[K comparable, T metav1.Object](v *View[K, T], r *run[K], isLate bool) *stream[K, T] {
	isOptional := v.isOptional || r.isPinned
	s := &stream[K, T]{view: v, run: r, isLate: isLate, isOptional: isOptional, isAwaited: !isLate && !isOptional}
	s.queue.Owner = delivery[K, T]{s}
	return s
}

// context returns the context for the feed and the handlers, which ends when s stops.
func (s *stream[K, T]) context() context.Context {
	if extra := s.extra.Load(); extra != nil {
		return extra.ctx
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.extra.Load() == nil {
		extra := &streamExtra{}
		extra.ctx, extra.cancel = context.WithCancelCause(s.run.base)
		if s.cause != 0 {
			extra.cancel(lifecycle.Cause(s.cause))
		}
		s.extra.Store(extra)
	}
	return s.extra.Load().ctx
}

// advance moves s on to state, and reports whether it had yet to get that far. s.mu is held.
func (s *stream[K, T]) advance(state streamState) (hasMoved bool) {
	hasMoved = s.state.Load() < state
	if hasMoved {
		s.state.Store(state)
	}
	s.changed.Notify()
	return hasMoved
}

// isReadable reports whether readers and handlers may see s.
func (s *stream[K, T]) isReadable() bool { return s.state.Load() == synced && s.run.hasSynced() }

func (s *stream[K, T]) isStopped() bool { return s.state.Load() >= stopped }

// lockStore returns the store with its read lock held. If s has none, that is the View's empty one.
func (s *stream[K, T]) lockStore() *store.Store[T] {
	for {
		own := s.store.Load()
		objects := cmp.Or(own, &s.view.empty)
		objects.RLock()
		// The store may have been made or released while this waited for the lock.
		if own == s.store.Load() {
			return objects
		}
		objects.RUnlock()
	}
}

// start starts the feed, and does not block. The Set's lock is held.
func (s *stream[K, T]) start() {
	to := sink[K, T]{s}
	if s.view.feeder.attach != nil {
		s.view.feeder.attach(to)
		return
	}
	ctx := s.context()
	to.spawn(func() {
		keepTrying(ctx, to.Trouble, func() error { return s.view.feeder.fill(ctx, to) })
	})
}

// keepTrying calls try, with backoff, until it returns nil or ctx ends. It passes each error or
// panic to failed.
func keepTrying(ctx context.Context, failed func(error), try func() error) {
	var delay backoff.Backoff
	for ctx.Err() == nil {
		err := panics.Catch(try)
		if err == nil {
			return
		}
		failed(err)
		backoff.Sleep(ctx, delay.Next())
	}
}

// trouble returns what is wrong with the watch, if anything.
func (s *stream[K, T]) trouble() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// awaitFirstAttempt blocks until s has synced, failed or stopped, or ctx ends. It also returns once
// giveUp reports true, which it asks under s.mu after each change.
func (s *stream[K, T]) awaitFirstAttempt(ctx context.Context, giveUp func() bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed.Await(ctx, &s.mu, func() bool { return s.state.Load() > delayed || giveUp() })
}

// stop ends reads and events at once, and cancels the feed. It waits for neither the feed nor the
// handlers. The stream keeps the objects as they are now, for the handlers' last events.
func (s *stream[K, T]) stop(cause lifecycle.Cause) {
	s.mu.Lock()
	defer s.mu.Unlock()
	isFirst := s.advance(stopped)
	if !isFirst {
		return
	}
	s.err = nil
	s.cause = uint8(cause) //nolint:gosec // a handful of values
	// The queue stops first, or a handler that returns at the cancellation could receive one more
	// event.
	s.queue.Stop()
	if extra := s.extra.Load(); extra != nil {
		extra.cancel(cause)
	}
	if objects := s.store.Load(); objects != nil {
		objects.Lock()
		defer objects.Unlock()
		objects.Close()
	}
}

// finish sends the handlers of a stopped stream their last events, with ctx, and blocks until they
// and the feed have returned. It passes what it is waiting for to waitingFor.
func (s *stream[K, T]) finish(ctx context.Context, waitingFor func(error)) {
	s.detachAll(func(*handler[K, T]) context.Context { return ctx }, waitingFor)
	stopTimer := listwatch.IfSlow(func() { waitingFor(problems.About(s.view.topic, errFeedStuck)) })
	defer stopTimer()
	s.release()
}

// release blocks until the feed of a stopped stream has returned, and then frees what the stream
// holds. View.Close and the key's stop may both call it, and then the second waits for the first.
func (s *stream[K, T]) release() {
	s.mu.Lock()
	_ = s.changed.Await(context.Background(), &s.mu, func() bool { return s.goroutines == 0 })
	isFirst := s.advance(released)
	if !isFirst {
		s.mu.Unlock()
		return
	}
	// The rest needs locks that come before s.mu. It counts as a goroutine, so that another caller
	// waits for it.
	s.goroutines++
	s.mu.Unlock()
	defer s.goroutineDone()

	// The runtime may keep s for minutes, through a timer that has been stopped.
	s.store.Store(nil)
	s.view.updateDirectories(s.run.key, false)
	to := sink[K, T]{s}
	if s.view.feeder.detach != nil {
		s.view.feeder.detach(to)
	} else {
		to.setCleanUp(nil)
	}
}

func (s *stream[K, T]) goroutineDone() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.goroutines--
	s.changed.Notify()
}

// leaveRun makes a run that goes on forget its stopped stream: it no longer waits for it, or shows
// its problems.
func (s *stream[K, T]) leaveRun() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endFirstAttempt(nil)
	s.run.report(s.view.topic, nil)
	s.run.reviewTolerant()
	s.run.report(s.view.malformedTopic(), nil)
}
