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
	apieventsv1 "k8s.io/api/events/v1"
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
		s := runningScope(t, got)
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

type panickingRecorder struct{}

func (panickingRecorder) Event(runtime.Object, string, string, string) { panic("no client") }

func TestARecorderThatPanicsIsReportedAndEndsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lc := serve(t, panickingRecorder{}, events.Namespace, forbidden, "blue")
		synctest.Wait()
		assert.ErrorContains(t, lc.Health().RootErr, "recording Events: panic: no client")
		assert.Equal(t, true, lc.Health().Running)
	})
}

// A noteSink is the server behind a real recorder of the newer API. It has the note of each write.
type noteSink struct {
	eventsv1.EventSink
	notes chan string
}

func (s noteSink) Create(_ context.Context, e *apieventsv1.Event) (*apieventsv1.Event, error) {
	s.notes <- e.Note
	return e, nil
}

func (s noteSink) Patch(ctx context.Context, e *apieventsv1.Event, _ []byte) (*apieventsv1.Event, error) {
	return s.Create(ctx, e)
}

func runningScope(t *testing.T, to events.Recorder) *lifecycle.Scope[string] {
	scopes := make(chan *lifecycle.Scope[string], 1)
	serve(t, to, events.Namespace, func(_ context.Context, s *lifecycle.Scope[string]) error {
		scopes <- s
		return nil
	}, "blue")
	time.Sleep(time.Second)
	return <-scopes
}

func TestTheNewerRecorderDoesNotMergeANewProblemIntoTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := noteSink{notes: make(chan string, 1)}
		broadcaster := eventsv1.NewBroadcaster(sink)
		assert.NoError(t, broadcaster.StartRecordingToSinkWithContext(t.Context()))
		t.Cleanup(broadcaster.Shutdown)
		s := runningScope(t, events.V1(broadcaster.NewRecorder(runtime.NewScheme(), "test")))
		assert.Equal(t, "The tenant blue is served", <-sink.notes)
		for _, problem := range []string{"no answer", "forbidden"} {
			s.Report("pods", errors.New(problem))
			assert.Equal(t, "The tenant blue is served, with a problem: subscriber app: pods: "+problem, <-sink.notes)
		}
	})
}

func TestARepeatHasTheLatestText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := &slowRecorder{}
		s := runningScope(t, got)
		s.Report("", errors.New("90 objects are left"))
		assert.Equal(t, 1, len(got.after(t, time.Minute)["Degraded"]))
		s.Report("", errors.New("2 objects are left"))
		repeats := got.after(t, 30*time.Minute)["Degraded"]
		assert.Equal(t, []any{1, true}, []any{len(repeats), strings.HasSuffix(repeats[0].message, " 2 objects are left")})
	})
}

func TestAKeyThatKeepsCrashingIsServedOnlyOnceItLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := &slowRecorder{}
		mendedAt := time.Now().Add(50 * time.Minute)
		serve(t, got, events.Namespace, func(_ context.Context, s *lifecycle.Scope[string]) error {
			s.Go(func(context.Context) error {
				time.Sleep(time.Second)
				if time.Now().Before(mendedAt) {
					return errors.New("crashed")
				}
				return nil
			})
			return nil
		}, "blue")
		all := got.after(t, 50*time.Minute)
		assert.Equal(t, []int{1, 2}, []int{len(all["Served"]), len(all["Failed"])})
		all = got.after(t, time.Hour)
		assert.Equal(t, []int{1, 0}, []int{len(all["Served"]), len(all["Failed"])})
	})
}

func TestKeysThatComeAndGoAreDamped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := &slowRecorder{}
		lc := lifecycle.New[string](lifecycle.Options{})
		assert.NoError(t, lc.Register("app", lifecycle.StartFunc[string](func(ctx context.Context, s *lifecycle.Scope[string]) error {
			if s.Key() == "failing" {
				return forbidden(ctx, s)
			}
			return nil
		})))
		events.Record(lc, got, events.Namespace)
		ran := make(chan error)
		go func() { ran <- lc.Run(t.Context(), nil) }()
		t.Cleanup(func() { assert.NoError(t, <-ran) })
		for range 600 {
			for _, key := range []string{"failing", "healthy"} {
				_ = lc.Add(t.Context(), key) // one of them fails
				time.Sleep(time.Second)
				assert.NoError(t, lc.Remove(t.Context(), key))
			}
		}
		all := got.after(t, time.Hour)
		for _, reason := range []string{"Served", "Failed"} {
			count := len(all[reason])
			assert.Equal(t, true, count >= 10 && count <= 25, fmt.Sprint(count, " ", reason))
		}
	})
}

func TestAStandbyRecordsNothingUntilItLeads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := &slowRecorder{}
		lc := lifecycle.New[string](lifecycle.Options{Standby: true})
		assert.NoError(t, lc.Register("app", lifecycle.StartFunc[string](func(ctx context.Context, s *lifecycle.Scope[string]) error {
			if s.Key() == "failing" {
				return forbidden(ctx, s)
			}
			return nil
		})))
		events.Record(lc, got, events.Namespace)
		var running sync.WaitGroup
		t.Cleanup(running.Wait)
		running.Go(func() { assert.NoError(t, lc.Run(t.Context(), resolver.Static("failing", "healthy"))) })
		assert.Equal(t, 0, len(got.after(t, 10*time.Minute)))

		running.Go(func() { lc.Lead(t.Context()) })
		all := got.after(t, 5*time.Second)
		assert.Equal(t, []int{1, 1}, []int{len(all), len(all["Failed"])})
	})
}
