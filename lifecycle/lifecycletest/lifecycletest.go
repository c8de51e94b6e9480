// Package lifecycletest checks that a subscriber leaves nothing behind. It works
// inside and outside a testing/synctest bubble, and beside parallel tests.
package lifecycletest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime/pprof"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/stacks"
	"github.com/tenure/tenure/lifecycle"
)

const (
	// waitLimit is how long a start, a removal or WaitForPhase may take.
	waitLimit = time.Minute
	// runTime is how long a subscriber runs after each start, so that its work gets under way.
	runTime = 100 * time.Millisecond
	// exitGrace is how long a goroutine may outlive a stop. client-go leaves a few unjoined for a moment.
	exitGrace = 2 * time.Second
	// labelCheck tells one Check's goroutines from those of all other tests.
	labelCheck = "tenure_check"
)

// Check puts s through a start, a removal, a second start and removal, a start
// whose context is already cancelled, a last start and a shutdown, all for key.
// After each start that succeeds, s runs for 100 ms.
//
// Check fails t if a start, a goroutine or a cleanup fails, even if a retry heals
// it; the cancelled start may return any error. It also fails t if a start or a
// removal takes over a minute, or the shutdown over 25 seconds, and with the stack
// of any goroutine that survives a stop by two seconds.
//
// s starts after its dependencies, such as an informerset.Set, which start in
// order. All of them are registered on a Lifecycle of Check's, so make them for
// this call.
//
// Check sees each goroutine that descends from a callback, except those of pooled
// HTTP connections. It cannot see one that a timer, or a goroutine that was
// already running, has started. It works inside a testing/synctest bubble, and
// beside parallel tests.
func Check[K comparable](t testing.TB, key K, s lifecycle.Subscriber[K], dependencies ...lifecycle.Subscriber[K]) {
	t.Helper()
	c := &check[K]{id: rand.Text(), key: key, subject: s, lifecycle: lifecycle.New[K](lifecycle.Options{})}
	c.lifecycle.Observe(c.noteFailure)
	if err := c.register(dependencies); err != nil {
		t.Errorf("lifecycletest: %v", err)
		return
	}
	labelled := pprof.WithLabels(context.Background(), pprof.Labels(labelCheck, c.id))
	ctx, cancel := context.WithCancel(labelled)
	ran := make(chan error, 1)
	go func() { ran <- c.lifecycle.Run(ctx, nil) }()

	err := c.runSteps()
	cancel()
	runErr := <-ran
	if err == nil {
		err = inStep("shutdown", errors.Join(runErr, c.survivors()))
	}
	if failure := c.failure.Load(); failure != nil {
		err = errors.Join(err, *failure)
	}
	if err != nil {
		t.Errorf("lifecycletest: %v", err)
	}
}

// A check is the state of one call of Check. It is also the subscriber that is registered in place of
// the subject, so that it can cancel the subject's start.
type check[K comparable] struct {
	id          string // the value of labelCheck
	key         K
	subject     lifecycle.Subscriber[K]
	lifecycle   *lifecycle.Lifecycle[K]
	cancelStart atomic.Bool           // set during the step that cancels a start
	failure     atomic.Pointer[error] // the first one, which a retry may hide from the steps
}

// noteFailure is the observer that keeps the first failure of any subscriber.
func (c *check[K]) noteFailure(e lifecycle.Event[K]) {
	if e.Subscriber != "" && e.New.Failures > e.Old.Failures {
		err := fmt.Errorf("subscriber %q failed: %w", e.Subscriber, e.New.Err)
		c.failure.CompareAndSwap(nil, &err)
	}
}

// register registers the dependencies, each after the last, and then c.
func (c *check[K]) register(dependencies []lifecycle.Subscriber[K]) error {
	if c.subject == nil {
		return errors.New("the subscriber is nil")
	}
	var before []string
	for i, dependency := range dependencies {
		name := fmt.Sprint("dependency ", i+1)
		if err := c.lifecycle.Register(name, dependency, before...); err != nil {
			return err
		}
		before = []string{name}
	}
	if binder, ok := c.subject.(lifecycle.Binder[K]); ok {
		binder.Bind(c.lifecycle)
	}
	return c.lifecycle.Register("under test", c, before...)
}

// Start calls the subject's Start. In the step that cancels a start, it removes the key first.
func (c *check[K]) Start(ctx context.Context, s *lifecycle.Scope[K]) error {
	if !c.cancelStart.Load() {
		return c.subject.Start(ctx, s)
	}
	// From within Start, Remove cancels ctx and returns ErrSelfWait.
	_ = c.lifecycle.Remove(ctx, c.key)
	// The Lifecycle expects no more of a cancelled start than that it returns.
	err := panics.Catch(func() error { return c.subject.Start(ctx, s) })
	if errors.Is(err, panics.Err) {
		err = inStep("cancelled start", err)
		c.failure.CompareAndSwap(nil, &err)
	}
	return nil
}

// runSteps takes every step before the shutdown, and returns the error of the first that fails.
func (c *check[K]) runSteps() error {
	steps := []struct {
		name string
		run  func(context.Context) error
	}{
		{"add", c.add},
		{"remove", c.remove},
		{"re-add", c.add},
		{"remove again", c.remove},
		{"cancelled start", c.addAndCancel},
		{"add after a cancelled start", c.add},
	}
	for _, step := range steps {
		ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
		err := step.run(ctx)
		cancel()
		if err != nil {
			return inStep(step.name, err)
		}
	}
	return nil
}

func (c *check[K]) add(ctx context.Context) error {
	err := c.lifecycle.Add(ctx, c.key)
	if err == nil {
		time.Sleep(runTime)
	}
	return err
}

func (c *check[K]) remove(ctx context.Context) error {
	return errors.Join(c.lifecycle.Remove(ctx, c.key), c.survivors())
}

// addAndCancel adds the key, whose Start removes it again, and waits for the stop.
func (c *check[K]) addAndCancel(ctx context.Context) error {
	c.cancelStart.Store(true)
	defer c.cancelStart.Store(false)
	if err := c.add(ctx); !errors.Is(err, lifecycle.ErrRemoved) {
		return err
	}
	return c.remove(ctx)
}

// survivors waits for the goroutines of this check to end. If some outlast exitGrace, it returns an
// error with their stacks.
func (c *check[K]) survivors() error {
	var left []stacks.Group
	allEnded := poll(exitGrace, func() bool {
		left = slices.DeleteFunc(stacks.Labelled(), func(g stacks.Group) bool {
			id, _ := g.Label(labelCheck)
			return id != c.id || isPooledConnection(g.Frames)
		})
		return len(left) == 0
	})
	if allEnded {
		return nil
	}
	var report strings.Builder
	for _, g := range left {
		subscriber, _ := g.Label(lifecycle.ProfileLabelSubscriber)
		fmt.Fprintf(&report, "\n%d of subscriber %q:\n%s", g.Count, subscriber, g.Frames)
	}
	return fmt.Errorf("goroutines survived:%s", report.String())
}

// isPooledConnection reports whether a stack is that of an HTTP client's connection, which may outlive
// the subscriber that dialled it.
func isPooledConnection(frames string) bool {
	return strings.Contains(frames, "net/http.(*persistConn).") || strings.Contains(frames, "ClientConn).readLoop")
}

// inStep puts the name of a step before err, which may be nil.
func inStep(step string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", step, err)
	}
	return nil
}
