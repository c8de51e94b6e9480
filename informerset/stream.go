package informerset

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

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

// A stream is one kind in one run of one key. It joins a feed to a store, and the
// store to a queue. This file has its life; sink.go is all that feeds use of it,
// and delivery.go is its side of the queue.
type stream[K comparable, T metav1.Object] struct {
	view  *View[K, T]
	run   *run[K]
	store atomic.Pointer[store.Store[T]] // nil until it is written, and once it is released
	queue queue.Queue[T, *handler[K, T]]
	state atomic.Uint32 // a streamState; written under mu

	revision atomic.Uint64 // of the latest list or event; written under mu
	incoming atomic.Int64  // the bytes of a list in flight

	awaited    bool // the run's barrier still waits for it
	optional   bool
	late       bool  // it joined a key that ran
	cause      uint8 // a lifecycle.Cause, once it is silenced
	goroutines int8
	mu         sync.Mutex
	changed    signals.Change
	err        error
	extra      atomic.Pointer[streamExtra] // set under mu; nil until it is needed, as by most streams of a shared feed it is not
}

type streamExtra struct {
	ctx     context.Context // ends when the stream is silenced
	cancel  context.CancelCauseFunc
	release func() // undoes what the feed has left behind
}

type streamState = uint32

// A stream only moves down this list, though it may skip states.
const (
	syncing  streamState = iota
	delayed              // its first request has had no answer
	failing              // it has had more trouble than a delay, and has not synced
	synced               // it stays readable through trouble
	silenced             // reads and events have ended
	released             // and so has the feed
)

func newStream[K comparable, T metav1.Object](v *View[K, T], r *run[K], late bool) *stream[K, T] {
	optional := v.optional || r.pinned
	s := &stream[K, T]{view: v, run: r, late: late, optional: optional, awaited: !late && !optional}
	s.queue.Owner = delivery[K, T]{s}
	return s
}

// context ends when s is silenced.
func (s *stream[K, T]) context() context.Context {
	if extra := s.extra.Load(); extra != nil {
		return extra.ctx
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.extra.Load() == nil {
		extra := &streamExtra{}
		extra.ctx, extra.cancel = context.WithCancelCause(s.run.base) // silence cancels it
		if s.cause != 0 {
			extra.cancel(lifecycle.Cause(s.cause))
		}
		s.extra.Store(extra)
	}
	return s.extra.Load().ctx
}

// advance reports whether s was not yet that far. s.mu is held.
func (s *stream[K, T]) advance(to streamState) bool {
	behind := s.state.Load() < to
	if behind {
		s.state.Store(to)
	}
	s.changed.Notify()
	return behind
}

func (s *stream[K, T]) standing() (state streamState, counts bool) {
	return s.state.Load(), !s.optional
}

// sharedListAt returns when the list of a feed that all keys share last made progress, if the
// key's start waits for that.
func (s *stream[K, T]) sharedListAt() time.Time {
	if s.optional || s.late || s.state.Load() >= synced {
		return time.Time{}
	}
	return s.view.feeder.pulse.Last()
}

// open reports whether readers and handlers may see s.
func (s *stream[K, T]) open() bool { return s.state.Load() == synced && s.run.isOpen() }

// read returns the store with its read lock held. It is empty once s has been released.
func (s *stream[K, T]) read() *store.Store[T] {
	for {
		held := s.store.Load()
		objects := cmp.Or(held, &s.view.empty)
		objects.RLock()
		if held == s.store.Load() {
			return objects
		}
		objects.RUnlock()
	}
}

func (s *stream[K, T]) start() {
	to := sink[K, T]{s}
	if s.view.feeder.attach != nil {
		s.view.feeder.attach(to)
		return
	}
	ctx := s.context()
	to.spawn(func() { keepTrying(ctx, to.Trouble, func() error { return s.view.feeder.fill(ctx, to) }) })
}

// keepTrying blocks until try returns nil or ctx ends.
func keepTrying(ctx context.Context, failed func(error), try func() error) {
	for delay := backoff.Backoff(0); ctx.Err() == nil; backoff.Sleep(ctx, delay.Next()) {
		err := panics.Catch(try)
		if err == nil {
			return
		}
		failed(err)
	}
}

// reachBarrier tells the run that the first attempt is over. s.mu is held.
func (s *stream[K, T]) reachBarrier(err error) {
	if s.awaited {
		s.awaited = false
		s.run.reachBarrier(err)
	}
}

// trouble returns what is wrong with the watch, if anything.
func (s *stream[K, T]) trouble() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// awaitFirstAttempt blocks until s has synced, failed or stopped, or ctx ends,
// or giveUp returns true after a change.
func (s *stream[K, T]) awaitFirstAttempt(ctx context.Context, giveUp func() bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed.Await(ctx, &s.mu, func() bool { return s.state.Load() > delayed || giveUp() })
}

// silence ends reads and events at once, and tells the feed to stop. The stream
// keeps the objects as they are now, for the handlers' last events.
func (s *stream[K, T]) silence(cause lifecycle.Cause) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.advance(silenced) {
		return
	}
	s.err = nil
	s.cause = uint8(cause) //nolint:gosec // a handful of values
	s.queue.Stop()         // first, or a handler that returns at the cancellation could get one more event
	if extra := s.extra.Load(); extra != nil {
		extra.cancel(cause)
	}
	if objects := s.store.Load(); objects != nil {
		objects.Lock()
		defer objects.Unlock()
		objects.Close()
	}
}

// finish follows silence. It sends the handlers' last events, and blocks until
// they and the feed have returned.
func (s *stream[K, T]) finish(ctx context.Context, waitingFor func(error)) {
	s.detachAll(func(*handler[K, T]) context.Context { return ctx }, waitingFor)
	defer listwatch.IfSlow(func() {
		waitingFor(problems.About(s.view.topic, errors.New("its feed has not returned; a request that is in a credential plugin cannot be cancelled")))
	})()
	s.releaseFeed()
}

// releaseFeed blocks until the feed has returned. View.Close and the key's stop
// may both be here.
func (s *stream[K, T]) releaseFeed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.changed.Await(context.Background(), &s.mu, func() bool { return s.goroutines == 0 })
	if !s.advance(released) {
		return
	}
	s.goroutines++
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		s.goroutines--
		s.changed.Notify()
	}()
	s.store.Store(nil) // the runtime may keep s for minutes, through a timer that has been stopped
	s.view.noteStream(s.run.key, false)
	if s.view.feeder.detach != nil {
		s.view.feeder.detach(sink[K, T]{s})
	} else {
		sink[K, T]{s}.onRelease(nil)
	}
}

// withdraw takes a silenced stream out of a run that goes on without it.
func (s *stream[K, T]) withdraw() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reachBarrier(nil)
	s.run.report(s.view.topic, nil)
	s.run.review()
	s.run.report(problems.Hidden(s.view.topic), nil)
}
