package resolver_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const selector = "team=blue"

var (
	blue       = map[string]string{"team": "blue"}
	errBoom    = errors.New("boom")
	strategies = map[string]lifecycle.RemovalStrategy{"DispatchRemove": lifecycle.DispatchRemove, "TrackOnly": lifecycle.TrackOnly}
)

// A rig runs a Resolver under a Lifecycle whose subscriber keeps a journal.
type rig struct {
	*resolver.Resolver[string]
	t        *testing.T
	lc       *lifecycle.Lifecycle[string]
	shutdown func() error

	mu      sync.Mutex
	journal []string
}

func run(t *testing.T, removal lifecycle.RemovalStrategy, sources ...lifecycle.Source[string]) *rig {
	t.Helper()
	r := &rig{Resolver: resolver.New(sources...), t: t, lc: lifecycle.New[string](lifecycle.Options{Removal: removal})}
	assert.NoError(t, r.lc.Register("s", lifecycle.StartFunc[string](func(_ context.Context, s *lifecycle.Scope[string]) error {
		r.note("start %s%s", s.Key(), s.Version())
		s.Defer(func(ctx context.Context) error {
			r.note("stop %s%s: %v", s.Key(), s.Version(), lifecycle.CauseOf(ctx))
			return nil
		})
		return nil
	})))

	ctx, cancel := context.WithCancel(t.Context())
	ran := make(chan error, 1)
	go func() { ran <- r.lc.Run(ctx, r.Resolver) }()
	r.shutdown = sync.OnceValue(func() error {
		cancel()
		return <-ran
	})
	t.Cleanup(func() { assert.NoError(t, r.shutdown()) })
	synctest.Wait()
	return r
}

func (r *rig) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.journal = append(r.journal, fmt.Sprintf(format, args...))
}

// noted checks what the journal has gained, in any order, once all is at rest.
func (r *rig) noted(want ...string) {
	r.t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	assert.SameItems(r.t, want, r.journal)
	r.journal = nil
}

func (r *rig) live(want ...string) {
	r.t.Helper()
	synctest.Wait()
	assert.SameItems(r.t, want, r.Snapshot())
	for _, key := range want {
		assert.Equal(r.t, true, r.Has(key))
	}
}

// A puppet is a source that the test plays, through its Sink.
type puppet struct{ lifecycle.Sink[string] }

func (p *puppet) Run(ctx context.Context, sink lifecycle.Sink[string]) error {
	p.Sink = sink
	<-ctx.Done()
	return ctx.Err()
}

// A script is a source that ignores its context and its Sink.
type script func() error

func (s script) Run(context.Context, lifecycle.Sink[string]) error { return s() }
