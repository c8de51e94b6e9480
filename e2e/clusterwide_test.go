package e2e

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func TestClusterWideFeedServesANewKeyWithoutARequest(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	view := watch(f, informerset.ClusterWide(f.client.CoreV1().ConfigMaps, informerset.FeedOptions[*corev1.ConfigMap]{}))
	f.grant("")
	first, second := f.tenant("a"), f.tenant("b")
	f.run()
	f.label(first)
	f.await(first, lifecycle.Active)
	f.awaitWatches("", 2) // namespaces and ConfigMaps
	if err := view.holds(second); !errors.Is(err, informerset.ErrNotWatched) {
		t.Errorf("a read of an unlabelled namespace returned %v", err)
	}

	requests := len(f.proxy.Requests())
	f.label(second)
	f.put(second, "c", nil)
	eventually(t, func() error { return view.holds(second, "b", "c") })
	must(t, differ("requests", requests, len(f.proxy.Requests())))

	f.unlabel(first)
	f.unlabel(second)
	f.await(first, lifecycle.Stopped)
	must(t, view.heard(first, "Added a", fmt.Sprint("LeftScope a: ", lifecycle.CauseRemoved)))
	f.awaitWatches("", 1)
}
