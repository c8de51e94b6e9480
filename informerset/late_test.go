package informerset_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func TestAKindWithoutAnAnswerIsNamedAndAwaited(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.put("a/x", "1")
		release := w.maps.hold("")
		r := &recorder{}
		registration := w.watch(w.maps, feedOptions{Optional: true}).Handle(r.hear)
		w.run()
		w.add("a")
		w.says(w.reaches("a", lifecycle.Degraded), "configmaps")
		time.AfterFunc(time.Minute, release)
		w.ok(registration.Wait(w.Context())) // slow is not failed
		w.heard(r, "Added a/x=1 initial")
		w.isNow("a", lifecycle.Active)
	})
}

func TestWaitDoesNotHangOnAKindThatFailedAndThenGotNoAnswer(t *testing.T) {
	withEachFeed(t, 0, func(w *world) {
		w.maps.fail("", errForbidden)
		v := w.watch(w.maps, feedOptions{Optional: true})
		registration := v.Handle(func(context.Context, event) {})
		w.run()
		w.add("a")
		w.is(v.Wait(w.Context(), "a"), errForbidden)
		w.maps.hold("")
		time.Sleep(time.Minute)
		for _, err := range []error{v.Wait(w.briefly(), "a"), registration.Wait(w.briefly())} {
			w.is(err, informerset.ErrNotSynced)
			w.equal("Wait hung", errors.Is(err, context.DeadlineExceeded), false)
		}
	})
}

func TestALateKindWhoseErrorsGoElsewhereStillDegradesTheKey(t *testing.T) {
	inBubble(t, func(w *world) {
		factories := informerset.NewFactories(func(namespace string) (namespaceFactory, error) {
			f, _ := newNamespaceFactory(namespace)
			// The default handler compares the bubble's clock with the real one, and sleeps.
			return f, w.secrets.pick(f).SetWatchErrorHandler(func(*cache.Reflector, error) {})
		})
		w.feed = func(s *server, opts feedOptions) feed { return informerset.FromFactory(factories, s.pick, opts) }
		w.secrets.fail("", errForbidden)
		w.watch(w.maps, feedOptions{})
		w.run()
		w.add("a")
		late := w.watch(w.secrets, feedOptions{})
		w.says(w.reaches("a", lifecycle.Degraded), "secrets")
		err := late.Wait(w.briefly(), "a")
		w.is(err, informerset.ErrNotSynced)
		w.equal("Wait hung", errors.Is(err, context.DeadlineExceeded), false)
		w.secrets.heal()
		w.ok(w.reaches("a", lifecycle.Active))
	})
}
