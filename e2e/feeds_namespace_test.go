package e2e

import (
	"errors"
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func TestEveryFeedStartsAfreshInANamespaceRecreatedDuringAWatchGap(t *testing.T) {
	t.Parallel()
	onEveryFeed(t, func(t *testing.T, f *feedFixture) {
		// The neighbour keeps a shared watch running.
		ns, neighbour := f.served(), f.served()
		f.start()
		f.awaitServing(ns, neighbour)

		// The watch on namespaces recovers first, while "a" is still cached.
		recovered := make(chan struct{})
		f.divert(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			select {
			case <-recovered:
			case <-req.Context().Done():
			}
			return next.RoundTrip(req)
		})
		must(t, f.proxy.Set(testcluster.Stall))
		must(t, shared.DeleteNamespace(t.Context(), ns))
		uid := f.createNamespace(ns, "new")
		f.grant(f.rightsFor(ns))
		f.label(ns)
		// Refuse drops the events that Stall has held back.
		must(t, f.proxy.Set(testcluster.Refuse))
		must(t, f.proxy.Set(testcluster.Gone))
		eventually(t, func() error { return f.runs.recorded(ns, "start", "stop: restarted", "start") })
		must(t, f.refuses(ns, informerset.ErrNotSynced))
		must(t, f.proxy.Set(testcluster.Pass))
		close(recovered)

		must(t, differ("version", uid, f.await(ns, lifecycle.Active).Version))
		eventually(t, func() error {
			return f.recorded(ns, append(f.eventsUntilLeaving(lifecycle.CauseRestarted), "Added new")...)
		})
		f.awaitServing(neighbour)
		must(t, errors.Join(f.holds(ns, "new"), f.runs.recorded(neighbour, "start")))
	})
}

func TestEveryFeedServesATerminatingNamespaceUntilItsFinalizersAreCleared(t *testing.T) {
	t.Parallel()
	onEveryFeed(t, func(t *testing.T, f *feedFixture) {
		setFinalizers := func(ns, list string) {
			patch := []byte(`{"metadata": {"finalizers": ` + list + `}}`)
			_, err := shared.Client.CoreV1().ConfigMaps(ns).
				Patch(t.Context(), "a", types.MergePatchType, patch, metav1.PatchOptions{})
			must(t, err)
		}
		terminate := func(ns string) {
			must(t, shared.Client.CoreV1().Namespaces().Delete(t.Context(), ns, metav1.DeleteOptions{}))
		}
		beforeBoot, afterBoot := f.served(), f.served()
		terminate(beforeBoot)
		f.start()
		f.awaitServing(beforeBoot, afterBoot)
		terminate(afterBoot)
		// A new tenant comes on the same watch, so the deletion has arrived once it is served.
		f.awaitServing(f.served())

		for _, ns := range []string{beforeBoot, afterBoot} {
			setFinalizers(ns, `["example.com/cleanup"]`)
			f.delete(ns, "a")
			events := []string{"Added a", "Updated a", "Updated a"}
			eventually(t, func() error { return f.recorded(ns, events...) })
			must(t, errors.Join(f.holds(ns, "a"), f.runs.recorded(ns, "start"), differ("live", true, f.live.Has(ns))))

			setFinalizers(ns, "null")
			eventually(t, func() error { return f.recorded(ns, append(events, "Deleted a")...) })
			must(t, shared.DeleteNamespace(t.Context(), ns))
			f.await(ns, lifecycle.Stopped)
			must(t, f.runs.recorded(ns, "start", "stop: removed"))
		}
	})
}
