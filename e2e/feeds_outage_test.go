package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// pinned returns a namespace that the manual source desires. Unlike a labelled one, it can be removed
// during an outage.
func (f *feedFixture) pinned() string {
	f.Helper()
	namespace := f.bareNamespace()
	f.grant(f.rightsFor(namespace))
	must(f.T, f.manual.Add(namespace))
	return namespace
}

// removeInOutage checks that the key stops without the server's help. A factory's informer may sleep
// on, but its handlers and readers must be done with the key.
func (f *feedFixture) removeInOutage(namespace string) {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.Context(), 5*time.Second)
	defer cancel()
	f.manual.Remove(namespace)
	if f.kind != factoryFeed {
		must(f.T, f.lc.Remove(ctx, namespace))
	}
	must(f.T, testcluster.Eventually(ctx, func() error {
		return errors.Join(
			f.refuses(namespace, informerset.ErrNotWatched),
			f.recorded(namespace, f.eventsUntilLeaving(lifecycle.CauseRemoved)...),
		)
	}))
}

func TestEveryFeedOutlastsTwentySecondsWithoutTheAPIServer(t *testing.T) {
	t.Parallel()
	cluster := startCluster(t)
	type program struct {
		*feedFixture
		kept, removed, newcomer string
	}
	var programs []program
	for _, kind := range feedKinds() {
		f := &feedFixture{fixture: newFixture(t, cluster, lifecycle.Options{}), kind: kind}
		// The proxy would turn a refused connection into a 502.
		f.connect(f.account.Config)
		p := program{feedFixture: f, kept: f.served(), removed: f.pinned(), newcomer: f.bareNamespace()}
		f.grant(f.rightsFor(p.newcomer))
		f.start()
		f.awaitServing(p.kept, p.removed)
		programs = append(programs, p)
	}

	must(t, cluster.StopAPIServer())
	stoppedAt := time.Now()
	for time.Since(stoppedAt) < 20*time.Second {
		time.Sleep(100 * time.Millisecond)
		for _, p := range programs {
			err := errors.Join(p.holds(p.kept, "a"), p.recorded(p.kept, "Added a"), differ("live", true, p.live.Has(p.kept)))
			if err != nil {
				t.Fatalf("%s: %v", p.kind, err)
			}
		}
	}
	for _, p := range programs {
		status, _ := p.lc.Status(p.kept)
		// A factory's informer tells nobody of a refused connection.
		showsInKey := status.Phase == lifecycle.Degraded || p.kind == factoryFeed
		if !showsInKey || p.lc.Health().SourceErr == nil {
			t.Errorf("%s: the outage does not show in both %+v and %+v", p.kind, status, p.lc.Health())
		}
		p.removeInOutage(p.removed)
	}

	must(t, cluster.StartAPIServer())
	for _, p := range programs {
		p.put(p.kept, "b", nil)
		p.label(p.newcomer)
	}
	for _, p := range programs {
		patiently(t, func() error {
			status, _ := p.lc.Status(p.kept)
			_, stopping := p.lc.Status(p.removed)
			if err := errors.Join(p.recorded(p.kept, "Added a", "Added b"), p.lc.Health().SourceErr,
				differ("phase", lifecycle.Active, status.Phase), differ("still stopping", false, stopping)); err != nil {
				return fmt.Errorf("%s: %w", p.kind, err)
			}
			return nil
		})
		must(t, p.runs.recorded(p.kept, "start"))
		p.awaitServing(p.newcomer)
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
				must(t, errors.Join(f.recorded(kept, "Added a"),
					f.runs.recorded(kept, "start", "stop: shutdown"), f.runs.recorded(removed, "start", "stop: removed")))
				f.awaitWatches(f.rightsFor(kept), 0)
				f.awaitWatches(removed, 0)
			})
		})
	}
}

