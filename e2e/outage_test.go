package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/lifecycle"
)

func TestOutageDegradesKeepsTheCacheAndHeals(t *testing.T) {
	t.Parallel()
	for name, outage := range map[string]struct {
		mode    testcluster.Mode
		isCause func(error) bool
	}{
		"refused":   {testcluster.Refuse, func(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }},
		"throttled": {testcluster.Throttle, apierrors.IsTooManyRequests},
	} {
		for _, watchList := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, watch-list %t", name, watchList), func(t *testing.T) {
				t.Parallel()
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
					if source := f.lc.Health().SourceErr; status.Phase != lifecycle.Degraded || !outage.isCause(status.Err) || !outage.isCause(source) {
						return fmt.Errorf("the key is %v with %w, and the source says %w", status.Phase, status.Err, source)
					}
					return nil
				})
				must(t, view.holds(ns, "a"))
				must(t, differ("snapshot", []string{ns}, f.live.Snapshot()))

				must(t, f.proxy.Set(testcluster.Pass))
				f.await(ns, lifecycle.Active)
				eventually(t, func() error { return errors.Join(view.heard(ns, "Added a", "Added b"), f.lc.Health().SourceErr) })
				must(t, runs.heard(ns, "start"))
			})
		}
	}
}

// A Reflector that sleeps through cancellation stops too, only later. So the
// stop comes as it begins its fourth backoff, of at least 3.2 s, and has less time.
func TestRemovalAndShutdownArePromptInAnOutage(t *testing.T) {
	t.Parallel()
	const allowed = 3 * time.Second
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
			t.Run(name+", "+cause.String(), func(t *testing.T) {
				t.Parallel()
				f := newFixture(t, shared, lifecycle.Options{ShutdownTimeout: allowed})
				watches := f.forceWatchLists("configmaps")
				runs := f.recordRuns()
				f.watchConfigMaps(configMapOptions{WatchList: true})
				ns := f.tenant("a")
				must(t, f.manual.Add(ns)) // no label could be seen to go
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
				must(t, runs.heard(ns, "start", "stop: "+cause.String()))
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
	f.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			if path.Base(req.URL.Path) == resource && req.URL.Query().Has("watch") {
				if !req.URL.Query().Has("sendInitialEvents") {
					// Any other error would only make the loop try to resume again.
					return &http.Response{StatusCode: http.StatusGone, Body: http.NoBody, Request: req}, nil
				}
				attempts.Add(1)
			}
			return next.RoundTrip(req)
		})
	})
	f.connect(f.config)
	return attempts
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (f *fixture) requestsIn(namespace string) (n int) {
	for _, r := range f.proxy.Requests() {
		if r.Namespace == namespace {
			n++
		}
	}
	return n
}

func TestRevokedRightsDegradeUntilTheyReturn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	view := f.watchConfigMaps(configMapOptions{WatchList: true})
	ns := shared.Name("tenant")
	f.createNamespace(ns, "a")
	revoke := f.grant(ns)
	f.label(ns)
	f.run()
	f.await(ns, lifecycle.Active)

	must(t, revoke(t.Context()))
	f.proxy.EndWatches()
	if err := f.await(ns, lifecycle.Degraded).Err; !apierrors.IsForbidden(err) {
		t.Errorf("the status holds %v, want the 403", err)
	}
	must(t, view.holds(ns, "a"))

	f.grant(ns)
	f.await(ns, lifecycle.Active)
	must(t, view.heard(ns, "Added a"))
}

func TestAPIServerRestartLosesNothing(t *testing.T) {
	t.Parallel()
	cluster, err := testcluster.Start()
	must(t, err)
	t.Cleanup(func() { must(t, cluster.Stop()) })
	f := newFixture(t, cluster, lifecycle.Options{})
	f.connect(f.account.Config) // the proxy would turn a refused connection into a 502
	runs, view := f.recordRuns(), f.watchConfigMaps(configMapOptions{WatchList: true})
	ns, newcomer := f.tenant("a"), f.tenant()
	f.label(ns)
	f.run()
	f.await(ns, lifecycle.Active)

	must(t, cluster.StopAPIServer())
	f.await(ns, lifecycle.Degraded)
	must(t, view.holds(ns, "a"))
	must(t, cluster.StartAPIServer())

	f.put(ns, "b", nil)
	f.label(newcomer)
	f.await(ns, lifecycle.Active)
	f.await(newcomer, lifecycle.Active)
	eventually(t, func() error { return view.heard(ns, "Added a", "Added b") })
	must(t, runs.heard(ns, "start"))
}
