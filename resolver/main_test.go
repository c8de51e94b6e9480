package resolver_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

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
	succeeds(t, r.lc.Register("s", lifecycle.StartFunc[string](func(_ context.Context, s *lifecycle.Scope[string]) error {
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
	t.Cleanup(func() { succeeds(t, r.shutdown()) })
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
	equal(r.t, want, r.journal)
	r.journal = nil
}

func (r *rig) live(want ...string) {
	r.t.Helper()
	synctest.Wait()
	equal(r.t, want, r.Snapshot())
	for _, key := range want {
		equal(r.t, true, r.Has(key))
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

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.SortSlices(strings.Compare)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func succeeds(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mentions(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got error %v, want one with %q", err, words)
	}
}