func TestOutageDegradesKeepsTheCacheAndHeals(t *testing.T) {
	t.Parallel()
	var subtests sync.WaitGroup
	defer subtests.Wait()
	for name, outage := range map[string]struct {
		mode    testcluster.Mode
		isCause func(error) bool
	}{
		"refused":   {testcluster.Refuse, func(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }},
		"throttled": {testcluster.Throttle, apierrors.IsTooManyRequests},
	} {
		for _, watchList := range []bool{false, true} {
			concurrently(t, &subtests, fmt.Sprintf("%s, watch-list %t", name, watchList), func(t *testing.T) {
				f := newFixture(t, shared, lifecycle.Options{})
				runs, view := f.recordRuns(), f.watchConfigMaps(configMapOptions{WatchList: watchList})
				ns := f.tenant("a")
				f.label(ns)
				f.run()
				f.await(ns, lifecycle.Active)
				eventually(t, func() error { return view.holds(ns, "a") })

				must(t, f.proxy.Set(outage.mode))
				f.put(ns, "b", nil)
				eventually(t, func() error {
					status, _ := f.lc.Status(ns)
					source := f.lc.Health().SourceErr
					if status.Phase != lifecycle.Degraded || !outage.isCause(status.Err) || !outage.isCause(source) {
						return fmt.Errorf("the key is %v with %w, and the source says %w", status.Phase, status.Err, source)
					}
					return nil
				})
				must(t, view.holds(ns, "a"))
				must(t, differ("snapshot", []string{ns}, f.live.Snapshot()))

				must(t, f.proxy.Set(testcluster.Pass))
				f.await(ns, lifecycle.Active)
				eventually(t, func() error {
					return errors.Join(view.recorded(ns, "Added a", "Added b"), f.lc.Health().SourceErr)
				})
				must(t, runs.recorded(ns, "start"))
			})
		}
	}
}

// A Reflector that sleeps through cancellation stops too, only later. So the
// stop comes as it begins its fourth backoff, of at least 3.2 s, and has less time.
func TestRemovalAndShutdownArePromptInAnOutage(t *testing.T) {
	t.Parallel()
	const allowed = 3 * time.Second
	var subtests sync.WaitGroup
	defer subtests.Wait()
	for name, outage := range map[string]struct {
		mode     testcluster.Mode
		attempts int64
	}{
		"refused":               {testcluster.Refuse, 4},
		"throttled":             {testcluster.Throttle, 4},
		"throttled with a wait": {testcluster.ThrottleRetryAfter, 1},
		"cut":                   {testcluster.Cut, 1},
		"stalled":               {testcluster.Stall, 1},
	} {
		for _, cause := range []lifecycle.Cause{lifecycle.CauseRemoved, lifecycle.CauseShutdown} {
			concurrently(t, &subtests, name+", "+cause.String(), func(t *testing.T) {
				f := newFixture(t, shared, lifecycle.Options{ShutdownTimeout: allowed})
				watches := f.forceWatchLists("configmaps")
				runs := f.recordRuns()
				f.watchConfigMaps(configMapOptions{WatchList: true})
				ns := f.tenant("a")
				// The key is added by hand, because a change of label would not arrive during the outage.
				must(t, f.manual.Add(ns))
				f.run()
				f.await(ns, lifecycle.Active)

				want := watches.Load() + outage.attempts
				must(t, f.proxy.Set(outage.mode))
				f.proxy.EndWatches()
				eventually(t, func() error { return differ("attempts to watch", want, min(want, watches.Load())) })

				if cause == lifecycle.CauseShutdown {
					must(t, f.shutDown())
				} else {
					ctx, cancel := context.WithTimeout(t.Context(), allowed)
					defer cancel()
					f.manual.Remove(ns)
					must(t, f.lc.Remove(ctx, ns))
				}
				must(t, runs.recorded(ns, "start", "stop: "+cause.String()))
				f.awaitWatches(ns, 0)
			})
		}
	}
}

// forceWatchLists lets no watch on resource resume, because only a watch-list
// sleeps through cancellation. It counts those in the client, since a refused
// one reaches no proxy.
func (f *fixture) forceWatchLists(resource string) (attempts *atomic.Int64) {
	attempts = &atomic.Int64{}
	intercept(f.config, func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if path.Base(req.URL.Path) == resource && req.URL.Query().Has("watch") {
			if !req.URL.Query().Has("sendInitialEvents") {
				// Any other error would only make the loop try to resume again.
				return &http.Response{StatusCode: http.StatusGone, Body: http.NoBody, Request: req}, nil
			}
			attempts.Add(1)
		}
		return next.RoundTrip(req)
	})
	f.connect(f.config)
	return attempts
}
