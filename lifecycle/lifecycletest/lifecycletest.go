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

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/stacks"
	"github.com/tenure/tenure/lifecycle"
)

const (
	patience = time.Minute
	// dwell lets the work that a start has set off get under way.
	dwell = 100 * time.Millisecond
	// client-go leaves a few goroutines unjoined for a moment.
	grace = 2 * time.Second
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
	ctx, cancel := context.WithCancel(pprof.WithLabels(context.Background(), pprof.Labels(labelCheck, c.id)))
	ran := make(chan error, 1)
	go func() { ran <- c.lifecycle.Run(ctx, nil) }()

	err := c.steps()
	cancel()
	if stopErr := <-ran; err == nil {
		err = named("shutdown", errors.Join(stopErr, c.survivors()))
	}
	if failure := c.failure.Load(); failure != nil {
		err = errors.Join(err, *failure)
	}
	if err != nil {
		t.Errorf("lifecycletest: %v", err)
	}
}

// A check is also the subscriber that stands in front of its subject.
type check[K comparable] struct {
	id          string
	key         K
	subject     lifecycle.Subscriber[K]
	lifecycle   *lifecycle.Lifecycle[K]
	cancelStart atomic.Bool
	failure     atomic.Pointer[error] // the first one; a retry hides it from the steps
}

func (c *check[K]) noteFailure(e lifecycle.Event[K]) {
	if e.Subscriber != "" && e.New.Failures > e.Old.Failures {
		err := fmt.Errorf("subscriber %q failed: %w", e.Subscriber, e.New.Err)
		c.failure.CompareAndSwap(nil, &err)
	}
}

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

func (c *check[K]) Start(ctx context.Context, s *lifecycle.Scope[K]) error {
	if !c.cancelStart.Load() {
		return c.subject.Start(ctx, s)
	}
	_ = c.lifecycle.Remove(ctx, c.key) // cancels ctx, and returns ErrSelfWait
	// The Lifecycle expects no more of a cancelled start than that it returns.
	if err := panics.Catch(func() error { return c.subject.Start(ctx, s) }); errors.Is(err, panics.Err) {
		err = named("cancelled start", err)
		c.failure.CompareAndSwap(nil, &err)
	}
	return nil
}

func (c *check[K]) steps() error {
	for _, step := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"add", c.add}, {"remove", c.remove}, {"re-add", c.add}, {"remove again", c.remove},
		{"cancelled start", c.addAndCancel}, {"add after a cancelled start", c.add},
	} {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		err := step.run(ctx)
		cancel()
		if err != nil {
			return named(step.name, err)
		}
	}
	return nil
}

func (c *check[K]) add(ctx context.Context) error {
	err := c.lifecycle.Add(ctx, c.key)
	if err == nil {
		time.Sleep(dwell)
	}
	return err
}

func (c *check[K]) remove(ctx context.Context) error {
	return errors.Join(c.lifecycle.Remove(ctx, c.key), c.survivors())
}

func (c *check[K]) addAndCancel(ctx context.Context) error {
	c.cancelStart.Store(true)
	defer c.cancelStart.Store(false)
	if err := c.add(ctx); !errors.Is(err, lifecycle.ErrRemoved) {
		return err
	}
	return c.remove(ctx)
}

func (c *check[K]) survivors() error {
	var left []stacks.Group
	if poll(grace, func() bool {
		left = slices.DeleteFunc(stacks.Labelled(), func(g stacks.Group) bool {
			id, _ := g.Label(labelCheck)
			return id != c.id || isPooledConnection(g.Frames)
		})
		return len(left) == 0
	}) {
		return nil
	}
	var report strings.Builder
	for _, g := range left {
		subscriber, _ := g.Label(lifecycle.ProfileLabelSubscriber)
		fmt.Fprintf(&report, "\n%d of subscriber %q:\n%s", g.Count, subscriber, g.Frames)
	}
	return fmt.Errorf("goroutines survived:%s", report.String())
}

func isPooledConnection(frames string) bool {
	return strings.Contains(frames, "net/http.(*persistConn).") || strings.Contains(frames, "ClientConn).readLoop")
}

func named(step string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", step, err)
	}
	return nil
}

// WaitForPhase blocks until key is in phase, and returns its status. Stopped means
// that l has forgotten key. After a minute it ends the test with the status as it
// is. It polls, and so may miss a phase that passes by itself; Lifecycle.Observe
// misses none.
func WaitForPhase[K comparable](t testing.TB, l *lifecycle.Lifecycle[K], key K, phase lifecycle.Phase) (status lifecycle.Status[K]) {
	t.Helper()
	if !poll(patience, func() bool {
		status, _ = l.Status(key)
		return status.Phase == phase
	}) {
		t.Fatalf("lifecycletest: key %v is %v, not %v, after %v; its error is %v", key, status.Phase, phase, patience, status.Err)
	}
	return status
}

func poll(limit time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	for pause := time.Millisecond; !done(); pause = min(2*pause, 25*time.Millisecond) {
		if !backoff.Sleep(ctx, pause) {
			return done()
		}
	}
	return true
}
