package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestASharedViewIsOptionalOnlyIfAllSaySo(t *testing.T) {
	withReflector(t, func(f *fixture) {
		f.configMaps.Fail(errForbidden)
		optional := f.watch(f.configMaps, feedOptions{Optional: true, LabelSelector: "a=1,b=2"})
		required := f.watch(f.configMaps, feedOptions{LabelSelector: "b=2, a=1"})
		assert.Equal(f, true, optional == required, "same View")
		f.run()
		assert.ErrorIs(f, f.lc.Add(f.Context(), "a"), errForbidden)
	})
}

func TestAKindWithoutAnAnswerIsNamedAndAwaited(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.configMaps.put("a/x", "1")
		release := f.configMaps.Hold("")
		rec := &recorder{}
		registration := f.watch(f.configMaps, feedOptions{Optional: true}).Handle(rec.handle)
		f.run()
		f.add("a")
		assert.ErrorContains(f, f.awaitPhase("a", lifecycle.Degraded), "configmaps")
		time.AfterFunc(time.Minute, release)
		// A kind that is slow has not failed, so Wait goes on waiting.
		assert.NoError(f, registration.Wait(f.Context()))
		f.expectEvents(rec, "Added a/x=1 initial")
		f.expectPhase("a", lifecycle.Active)
	})
}

func TestWaitDoesNotHangOnAKindThatFailedAndThenGotNoAnswer(t *testing.T) {
	withEachFeed(t, func(f *fixture) {
		f.configMaps.Fail(errForbidden)
		view := f.watch(f.configMaps, feedOptions{Optional: true})
		registration := view.Handle(func(context.Context, event) {})
		f.run()
		f.add("a")
		assert.ErrorIs(f, view.Wait(f.Context(), "a"), errForbidden)
		f.configMaps.Hold("")
		time.Sleep(time.Minute)
		for _, err := range []error{view.Wait(f.shortContext(), "a"), registration.Wait(f.shortContext())} {
			assert.ErrorIs(f, err, informerset.ErrNotSynced)
			assert.Equal(f, false, errors.Is(err, context.DeadlineExceeded), "Wait hung")
		}
	})
}

func TestATolerantKeyFaresTheSameWheneverItsKindsAreDeclared(t *testing.T) {
	for name, c := range map[string]struct {
		breakIt  func(*fixture)
		phase    lifecycle.Phase
		readable bool
	}{
		"one forbidden": {
			breakIt:  func(f *fixture) { f.secrets.Fail(errForbidden) },
			phase:    lifecycle.Degraded,
			readable: true,
		},
		"one hung": {
			breakIt:  func(f *fixture) { f.secrets.Hold("") },
			phase:    lifecycle.Degraded,
			readable: true,
		},
		"all forbidden": {
			breakIt: func(f *fixture) {
				f.secrets.Fail(errForbidden)
				f.configMaps.Fail(errForbidden)
			},
			phase: lifecycle.Failed,
		},
	} {
		for _, late := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", late=", late), func(t *testing.T) {
				withEachFeedThatHas(t, ownRequests, func(f *fixture) {
					f.useSet(setOptions{Tolerant: true})
					f.configMaps.put("a/x", "1")
					c.breakIt(f)
					source := f.runWithSource()
					if late {
						source.Add("a", "")
						f.expectPhase("a", lifecycle.Active)
					}
					configMaps := f.watch(f.configMaps, feedOptions{})
					secrets := f.watch(f.secrets, feedOptions{})
					source.Add("a", "")
					time.Sleep(10 * time.Second)
					f.expectPhase("a", c.phase)
					assert.ErrorContains(f, secrets.Wait(f.Context(), "a"), "not synced", "secrets")
					if c.readable {
						f.expectObjects(configMaps, "a", "a/x=1")
					} else {
						f.expectReadsFail(configMaps, "a", errForbidden)
					}
				})
			})
		}
	}
}
