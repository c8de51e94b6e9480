package informerset

import (
	"context"
	"fmt"
	"runtime/pprof"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/lifecycle"
)

// A kind that is added to running keys starts in a few of them at a time.
// Thousands of watches at once would each dial a TLS connection.
const (
	lateSlots    = 8
	lateSlotTime = 250 * time.Millisecond
)

// A stream is one kind in one run of one key: its store, its health and its
// handlers. This file has its life; delivery.go has its events.
type stream[K comparable, T metav1.Object] struct {
	view   *View[K, T]
	run    *run[K]
	ctx    context.Context // ends when it is silenced
	cancel context.CancelCauseFunc
	detach func()  // for the informer feed
	tap    *tap[T] // for the cluster-wide feed

	mu      sync.RWMutex // never held while a handler runs
	changed sync.Cond
	store[T]
	subscriptions []*subscription[K, T] // copied on write
	calling       *subscription[K, T]
	inFlight      Event[K, T]
	err           error
	slot          *time.Timer // set while it holds one of the Set's slots
	goroutines    int32
	tickets       uint16 // handed out to those who ask for a turn
	served        uint16 // tickets that have had theirs
	failed        bool   // there has been more than slowness since it was last healthy
	gating        bool   // the run's gate waits for it
	synced        bool
	turnTaken     bool
	silenced      bool
}

func newStream[K comparable, T metav1.Object](v *View[K, T], r *run[K], gating bool) *stream[K, T] {
	s := &stream[K, T]{view: v, run: r, gating: gating}
	s.changed.L = &s.mu
	s.ctx, s.cancel = context.WithCancelCause(r.base)
	return s
}

func (s *stream[K, T]) start(paced bool) {
	s.spawn(func() {
		if paced && !s.takeSlot() {
			return
		}
		keepTrying(s.ctx, func(err error) { s.trouble(err, true) }, func() error { return s.view.filler.Fill(s) })
	})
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

// spawn runs f on a goroutine that finish waits for, unless s is silenced.
func (s *stream[K, T]) spawn(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spawnLocked(f)
}

func (s *stream[K, T]) spawnLocked(f func()) {
	if s.silenced {
		return
	}
	s.goroutines++
	go func() {
		defer func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.goroutines--
			s.changed.Broadcast()
		}()
		labels := pprof.Labels(lifecycle.ProfileLabelKey, fmt.Sprint(s.run.key), lifecycle.ProfileLabelSubscriber, s.run.subscriber)
		pprof.SetGoroutineLabels(pprof.WithLabels(s.run.base, labels))
		f()
	}()
}

func (s *stream[K, T]) takeSlot() bool {
	select {
	case s.view.set.slots <- struct{}{}:
	case <-s.ctx.Done():
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slot = time.AfterFunc(lateSlotTime, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.freeSlot()
	})
	if s.silenced {
		s.freeSlot()
	}
	return !s.silenced
}

func (s *stream[K, T]) freeSlot() {
	if s.slot != nil {
		s.slot.Stop()
		s.slot = nil
		<-s.view.set.slots
	}
}

// leaveGate tells the run and the pacing that the first attempt is over.
func (s *stream[K, T]) leaveGate(err error) {
	s.freeSlot()
	if s.gating {
		s.gating = false
		s.run.passGate(err)
	}
}

func (s *stream[K, T]) markSynced() {
	s.mu.Lock()
	s.synced = true
	s.leaveGate(nil)
	s.mu.Unlock()
	s.wakeHandlers()
}

// trouble records the health of the watch. Before it has synced, a failure
// fails the start of a key that waits for it.
func (s *stream[K, T]) trouble(err error, failed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.silenced {
		return
	}
	s.err, s.failed = err, failed || s.failed && err != nil
	s.run.report(s.view.topic, err)
	if failed {
		s.leaveGate(problems.About(s.view.topic, err))
	}
	s.changed.Broadcast()
}

// open reports whether readers and handlers may see s. s.mu is held.
func (s *stream[K, T]) open() bool { return s.synced && !s.silenced && s.run.gateIsOpen() }

// wakeHandlers follows each step towards being open.
func (s *stream[K, T]) wakeHandlers() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scheduleCatchUp()
	s.changed.Broadcast()
}

// await blocks until done returns true or ctx ends. s.mu is held.
func (s *stream[K, T]) await(ctx context.Context, done func() bool) error {
	if done() {
		return nil
	}
	defer context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.changed.Broadcast()
	})()
	for !done() {
		if err := ctx.Err(); err != nil {
			return err
		}
		s.changed.Wait()
	}
	return nil
}

// silence ends reads and events at once, and tells the feed to stop.
func (s *stream[K, T]) silence(cause lifecycle.Cause) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.silenced = true
	s.err = nil
	s.cancel(cause)
	s.freeSlot()
	s.changed.Broadcast()
}

// finish follows silence. It says farewell to the handlers, and blocks until
// they and the feed have returned.
func (s *stream[K, T]) finish(ctx context.Context, waitingFor func(error)) {
	s.farewellAll(func(*subscription[K, T]) context.Context { return ctx }, waitingFor)
	s.releaseFeed(waitingFor)
}

// releaseFeed follows farewellAll, and blocks until the feed has returned.
func (s *stream[K, T]) releaseFeed(waitingFor func(error)) {
	s.mu.Lock()
	if s.calling != nil { // a handler that was removed during its call
		waitingFor(s.calling.handler.blocks)
		defer waitingFor(nil)
	}
	for s.goroutines > 0 || s.turnTaken {
		s.changed.Wait()
	}
	s.turnTaken = true // View.Close and the key's stop may both be here
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		s.endTurn()
	}()
	s.view.filler.Release(s)
}

func (s *stream[K, T]) farewellAll(ctxFor func(*subscription[K, T]) context.Context, waitingFor func(error)) {
	cause, _ := context.Cause(s.ctx).(lifecycle.Cause) //nolint:errorlint // silence put it there as it is
	s.mu.RLock()
	subscriptions := s.subscriptions
	s.mu.RUnlock()
	for _, sub := range subscriptions {
		s.farewell(ctxFor(sub), sub, cause, waitingFor)
	}
}

// withdraw takes a silenced stream out of a run that goes on without it.
func (s *stream[K, T]) withdraw() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaveGate(nil)
	s.run.report(s.view.topic, nil)
	for id := range s.malformed {
		s.run.report(s.objectTopic(id), nil)
	}
}

func (s *stream[K, T]) objectTopic(id objectID) string { return s.view.topic + " " + id.String() }
