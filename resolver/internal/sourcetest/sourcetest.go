// Package sourcetest has what the tests of resolver and its subpackages share. It is for use in a
// testing/synctest bubble.
package sourcetest

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

// A Stub is a user's source that says nothing by itself. Once it runs, the test calls its Sink.
type Stub struct{ lifecycle.Sink[string] }

// Run implements lifecycle.Source. It blocks until ctx ends.
func (s *Stub) Run(ctx context.Context, sink lifecycle.Sink[string]) error {
	s.Sink = sink
	<-ctx.Done()
	return ctx.Err()
}

// Wrap returns a user's source that runs source. The Lifecycle cannot see what is within it.
func Wrap[K comparable](source lifecycle.Source[K]) lifecycle.Source[K] {
	return lifecycle.SourceFunc[K](source.Run)
}

// Run runs lc on source until the test ends or stop is called, and fails the test if that gives an
// error. It returns once every goroutine is blocked. stop blocks until lc has shut down.
func Run[K comparable](t *testing.T, lc *lifecycle.Lifecycle[K], source lifecycle.Source[K]) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	ran := make(chan error, 1)
	go func() { ran <- lc.Run(ctx, source) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-ran)
	})
	t.Cleanup(stop)
	synctest.Wait()
	return stop
}

// A Journal keeps lines in the order of their arrival. The zero value is ready to use, and is safe
// for concurrent use.
type Journal struct {
	mu    sync.Mutex
	lines []string
}

// Addf adds one line.
func (j *Journal) Addf(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, fmt.Sprintf(format, args...))
}

// Write adds p as one line, so that a slog.Handler can write to a Journal.
func (j *Journal) Write(p []byte) (int, error) {
	j.Addf("%s", strings.TrimSuffix(string(p), "\n"))
	return len(p), nil
}

// Take waits until every goroutine is blocked, and returns the lines added since its last call.
func (j *Journal) Take() []string {
	synctest.Wait()
	j.mu.Lock()
	defer j.mu.Unlock()
	lines := j.lines
	j.lines = nil
	return lines
}

// TakeText is Take, with the lines joined.
func (j *Journal) TakeText() string { return strings.Join(j.Take(), "\n") }
