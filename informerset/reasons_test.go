package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apiruntime "k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// withReaders runs a Set that gets a 403, beside two subscribers that do not wait
// for it, and fail with the error of their read.
func withReaders(w *world, others ...lifecycle.StartFunc[string]) *view {
	w.maps.put("a/x", "1")
	w.maps.fail("a", errForbidden)
	v := w.watch(w.maps, feedOptions{})
	read := func(_ context.Context, s *scope) error {
		_, err := v.List(s.Key())
		return err
	}
	w.ok(w.lc.Register("informers", w.set))
	for i, start := range append([]lifecycle.StartFunc[string]{read, read}, others...) {
		w.ok(w.lc.Register(fmt.Sprint("bystander", i), start))
	}
	source := &manualSource{}
	w.runWith(source)
	source.Add("a", "")
	source.Synced()
	return v
}

func TestAReadHoldsOnlyTheSetsOwnReason(t *testing.T) {
	inBubble(t, func(w *world) {
		v := withReaders(w)
		for range 150 {
			time.Sleep(time.Second)
			synctest.Wait()
			_, err := v.List("a")
			w.is(err, informerset.ErrNotSynced)
			w.is(err, errForbidden)
			if text := err.Error(); strings.Contains(text, "bystander") || strings.Count(text, "no rights") != 1 {
				w.Fatalf("the read's error has %d bytes: %.300s", len(text), text)
			}
		}
	})
}

func TestReadersHealBesideAPermanentFailure(t *testing.T) {
	inBubble(t, func(w *world) {
		v := withReaders(w, func(context.Context, *scope) error { return lifecycle.Permanent(errors.New("hopeless")) })
		time.Sleep(10 * time.Second)
		if _, err := v.List("a"); lifecycle.IsPermanent(err) {
			w.Error("the read's error is permanent")
		}
		w.maps.heal()
		w.eventually("the readers are Active", func() bool {
			status, _ := w.lc.Status("a")
			return status.Subscribers[1].Phase == lifecycle.Active && status.Subscribers[2].Phase == lifecycle.Active
		})
	})
}

func TestManyRefusedObjectsMakeAShortError(t *testing.T) {
	inBubble(t, func(w *world) {
		const n = 2000
		refusals := map[string]error{}
		for i := range n {
			name := fmt.Sprint("x", i)
			w.maps.put("a/"+name, "1")
			refusals[name] = errors.New("refused " + name)
		}
		w.watch(w.maps, feedOptions{Transform: func(raw apiruntime.Object) (*object, error) { return nil, refusals[raw.(*object).Name] }})
		w.run()
		w.add("a")
		err := w.reaches("a", lifecycle.Degraded)
		if size := len(err.Error()); size >= 9<<10 {
			w.Fatalf("the error has %d bytes", size)
		}
		w.says(err, "2000 problems, such as:")
		for i := 0; i < n; i += 100 {
			w.is(err, refusals[fmt.Sprint("x", i)])
		}
	})
}
