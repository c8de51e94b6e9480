package e2e

import (
	"errors"
	"net/http"
	"path"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func TestEveryFeedNamesAKeyForbiddenAtBootAndHealsIt(t *testing.T) {
	t.Parallel()
	onEveryFeed(t, func(t *testing.T, f *feedFixture) {
		var healthy []string
		// A cluster-wide feed has the rights for all keys or for none.
		if f.kind != clusterWideFeed {
			healthy = []string{f.served(), f.served()}
		}
		forbidden := f.bareNamespace()
		f.label(forbidden)
		f.start()
		f.awaitServing(healthy...)

		status := f.await(forbidden, lifecycle.Failed)
		err := status.Err
		var refusal *apierrors.StatusError
		if !apierrors.IsForbidden(err) || !errors.As(err, &refusal) {
			t.Fatalf("the status holds %v, want the 403", err)
		}
		// The server's own words name the resource too, and must not be what passes.
		ours := strings.ReplaceAll(err.Error(), refusal.Error(), "")
		if status.Key != forbidden || !strings.Contains(ours, "configmaps") {
			t.Errorf("the status is %+v, want it to name the key and the resource", status)
		}
		must(t, errors.Join(f.refuses(forbidden, informerset.ErrNotSynced), f.recorded(forbidden)))

		f.grant(f.rightsFor(forbidden))
		f.awaitServing(forbidden)
		for _, ns := range append(healthy, forbidden) {
			must(t, errors.Join(f.holds(ns, "a"), f.runs.recorded(ns, "start")))
		}
	})
}

func TestEveryFeedBacksOffWhileItsRightsAreGoneAndHeals(t *testing.T) {
	t.Parallel()
	onEveryFeed(t, func(t *testing.T, f *feedFixture) {
		ns := f.bareNamespace()
		revoke := f.grant(f.rightsFor(ns))
		f.label(ns)
		f.start()
		f.awaitServing(ns)
		// This write proves that the watch is open.
		f.put(ns, "b", nil)
		eventually(t, func() error { return f.holds(ns, "a", "b") })

		lists := make(chan time.Time, 3)
		f.divert(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if !req.URL.Query().Has("watch") && len(lists) < cap(lists) {
				lists <- time.Now()
			}
			return next.RoundTrip(req)
		})
		must(t, revoke(t.Context()))
		f.proxy.EndWatches()
		eventually(t, func() error { return differ("lists", cap(lists), len(lists)) })
		f.detour.Store(nil)
		// A lower bound, which a slow machine can only help to meet.
		first, _, third := <-lists, <-lists, <-lists
		if third.Sub(first) < time.Second {
			t.Errorf("three forbidden lists came within %v", third.Sub(first))
		}
		if err := f.await(ns, lifecycle.Degraded).Err; !apierrors.IsForbidden(err) {
			t.Errorf("the status holds %v, want the 403", err)
		}
		must(t, f.holds(ns, "a", "b"))

		f.delete(ns, "b")
		f.grant(f.rightsFor(ns))
		f.await(ns, lifecycle.Active)
		eventually(t, func() error { return f.recorded(ns, "Added a", "Added b", "Deleted b") })
		must(t, f.runs.recorded(ns, "start"))
	})
}

// The server's 404 is about the kind. A caller who took it to be about an
// object would conclude that the object was deleted.
func TestEveryFeedFailsAReadOfAKindThatTheServerLacksWithoutNotFound(t *testing.T) {
	t.Parallel()
	onEveryFeed(t, func(t *testing.T, f *feedFixture) {
		ns := f.served()
		f.allow("", "absentees")
		f.divert(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.URL.Path = path.Join(path.Dir(req.URL.Path), "absentees")
			return next.RoundTrip(req)
		})
		f.start()

		if err := f.await(ns, lifecycle.Failed).Err; !apierrors.IsNotFound(err) {
			t.Errorf("the status holds %v, want the 404", err)
		}
		if err := f.holds(ns); !errors.Is(err, informerset.ErrNotSynced) || apierrors.IsNotFound(err) {
			t.Errorf("a read returned %v, want ErrNotSynced and no NotFound", err)
		}
		f.detour.Store(nil)
		f.awaitServing(ns)
	})
}
