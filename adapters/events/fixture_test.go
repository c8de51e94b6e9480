package events_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/adapters/events"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A slowRecorder acts as client-go's recorder does with a client of the default rate: it writes
// five Events a second, and drops what 1,000 places cannot hold.
type slowRecorder struct {
	mu        sync.Mutex
	busyUntil time.Time
	written   []written
	dropped   int
}

// written is an Event that a slowRecorder has accepted.
type written struct {
	at              time.Time
	about           corev1.ObjectReference
	reason, message string
}

func (r *slowRecorder) Event(object runtime.Object, _, reason, message string) {
	const each = time.Second / 5
	r.mu.Lock()
	defer r.mu.Unlock()
	wait := max(time.Until(r.busyUntil), 0)
	if wait > 1000*each {
		r.dropped++
		return
	}
	r.busyUntil = time.Now().Add(wait + each)
	about := object.(*corev1.ObjectReference)
	r.written = append(r.written, written{at: r.busyUntil, about: *about, reason: reason, message: message})
}

// after lets time pass, and returns the Events of that time by reason.
func (r *slowRecorder) after(t *testing.T, d time.Duration) map[string][]written {
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	assert.Equal(t, 0, r.dropped)
	byReason := map[string][]written{}
	for len(r.written) > 0 && !r.written[0].at.After(time.Now()) {
		e := r.written[0]
		r.written = r.written[1:]
		byReason[e.reason] = append(byReason[e.reason], e)
	}
	return byReason
}

// run runs lc until the test ends.
func run[K comparable](t *testing.T, lc *lifecycle.Lifecycle[K], source lifecycle.Source[K]) {
	ran := make(chan error)
	go func() { ran <- lc.Run(t.Context(), source) }()
	t.Cleanup(func() { assert.NoError(t, <-ran) })
}

// serve runs one subscriber for keys until the test ends, and records their Events.
func serve[K comparable](
	t *testing.T, to events.Recorder, about func(K, string) *corev1.ObjectReference,
	start lifecycle.StartFunc[K], keys ...K,
) *lifecycle.Lifecycle[K] {
	lc := lifecycle.New[K](lifecycle.Options{})
	assert.NoError(t, lc.Register("app", start))
	events.Record(lc, to, about)
	run(t, lc, resolver.Static(keys...))
	return lc
}

// runningScope serves the key "blue", and returns its scope.
func runningScope(t *testing.T, to events.Recorder) *lifecycle.Scope[string] {
	scopes := make(chan *lifecycle.Scope[string], 1)
	serve(t, to, events.Namespace, func(_ context.Context, s *lifecycle.Scope[string]) error {
		scopes <- s
		return nil
	}, "blue")
	time.Sleep(time.Second)
	return <-scopes
}

// forbidden is a start that fails for good. Its text has a % in it, which a recorder must not interpret.
func forbidden[K comparable](context.Context, *lifecycle.Scope[K]) error {
	return lifecycle.Permanent(errors.New("100% forbidden"))
}

// failsIfNamedSo is a start that fails only for the key "failing".
func failsIfNamedSo(ctx context.Context, s *lifecycle.Scope[string]) error {
	if s.Key() == "failing" {
		return forbidden(ctx, s)
	}
	return nil
}
