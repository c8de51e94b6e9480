package lifecycle_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestEveryCancelledContextHasACauseThatIsCanceled(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		causes := make(chan error, 3)
		wait := func(ctx context.Context) error {
			<-ctx.Done()
			causes <- context.Cause(ctx)
			return nil
		}
		r.register("s", func(ctx context.Context, s *scope) error {
			s.Go(wait)
			go func() { _ = s.Do(t.Context(), wait) }()
			return wait(ctx)
		})
		sink := r.runSourced()
		sink.Add("a", "")
		synctest.Wait()
		<-sink.Remove("a", lifecycle.HandedOver)
		for range cap(causes) {
			cause := <-causes
			assertError(t, cause, context.Canceled)
			assertError(t, cause, lifecycle.CauseHandedOver)
			assert.Equal(t, false, errors.Is(cause, lifecycle.CauseRemoved) || errors.Is(cause, context.DeadlineExceeded))
		}
	})
}

// Not in a bubble, because it uses the loopback network.
func TestAStopCancelsAnHTTPCallWithCanceledAndTheCause(t *testing.T) {
	arrived, result := make(chan struct{}), make(chan error, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		close(arrived)
		<-req.Context().Done()
	}))
	defer server.Close()
	r := &rig{Lifecycle: lifecycle.New[string](lifecycle.Options{}), t: t}
	r.register("s", func(_ context.Context, s *scope) error {
		s.Go(func(ctx context.Context) error {
			req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
			if err == nil {
				_, err = server.Client().Do(req)
			}
			result <- err
			return nil
		})
		return nil
	})
	ctx, cancel := context.WithCancel(t.Context())
	ran := async(func() error { return r.Run(ctx, nil) })
	defer func() { cancel(); assert.NoError(t, <-ran) }()
	r.add("a")
	select {
	case <-arrived:
	case err := <-result:
		t.Fatalf("the call ended early, with %v", err)
	}
	r.remove("a")
	err := <-result
	assertError(t, err, lifecycle.CauseRemoved)
	assertError(t, err, context.Canceled)
}

func TestStartContextEndsWithTheCallAndAllCarryRunsValues(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		type valueKey struct{}
		contexts := make(chan context.Context, 3)
		r.register("s", func(ctx context.Context, s *scope) error {
			contexts <- ctx
			contexts <- s.Context()
			s.Defer(func(ctx context.Context) error {
				contexts <- ctx
				return nil
			})
			return nil
		})
		go func() { assert.Equal(t, nil, r.Run(context.WithValue(t.Context(), valueKey{}, "v"), nil)) }()
		r.add("a")
		start, own := <-contexts, <-contexts
		assert.Equal(t, context.Canceled, start.Err())
		assert.Equal(t, nil, own.Err())
		r.remove("a")
		for _, ctx := range []context.Context{start, own, <-contexts} {
			assert.Equal(t, "v", ctx.Value(valueKey{}))
		}
		assert.Equal(t, 0, lifecycle.CauseOf(t.Context()))
	})
}

func TestRemovingTheOuterKeyOfNestedDosDoesNotWaitOnItself(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		scopes := r.scopes("s")
		r.run(nil)
		r.add("a")
		r.add("b")
		a, b := <-scopes, <-scopes
		assertError(t, a.Do(t.Context(), func(ctx context.Context) error {
			return b.Do(ctx, func(ctx context.Context) error { return r.Remove(ctx, "a") })
		}), lifecycle.ErrSelfWait)
		r.assertPhase("a", lifecycle.Stopped)
	})
}

func TestALifecycleInsideAScopeOfAnotherKeepsTheirKeysApart(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, outer *rig) {
		outerScope := outer.oneScope()
		inner := &rig{Lifecycle: lifecycle.New[string](lifecycle.Options{}), t: t}
		scopes := inner.scopes("s")
		outerScope.Go(func(ctx context.Context) error { return inner.Run(ctx, nil) })

		// The outer scope's key is not the inner Lifecycle's own, although it has the same name.
		assert.NoError(t, inner.Add(outerScope.Context(), "a"))
		innerCtx := (<-scopes).Context()
		assertError(t, inner.Add(innerCtx, "a"), lifecycle.ErrSelfWait)

		// The outer scope is still found behind the inner one, but the inner one says why it stopped.
		assertError(t, outer.Remove(innerCtx, "a"), lifecycle.ErrSelfWait)
		outer.assertPhase("a", lifecycle.Stopped)
		assert.Equal(t, lifecycle.CauseRemoved, lifecycle.CauseOf(outerScope.Context()))
		assert.Equal(t, lifecycle.CauseShutdown, lifecycle.CauseOf(innerCtx))
	})
}
