package model

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/lifecycle"
)

// A conduct is how a start or a cleanup behaves.
type conduct string

const (
	well     conduct = ""
	fails    conduct = "fails"
	hopeless conduct = "fails for good"
	panics   conduct = "panics"
	slow     conduct = "is slow"
	hangs    conduct = "hangs until cancelled"
	deaf     conduct = "outlasts every deadline"
)

func (c conduct) perform(ctx context.Context) error {
	switch c {
	case fails:
		return errors.New("scripted")
	case hopeless:
		return lifecycle.Permanent(errors.New("scripted"))
	case panics:
		panic("scripted")
	case slow:
		time.Sleep(time.Second)
	case hangs:
		<-ctx.Done()
		return ctx.Err()
	case deaf:
		time.Sleep(3 * time.Minute)
	}
	return nil
}

// A wish is the model of one key.
type wish struct {
	desired, retained bool
	version           string
	// ends holds the cause of each run that has been told to end. Its length
	// numbers the current run.
	ends        []lifecycle.Cause
	start, stop [maxSubscribers]conduct
	attempts    [maxSubscribers]*attempt // nil once its stop is over
}

// An attempt is what a subscriber knows of one of its scopes.
type attempt struct {
	scope           *lifecycle.Scope[int]
	run             int
	startCtx        context.Context // nil once Start has returned
	crash           chan struct{}
	up, failed      bool
	working, undone bool
}

// A world is the subscribers, the source and the referee of one sequence.
type world struct {
	lc    *lifecycle.Lifecycle[int]
	sink  lifecycle.Sink[int]
	after [][]int

	mu       sync.Mutex
	keys     [keyCount]wish
	shutDown bool
	broken   []string
}

func (w *world) Run(ctx context.Context, sink lifecycle.Sink[int]) error {
	w.sink = sink
	sink.Synced()
	<-ctx.Done()
	return nil
}

// expect is called with w.mu held.
func (w *world) expect(holds bool, guarantee int, format string, args ...any) {
	if !holds {
		w.broken = append(w.broken, fmt.Sprintf("guarantee %d: ", guarantee)+fmt.Sprintf(format, args...))
	}
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *world) subscriber(i int) lifecycle.StartFunc[int] {
	return func(ctx context.Context, s *lifecycle.Scope[int]) (err error) {
		k, a := &w.keys[s.Key()], &attempt{scope: s, startCtx: ctx, crash: make(chan struct{}, 1), working: true}
		var how conduct
		w.locked(func() {
			w.checkStart(s, i)
			a.run, k.attempts[i], how = len(k.ends), a, k.start[i]
		})
		s.Defer(func(context.Context) error {
			w.locked(func() {
				w.expect(a.undone, 6, "key %d subscriber %d: a failed cleanup was skipped", s.Key(), i)
				k.attempts[i] = nil
			})
			return nil
		})
		s.Defer(func(ctx context.Context) error { return w.cleanUp(ctx, a, i) })
		s.Go(func(ctx context.Context) error { return w.work(ctx, a, i) })

		err = errors.New("panicked")
		defer w.locked(func() { a.startCtx, a.up, a.failed = nil, err == nil, a.failed || err != nil })
		return how.perform(ctx)
	}
}

func (w *world) checkStart(s *lifecycle.Scope[int], i int) {
	key, k := s.Key(), &w.keys[s.Key()]
	w.expect(k.desired && !w.shutDown, 3, "key %d started though it is not desired", key)
	w.expect(s.Version() == k.version, 2, "key %d started at version %q, not %q", key, s.Version(), k.version)
	for j, other := range k.attempts {
		w.expect(other == nil || j != i && other.run == len(k.ends), 2, "key %d: subscriber %d started before %d had stopped", key, i, j)
	}
	for _, j := range w.after[i] {
		dependency := k.attempts[j]
		w.expect(dependency != nil && dependency.up && dependency.scope.Context().Err() == nil, 5, "key %d: %d started without %d", key, i, j)
	}
}

func (w *world) work(ctx context.Context, a *attempt, i int) error {
	defer w.locked(func() { a.working = false })
	select {
	case <-a.crash:
		w.locked(func() { a.failed = true })
		return errors.New("crashed")
	case <-ctx.Done():
	}
	w.locked(func() { w.checkStop(ctx, a, i) })
	time.Sleep(time.Millisecond) // for a stop that does not wait to overtake
	return nil
}

func (w *world) cleanUp(ctx context.Context, a *attempt, i int) (err error) {
	var how conduct
	w.locked(func() {
		w.checkStop(ctx, a, i)
		w.expect(!a.working && a.startCtx == nil, 1, "key %d subscriber %d: cleaned up while it still ran", a.scope.Key(), i)
		w.expect(ctx.Err() == nil, 7, "a cleanup's context is not fresh")
		how = w.keys[a.scope.Key()].stop[i]
	})
	err = errors.New("panicked")
	defer w.locked(func() { a.undone = err == nil || lifecycle.IsPermanent(err) || w.shutDown })
	return how.perform(ctx)
}

func (w *world) checkStop(ctx context.Context, a *attempt, i int) {
	key, k := a.scope.Key(), &w.keys[a.scope.Key()]
	for j, other := range k.attempts[:len(w.after)] {
		w.expect(other == nil || !slices.Contains(w.after[j], i), 5, "key %d: %d stopped before its dependant %d", key, i, j)
	}
	if cause := lifecycle.CauseOf(ctx); cause == lifecycle.CauseFailed {
		w.expect(w.hasFailed(k, i), 5, "key %d: %d was restarted for another's failure", key, i)
	} else {
		w.expect(a.run < len(k.ends) && k.ends[a.run] == cause, 7, "key %d run %d stopped with %v; the wishes were %v", key, a.run, cause, k.ends)
	}
}

func (w *world) hasFailed(k *wish, i int) bool {
	return k.attempts[i] != nil && k.attempts[i].failed || slices.ContainsFunc(w.after[i], func(j int) bool { return w.hasFailed(k, j) })
}

// checkAtRest runs after every step, once nothing more can happen at that instant.
func (w *world) checkAtRest() {
	for key := range w.keys {
		status, known := w.lc.Status(key)
		k, live, allUp := &w.keys[key], false, true
		for i, a := range k.attempts[:len(w.after)] {
			ending := a != nil && a.run < len(k.ends)
			live, allUp = live || a != nil, allUp && a != nil && a.up && !a.failed && !ending
			w.expect(!ending || a.startCtx == nil || a.startCtx.Err() != nil, 3, "key %d: the start of %d was not cancelled", key, i)
			w.expect(!ending || status.Phase == lifecycle.Stopping, 1, "key %d is %v while an old run lives", key, status.Phase)
		}
		w.expect(known == (k.desired || live), 1, "key %d: known is %v", key, known)
		w.expect(status.Desired == k.desired && status.Retained == k.retained, 10, "key %d: %+v, but the wish is %+v", key, status, *k)
		w.expect((status.Phase == lifecycle.Active) == allUp, 10, "key %d is %v, and all are up is %v", key, status.Phase, allUp)
		for _, sub := range status.Subscribers {
			failed := sub.Phase == lifecycle.Failed
			w.expect(!failed || sub.Err != nil && sub.Failures > 0, 10, "key %d: %+v", key, sub)
			w.expect(!failed || !sub.NextRetry.IsZero() || lifecycle.IsPermanent(sub.Err), 6, "key %d: no retry for %+v", key, sub)
			w.expect(time.Until(sub.NextRetry) <= 30*time.Second, 6, "key %d: a late retry for %+v", key, sub)
		}
	}
}
