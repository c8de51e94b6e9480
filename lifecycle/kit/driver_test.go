package kit_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// component records its starts and stops.
type component struct {
	*kit.Driver[string]
	calls   []string
	stopErr error
}

func newComponent(opts lifecycle.Options) *component {
	c := &component{}
	c.Driver = kit.NewDriver("component", c, opts)
	return c
}

func (c *component) Start(_ context.Context, s *lifecycle.Scope[string]) error {
	c.calls = append(c.calls, "start "+s.Key())
	s.Defer(func(ctx context.Context) error {
		c.calls = append(c.calls, lifecycle.CauseOf(ctx).String()+" "+s.Key())
		return c.stopErr
	})
	return nil
}

func TestAddRemoveAndCloseAreIdempotent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newComponent(lifecycle.Options{})
		ctx := t.Context()
		err := errors.Join(
			c.Remove(ctx, "a"),
			c.Add(ctx, "a"), c.Add(ctx, "a"),
			c.Remove(ctx, "a"), c.Remove(ctx, "a"),
			c.Add(ctx, "b"),
		)
		if status, _ := c.Status("b"); status.Phase != lifecycle.Active {
			t.Errorf("b is %v", status.Phase)
		}
		if _, ok := c.Status("a"); ok {
			t.Error("a still has a status")
		}
		assert.NoError(t, errors.Join(err, c.Close(), c.Close()))
		assert.Equal(t, []string{"start a", "removed a", "start b", "shutdown b"}, c.calls)
	})
}

func TestNothingStartsAfterClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newComponent(lifecycle.Options{})
		assert.NoError(t, c.Close())
		if err := c.Add(t.Context(), "a"); !errors.Is(err, lifecycle.ErrShutdown) || len(c.calls) > 0 {
			t.Errorf("got error %v and calls %v", err, c.calls)
		}
	})
}

func TestCloseReturnsAFailedCleanup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newComponent(lifecycle.Options{})
		c.stopErr = errors.New("disk full")
		assert.NoError(t, c.Add(t.Context(), "a"))
		assert.ErrorContains(t, c.Close(), "disk full")
	})
}

// The bubble fails if these leave a goroutine, and none of them calls Close.
func TestBadInputIsNamedAndLeavesNothingRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newComponent(lifecycle.Options{})
		assert.ErrorContains(t, c.Add(t.Context(), ""), "all namespaces")
		assert.ErrorContains(t, c.Remove(t.Context(), ""), "all namespaces")
		assert.ErrorContains(t, kit.NewDriver[string]("", c, lifecycle.Options{}).Add(t.Context(), "a"), "name is empty")
		assert.ErrorContains(t, newComponent(lifecycle.Options{StopTimeout: -1}).Add(t.Context(), "a"), "StopTimeout")
	})
}

func TestARegisteredSubscriberBelongsToItsLifecycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newComponent(lifecycle.Options{})
		l := lifecycle.New[string](lifecycle.Options{})
		assert.NoError(t, l.Register("component", c))
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- l.Run(ctx, nil) }()
		err := errors.Join(l.Add(ctx, "a"), c.Close())
		assert.ErrorContains(t, c.Add(ctx, "b"), "registered on a Lifecycle")
		assert.ErrorContains(t, c.Remove(ctx, "a"), "registered on a Lifecycle")
		if status, _ := c.Status("a"); status.Phase != lifecycle.Active {
			t.Errorf("a is %v", status.Phase)
		}
		cancel()
		assert.NoError(t, errors.Join(err, <-done))
	})
}
