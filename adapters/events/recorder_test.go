package events_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apieventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/runtime"
	eventsv1 "k8s.io/client-go/tools/events"

	"github.com/tenure/tenure/adapters/events"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/resolver"
)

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

// A noteSink is the server behind a real recorder of the newer API. It sends on the note of each write.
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
