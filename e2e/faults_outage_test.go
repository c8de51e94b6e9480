package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// pinned returns a namespace that can be removed while no label can be seen to go.
func (f *feedFixture) pinned() string {
	f.Helper()
	namespace := f.stranger()
	f.grant(f.rightsFor(namespace))
	must(f.T, f.manual.Add(namespace))
	return namespace
}

// removeInOutage demands that the key stops without the server's help. A factory
// may sleep on, but its handlers and readers must be done with the key.
func (f *feedFixture) removeInOutage(namespace string) {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Context(), 5*time.Second)
	defer cancel()
	f.manual.Remove(namespace)
	if f.kind != factoryFeed {
		must(f.T, f.lc.Remove(ctx, namespace))
	}
	must(f.T, testcluster.Eventually(ctx, func() error {
		return errors.Join(f.refuses(namespace, informerset.ErrNotWatched), f.heard(namespace, f.storyUntilLeaving(lifecycle.CauseRemoved)...))
	}))
}

func TestEveryFeedOutlastsTwentySecondsWithoutTheAPIServer(t *testing.T) {
	t.Parallel()
	cluster, err := testcluster.Start()
	must(t, err)
	t.Cleanup(func() { must(t, cluster.Stop()) })
	type program struct {
		*feedFixture
		kept, removed string
	}
	var programs []program
	for _, kind := range feedKinds() {
		f := &feedFixture{fixture: newFixture(t, cluster, lifecycle.Options{}), kind: kind}
		f.connect(f.account.Config) // the proxy would turn a refused connection into a 502
		p := program{f, f.served(), f.pinned()}
		f.start()
		f.awaitServing(p.kept, p.removed)
		programs = append(programs, p)
	}

	must(t, cluster.StopAPIServer())
	for gone := time.Now(); time.Since(gone) < 20*time.Second; time.Sleep(100 * time.Millisecond) {
		for _, p := range programs {
			if err := errors.Join(p.holds(p.kept, "a"), p.heard(p.kept, "Added a"), differ("live", true, p.live.Has(p.kept))); err != nil {
				t.Fatalf("%s: %v", p.kind, err)
			}
		}
	}
	for _, p := range programs {
		if status, _ := p.lc.Status(p.kept); p.kind != factoryFeed && status.Phase != lifecycle.Degraded || p.lc.Health().SourceErr == nil {
			t.Errorf("%s: the outage does not show in both %+v and %+v", p.kind, status, p.lc.Health())
		}
		p.removeInOutage(p.removed)
	}

	must(t, cluster.StartAPIServer())
	for _, p := range programs {
		p.put(p.kept, "b", nil)
	}
	for _, p := range programs {
		patiently(t, func() error {
			status, _ := p.lc.Status(p.kept)
			_, stopping := p.lc.Status(p.removed)
			if err := errors.Join(p.heard(p.kept, "Added a", "Added b"), p.lc.Health().SourceErr,
				differ("phase", lifecycle.Active, status.Phase), differ("still stopping", false, stopping)); err != nil {
				return fmt.Errorf("%s: %w", p.kind, err)
			}
			return nil
		})
		must(t, p.runs.heard(p.kept, "start"))
	}
}

func TestEveryFeedStopsWhileAnOutageLasts(t *testing.T) {
	t.Parallel()
	for name, mode := range map[string]testcluster.Mode{
		"refused":               testcluster.Refuse,
		"cut":                   testcluster.Cut,
		"stalled":               testcluster.Stall,
		"throttled":             testcluster.Throttle,
		"throttled with a wait": testcluster.ThrottleRetryAfter,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onEveryFeed(t, func(t *testing.T, f *feedFixture) {
				kept, removed := f.served(), f.pinned()
				f.start()
				f.awaitServing(kept, removed)

				var retried atomic.Bool
				must(t, f.proxy.Set(mode))
				f.divert(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
					retried.Store(true)
					return next.RoundTrip(req)
				})
				f.proxy.EndWatches()
				if f.kind == factoryFeed {
					eventually(t, func() error { return differ("retried", true, retried.Load()) })
				} else {
					f.await(kept, lifecycle.Degraded)
					f.await(removed, lifecycle.Degraded)
				}

				f.removeInOutage(removed)
				must(t, f.holds(kept, "a"))
				must(t, f.shutDown())
				must(t, errors.Join(f.heard(kept, "Added a"),
					f.runs.heard(kept, "start", "stop: shutdown"), f.runs.heard(removed, "start", "stop: removed")))
				f.awaitWatches(f.rightsFor(kept), 0)
				f.awaitWatches(removed, 0)
			})
		})
	}
}
