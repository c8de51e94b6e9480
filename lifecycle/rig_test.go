package lifecycle_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

var errBoom = errors.New("boom")

type (
	scope      = lifecycle.Scope[string]
	event      = lifecycle.Event[string]
	sourceFunc = lifecycle.SourceFunc[string]
)

// A rig is a Lifecycle in a synctest bubble. Its callbacks write to a journal with note, and the test
// checks that with assertNoted.
type rig struct {
	*lifecycle.Lifecycle[string]
	t      *testing.T
	cancel context.CancelFunc
	wait   func() error // for Run's result

	mu      sync.Mutex
	journal []string
}

// withRig runs test in a bubble, with a Lifecycle that is not running yet.
func withRig(t *testing.T, opts lifecycle.Options, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, &rig{Lifecycle: lifecycle.New[string](opts), t: t}) })
}

func (r *rig) register(name string, start lifecycle.StartFunc[string], after ...string) {
	r.t.Helper()
	assert.NoError(r.t, r.Register(name, start, after...))
}

// journaled registers a subscriber that notes each of its starts and stops. start may be nil.
func (r *rig) journaled(name string, start lifecycle.StartFunc[string], after ...string) {
	r.t.Helper()
	r.register(name, func(ctx context.Context, s *scope) error {
		r.note("start %s %s%s", name, s.Key(), s.Version())
		s.Defer(func(ctx context.Context) error {
			r.note("stop %s %s%s: %v", name, s.Key(), s.Version(), lifecycle.CauseOf(ctx))
			return nil
		})
		if start == nil {
			return nil
		}
		return start(ctx, s)
	}, after...)
}

// scopes registers a subscriber that hands its scopes to the test.
func (r *rig) scopes(name string, after ...string) <-chan *scope {
	started := make(chan *scope, 100)
	r.journaled(name, func(_ context.Context, s *scope) error {
		started <- s
		return nil
	}, after...)
	return started
}

// oneScope runs the key a with one subscriber, s, and returns its scope.
func (r *rig) oneScope() *scope {
	scopes := r.scopes("s")
	r.run(nil)
	r.add("a")
	return <-scopes
}

// run calls Run on another goroutine, and shuts down when the test ends. src may be nil.
func (r *rig) run(src lifecycle.Source[string]) {
	ctx, cancel := context.WithCancel(context.Background())
	result := async(func() error { return r.Run(ctx, src) })
	r.cancel = cancel
	r.wait = sync.OnceValue(func() error { return <-result })
	r.t.Cleanup(func() { _ = r.shutdown() })
	synctest.Wait()
}

// runSourced runs with a source that has not synced, and returns its sink for the test to use.
func (r *rig) runSourced() lifecycle.Sink[string] {
	sinks := make(chan lifecycle.Sink[string], 1)
	r.run(sourceFunc(func(ctx context.Context, sink lifecycle.Sink[string]) error {
		sinks <- sink
		<-ctx.Done()
		return ctx.Err()
	}))
	return <-sinks
}

// runSynced is runSourced for a source that had no key at the outset.
func (r *rig) runSynced() lifecycle.Sink[string] {
	sink := r.runSourced()
	sink.Synced()
	return sink
}

func (r *rig) shutdown() error {
	r.cancel()
	return r.wait()
}

func (r *rig) add(key string) {
	r.t.Helper()
	assert.NoError(r.t, r.Add(r.t.Context(), key))
}

func (r *rig) remove(key string) {
	r.t.Helper()
	assert.NoError(r.t, r.Remove(r.t.Context(), key))
}

func (r *rig) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.journal = append(r.journal, fmt.Sprintf(format, args...))
}

// assertNoted checks what the journal has gained, once all goroutines are at rest.
func (r *rig) assertNoted(want ...string) {
	r.t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	assert.Equal(r.t, want, r.journal)
	r.journal = nil
}

// assertPhase checks key's phase once all goroutines are at rest, and returns its status.
func (r *rig) assertPhase(key string, phase lifecycle.Phase) lifecycle.Status[string] {
	r.t.Helper()
	synctest.Wait()
	status, known := r.Status(key)
	wantKnown := phase != lifecycle.Stopped
	if status.Phase != phase || known != wantKnown {
		r.t.Fatalf("%s is %v (known: %t, error: %v), want %v", key, status.Phase, known, status.Err, phase)
	}
	return status
}

// gate returns a channel that closes on open, or when the test ends.
func (r *rig) gate() (opened <-chan struct{}, open func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	return ctx.Done(), cancel
}

// untilDone blocks until ctx ends.
func untilDone(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// async calls f on another goroutine, and returns a channel for its result.
func async(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

// assertBlocked fails the test if c is ready once all goroutines are at rest.
func assertBlocked[T any](t *testing.T, c <-chan T) {
	t.Helper()
	synctest.Wait()
	select {
	case got := <-c:
		t.Fatalf("the wait ended early, with %v", got)
	default:
	}
}

// within returns a context that ends after d.
func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// goroutinesOf counts the distinct stacks that carry key's pprof label.
func goroutinesOf(t *testing.T, key string) int {
	t.Helper()
	var profile strings.Builder
	assert.NoError(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
	return strings.Count(profile.String(), fmt.Sprintf("%q:%q", lifecycle.ProfileLabelKey, key))
}

// assertError checks that err wraps target, unless that is nil, and holds the words.
func assertError(t *testing.T, err, target error, words ...string) {
	t.Helper()
	wrapsTarget := target == nil || errors.Is(err, target)
	if err == nil || !wrapsTarget {
		t.Fatalf("got error %v, want %v %q", err, target, words)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("error %q lacks %q", err, word)
		}
	}
}

// addMany adds n keys, and returns once all goroutines are at rest.
func addMany(sink lifecycle.Sink[string], n int) {
	for i := range n {
		sink.Add(fmt.Sprint("tenant-", i), "")
	}
	synctest.Wait()
}

// liveMemory returns the bytes of heap and stacks that are in use after a collection.
func liveMemory() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}
