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
			fails(t, cause, context.Canceled)
			fails(t, cause, lifecycle.CauseHandedOver)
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
	fails(t, err, lifecycle.CauseRemoved)
	fails(t, err, context.Canceled)
}
