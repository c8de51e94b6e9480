package lifecycle_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
)

func TestAProblemThatIsReportedAgainIsNoEvent(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		s := r.oneScope()
		var texts []string
		r.Observe(func(e event) {
			if e.Subscriber != "" {
				texts = append(texts, fmt.Sprint(e.New.Err))
			}
		})
		for _, text := range []string{"down", "down", "slow", "slow"} {
			s.Report("server", errors.New(text))
		}
		synctest.Wait()
		assert.Equal(t, []string{"server: down", "server: slow"}, texts)
	})
}

func TestABlockedObserversBacklogIsCoalesced(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		scopes := r.scopes("s")
		r.run(nil)
		var events []event
		blocked := make(chan struct{})
		r.add("restarted")
		<-scopes
		r.add("flapping")
		flapping := <-scopes
		r.Observe(func(e event) {
			<-blocked
			events = append(events, e)
		})

		flapping.Report("", errBoom)
		r.remove("restarted")
		r.add("restarted")
		<-scopes
		r.add("brief")
		<-scopes
		r.remove("brief")
		for i := range 50_000 {
			flapping.Report("", numberedError(i))
		}
		close(blocked)
		synctest.Wait()

		if len(events) > 11_000 {
			t.Errorf("%d events were kept", len(events))
		}
		// Each event must go on from the last, or an observer's own state would be wrong.
		phases, last := map[string][]lifecycle.Phase{}, map[string]lifecycle.State{}
		for _, e := range events {
			if e.Subscriber == "" {
				known, found := last[e.Key]
				assert.Equal(t, true, !found || known.Phase == e.Old.Phase, e.Key)
				phases[e.Key] = append(phases[e.Key], e.New.Phase)
				last[e.Key] = e.New
			}
		}
		assert.Equal(t, []lifecycle.Phase{lifecycle.Stopped, lifecycle.Active}, phases["restarted"])
		assert.Equal(t, 0, len(phases["brief"]))
		assert.ErrorContains(t, last["flapping"].Err, "problem <49999>")
	})
}

func TestAnObserverGetsEveryChangeOfManyKeysThatStartAndStopTogether(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		const n = 5000
		r.journaled("s", nil)
		blocked, stops := make(chan struct{}), 0
		r.Observe(func(e event) {
			<-blocked
			if e.Subscriber == "" && e.New.Phase == lifecycle.Stopped && e.Old.Phase == lifecycle.Stopping {
				stops++
			}
		})
		addMany(r.runSourced(), n)
		synctest.Wait()
		r.cancel()
		synctest.Wait()
		close(blocked)
		assert.NoError(t, r.wait())
		assert.Equal(t, n, stops)
	})
}

func TestABlockedObserversBacklogIsBoundedInBytes(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		s := r.oneScope()
		blocked, bytes := make(chan struct{}), 0
		r.Observe(func(e event) {
			<-blocked
			bytes += len(fmt.Sprint(e.New.Err))
		})
		for i := range 4000 {
			s.Report("", fmt.Errorf("%7000d", i))
		}
		close(blocked)
		synctest.Wait()
		if bytes > 20<<20 {
			t.Errorf("%d bytes of errors were kept", bytes)
		}
	})
}

func TestBlockedObserverDelaysNoKeyAndReceivesAllInOrder(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		opened, open := r.gate()
		r.register("s", func(context.Context, *scope) error { time.Sleep(time.Second); return nil })
		r.Observe(func(e event) {
			<-opened
			if e.Subscriber == "" {
				r.note("%v to %v (%v)", e.Old.Phase, e.New.Phase, e.New.Cause)
			}
			if e.Old.Phase == lifecycle.Starting {
				assert.Equal(t, time.Second, e.New.Since.Sub(e.Old.Since))
			}
		})
		r.run(nil)
		r.add("a")
		r.remove("a")
		r.cancel()
		ran := async(r.wait)
		assertBlocked(t, ran)
		open()
		assert.NoError(t, <-ran)
		r.assertNoted("Stopped to Pending (none)", "Pending to Starting (none)", "Starting to Active (none)",
			"Active to Stopping (removed)", "Stopping to Stopped (removed)")
	})
}

func TestObserverMayCallTheLifecycleAndStopItself(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		var stop func()
		stop = r.Observe(func(e event) {
			r.note("%v", e.New.Phase)
			if e.New.Phase == lifecycle.Active {
				assert.Equal(t, nil, r.Remove(t.Context(), e.Key))
				stop()
			}
		})
		r.run(nil)
		r.add("a")
		r.assertPhase("a", lifecycle.Stopped)
		r.add("b")
		r.assertNoted("Pending", "Active")
	})
}

func TestPanickingObserverIsLoggedAndReceivesTheRest(t *testing.T) {
	var out bytes.Buffer
	withRig(t, lifecycle.Options{Logger: textLogger(&out)}, func(t *testing.T, r *rig) {
		r.Observe(func(e event) {
			r.note("%v", e.New.Phase)
			panic("oops")
		})
		r.run(nil)
		r.add("a")
		r.assertNoted("Pending", "Active")
		assert.Equal(t, 1, strings.Count(out.String(), `msg="observer failed" err="panic: oops`))
	})
}

func TestAProblemWhoseTextVariesIsOneEventButStatusIsCurrent(t *testing.T) {
	withRig(t, lifecycle.Options{}, func(t *testing.T, r *rig) {
		scopes := r.scopes("s")
		r.run(nil)
		r.add("a")
		s := <-scopes
		r.assertNoted("start s a")
		r.Observe(func(e event) { r.note("%s %v", e.Subscriber, e.New.Phase) })
		for attempt := range 100 {
			s.Report("pods", outage(attempt))
		}
		r.assertNoted("s Degraded", " Degraded")
		status, _ := r.Status("a")
		assert.ErrorContains(t, status.Err, "timeoutSeconds=399")
		assert.ErrorContains(t, status.Subscribers[0].Err, "timeoutSeconds=399")
		s.Report("pods", errors.New("forbidden"))
		r.assertNoted("s Degraded", " Degraded")
	})
}
