package events_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	eventsv1 "k8s.io/client-go/tools/events"

	"github.com/tenure/tenure/adapters/events"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// A slowRecorder is client-go's, with a client of the default rate: it writes five Events a second,
// and drops what 1,000 places cannot hold.
type slowRecorder struct {
	mu        sync.Mutex
	busyUntil time.Time
	written   []written
	dropped   int
}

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
	r.written = append(r.written, written{r.busyUntil, *object.(*corev1.ObjectReference), reason, message})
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

func serve[K comparable](t *testing.T, to events.Recorder, about func(K, string) *corev1.ObjectReference, start lifecycle.StartFunc[K], keys ...K) *lifecycle.Lifecycle[K] {
	lc := lifecycle.New[K](lifecycle.Options{})
	assert.NoError(t, lc.Register("app", start))
	events.Record(lc, to, about)
	ran := make(chan error)
	go func() { ran <- lc.Run(t.Context(), resolver.Static(keys...)) }()
	t.Cleanup(func() { assert.NoError(t, <-ran) })
	return lc
}

func tenants(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("tenant-", i))
	}
	return names
}

func forbidden[K comparable](context.Context, *lifecycle.Scope[K]) error {
	return lifecycle.Permanent(errors.New("100% forbidden"))
}

func TestEveryWarningOfALargeBootIsRecordedSoonAndLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := &slowRecorder{}
		serve(t, got, events.Namespace, func(ctx context.Context, s *lifecycle.Scope[string]) error {
			if strings.HasSuffix(s.Key(), "99") {
				return forbidden(ctx, s)
			}
			return nil
		}, tenants(3000)...)
		assert.Equal(t, 30, len(got.after(t, 30*time.Second)["Failed"]))
		assert.Equal(t, 0, len(got.after(t, 25*time.Minute)["Failed"]))
		for range 4 {
			later := got.after(t, 30*time.Minute)
			assert.Equal(t, []int{30, 1}, []int{len(later["Failed"]), len(later)})
		}
	})
}

func TestAnOutageOfAllTenantsLosesNoWarningAndHidesNoNewOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := &slowRecorder{}
		healthy := make(chan *lifecycle.Scope[string], 1)
		serve(t, got, events.Namespace, func(ctx context.Context, s *lifecycle.Scope[string]) error {
			if s.Key() == "healthy" {
				healthy <- s
				return nil
			}
			return forbidden(ctx, s)
		}, append(tenants(3000), "healthy")...)
		assert.Equal(t, 3000, len(got.after(t, 11*time.Minute)["Failed"]))

		got.after(t, 20*time.Minute) // the repeats have begun
		(<-healthy).Report("pods", errors.New("the watch broke"))
		assert.Equal(t, 1, len(got.after(t, 30*time.Second)["Degraded"]))
	})
}

func TestFlappingIsDampedAndTheLastWordIsTrue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := &slowRecorder{}
		scopes := make(chan *lifecycle.Scope[string], 1)
		serve(t, got, events.Namespace, func(_ context.Context, s *lifecycle.Scope[string]) error {
			scopes <- s
			return nil
		}, "blue")
		s := <-scopes
		broken := errors.New("the watch broke")
		for i := range 12_000 {
			s.Report("pods", []error{broken, nil}[i%2])
			time.Sleep(time.Second)
		}
		all := got.after(t, time.Minute)
		warnings := len(all["Degraded"])
		assert.Equal(t, true, warnings >= 10 && warnings <= 35, fmt.Sprint(warnings))
		assert.Equal(t, true, all["Served"][len(all["Served"])-1].at.After(all["Degraded"][warnings-1].at))

		s.Report("pods", broken)
		assert.Equal(t, 1, len(got.after(t, 31*time.Minute)["Degraded"]), "a problem that stays")
		s.Report("pods", errors.New("forbidden"))
		assert.Equal(t, 1, len(got.after(t, time.Second)["Degraded"]), "another problem")
	})
}

type nested = resolver.Nested[string, string]

func hubSecret(key nested, _ string) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Namespace: "hub", Name: key.Outer}
}

func TestAnEventOnASharedObjectSaysWhichTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := &slowRecorder{}
		serve(t, got, hubSecret, forbidden, nested{Outer: "east", Inner: "blue"})
		e := got.after(t, time.Second)["Failed"][0]
		assert.Equal(t, "The tenant east/blue is not served: subscriber app: 100% forbidden", e.message)
		assert.Equal(t, []string{"east", "east/blue"}, []string{e.about.Name, e.about.FieldPath})
	})
}

func TestARecorderOfTheNewerAPIGetsTheSameText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := eventsv1.NewFakeRecorder(1)
		serve(t, events.V1(got), events.Namespace, forbidden, "blue")
		assert.Equal(t, "Warning Failed The tenant blue is not served: subscriber app: 100% forbidden", <-got.Events)
	})
}

func TestAPanicWhileRecordingIsReportedAndEndsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lc := serve(t, &slowRecorder{}, func(string, string) *corev1.ObjectReference { panic("no object") }, forbidden, "blue")
		synctest.Wait()
		assert.ErrorContains(t, lc.Health().RootErr, "recording Events: panic: no object")
		assert.Equal(t, true, lc.Health().Running)
	})
}
