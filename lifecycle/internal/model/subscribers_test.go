package model

import (
	"context"
	"errors"
	"time"

	"github.com/tenure/tenure/lifecycle"
)

// A behaviour is what a start or a cleanup does.
type behaviour string

const (
	succeeds         behaviour = ""
	fails            behaviour = "fails"
	failsPermanently behaviour = "fails for good"
	panics           behaviour = "panics"
	isSlow           behaviour = "is slow"
	hangs            behaviour = "hangs until cancelled"
	ignoresContext   behaviour = "outlasts every deadline"
)

func (b behaviour) perform(ctx context.Context) error {
	switch b {
	case fails:
		return errors.New("scripted")
	case failsPermanently:
		return lifecycle.Permanent(errors.New("scripted"))
	case panics:
		panic("scripted")
	case isSlow:
		time.Sleep(time.Second)
	case hangs:
		<-ctx.Done()
		return ctx.Err()
	case ignoresContext:
		time.Sleep(3 * time.Minute)
	}
	return nil
}

// An attempt is what a subscriber knows of one of its scopes.
type attempt struct {
	scope     *lifecycle.Scope[int]
	run       int             // an index into keyModel.ends, once the run has been told to end
	startCtx  context.Context // nil once Start has returned
	crash     chan struct{}   // makes its goroutine fail
	up        bool            // Start has returned nil
	failed    bool            // Start or its goroutine has failed
	working   bool            // its goroutine has not returned
	cleanedUp bool            // its scripted cleanup needs no further try
}

// subscriber returns subscriber i. It behaves as the model's script says, and checks the guarantees at
// each call.
func (m *model) subscriber(i int) lifecycle.StartFunc[int] {
	return func(ctx context.Context, s *lifecycle.Scope[int]) (err error) {
		k := &m.keys[s.Key()]
		a := &attempt{scope: s, startCtx: ctx, crash: make(chan struct{}, 1), working: true}
		var scripted behaviour
		m.locked(func() {
			m.checkStart(s, i)
			a.run = len(k.ends)
			k.attempts[i] = a
			scripted = k.onStart[i]
		})
		// This cleanup runs last, and ends the attempt.
		s.Defer(func(context.Context) error {
			m.locked(func() {
				m.expect(a.cleanedUp, 6, "key %d subscriber %d: a failed cleanup was skipped", s.Key(), i)
				k.attempts[i] = nil
			})
			return nil
		})
		s.Defer(func(ctx context.Context) error { return m.cleanUp(ctx, a, i) })
		s.Go(func(ctx context.Context) error { return m.work(ctx, a, i) })

		// This error stands if perform panics.
		err = errors.New("panicked")
		defer m.locked(func() {
			a.startCtx = nil
			a.up = err == nil
			a.failed = a.failed || err != nil
		})
		return scripted.perform(ctx)
	}
}

// work is an attempt's goroutine. It runs until it is made to crash, or the scope stops.
func (m *model) work(ctx context.Context, a *attempt, i int) error {
	defer m.locked(func() { a.working = false })
	select {
	case <-a.crash:
		m.locked(func() { a.failed = true })
		return errors.New("crashed")
	case <-ctx.Done():
	}
	m.locked(func() { m.checkStop(ctx, a, i) })
	// A stop that does not wait for the goroutine would overtake it now.
	time.Sleep(time.Millisecond)
	return nil
}

// cleanUp is an attempt's scripted cleanup.
func (m *model) cleanUp(ctx context.Context, a *attempt, i int) (err error) {
	key := a.scope.Key()
	var scripted behaviour
	m.locked(func() {
		m.checkStop(ctx, a, i)
		m.expect(!a.working && a.startCtx == nil, 1, "key %d subscriber %d: cleaned up while it still ran", key, i)
		m.expect(ctx.Err() == nil, 7, "a cleanup's context is not fresh")
		scripted = m.keys[key].onCleanup[i]
	})
	// This error stands if perform panics.
	err = errors.New("panicked")
	defer m.locked(func() { a.cleanedUp = err == nil || lifecycle.IsPermanent(err) || m.shutDown })
	return scripted.perform(ctx)
}
