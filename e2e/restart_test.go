package e2e

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// A restartFunc blocks until every subtest has called it or ended, and the server has been stopped and is
// back. It returns how long the server took to start.
type restartFunc func() (startTime time.Duration)

// The subtests share a server and its restart, which take most of their time.
func TestAcrossARestart(t *testing.T) {
	t.Parallel()
	cluster := startCluster(t)
	tests := map[string]func(*testing.T, *testcluster.Cluster, restartFunc){
		"feeds agree with a stock informer": testFeedsAgreeWithAStockInformer,
		"reconnects are paced":              testReconnectsArePaced,
		"paged relist is current":           testPagedRelistIsCurrent,
	}
	var arrived, subtests sync.WaitGroup
	defer subtests.Wait()
	arrived.Add(len(tests))
	restart := sync.OnceValues(func() (time.Duration, error) {
		arrived.Wait()
		stopErr := cluster.StopAPIServer()
		began := time.Now()
		startErr := cluster.StartAPIServer()
		return time.Since(began), errors.Join(stopErr, startErr)
	})
	for name, test := range tests {
		arrive := sync.OnceFunc(arrived.Done)
		subtests.Go(func() {
			// This is outside t.Run, which does not call a subtest that -run leaves out.
			defer arrive()
			t.Run(name, func(t *testing.T) {
				test(t, cluster, func() time.Duration {
					arrive()
					startTime, err := restart()
					must(t, err)
					return startTime
				})
			})
		})
	}
}

// Each request that finds no connection with a free stream dials a new one, so
// watches that reconnect together cost a TLS handshake each.
func testReconnectsArePaced(t *testing.T, cluster *testcluster.Cluster, restart restartFunc) {
	const tenants, watchesEach, slack = 100, 4, 16
	f := newFixture(t, cluster, lifecycle.Options{})
	f.grant("")
	var sockets socketCounter
	f.account.Config.Dial = sockets.dial
	f.connect(f.account.Config)

	// All Views hold ConfigMaps, so that one write shows whether each is current.
	set := informerset.New(informerset.Options[string]{})
	must(t, f.lc.Register("informers", set))
	var views []*informerset.View[string, *corev1.ConfigMap]
	for i := range watchesEach {
		view, err := informerset.Watch(set, fmt.Sprint("configmaps-", i),
			informerset.Reflector(f.client.CoreV1().ConfigMaps, configMapOptions{}))
		must(t, err)
		views = append(views, view)
	}
	namespaces := f.labelledNamespaces(tenants)
	awaitCurrent := func(marker string) {
		for _, namespace := range namespaces {
			f.put(namespace, marker, nil)
		}
		for _, namespace := range namespaces {
			for _, view := range views {
				eventually(t, func() error {
					_, err := view.Get(namespace, marker)
					return err
				})
			}
			f.await(namespace, lifecycle.Active)
		}
	}
	f.run()
	awaitCurrent("booted")
	atBoot := sockets.dialled.Swap(0)

	startTime := restart()
	awaitCurrent("restarted")
	// A list may have brought the first marker, so only a second one proves the watches.
	awaitCurrent("watching")
	after := sockets.dialled.Load()
	t.Logf("%d watches dialled %d times at boot, and %d times after a restart in which the server took %v to start",
		tenants*watchesEach, atBoot, after, startTime)
	// A server that is starting accepts connections before it answers a handshake. Meanwhile the gate admits
	// one more dial every 250 ms, so a busy machine has more of them.
	whileStarting := int64(startTime / (250 * time.Millisecond))
	if most := 2*atBoot + slack + whileStarting; after > most {
		t.Errorf("%d dials after the restart, want at most %d", after, most)
	}
}

// A list with both a limit and a resource version is served at exactly that
// version, which a restarted server refuses to watch from.
func testPagedRelistIsCurrent(t *testing.T, cluster *testcluster.Cluster, restart restartFunc) {
	f := newFixture(t, cluster, lifecycle.Options{})
	f.grant("")
	// The proxy would turn a refused connection into a 502.
	f.connect(f.account.Config)
	view := watch(f, informerset.ClusterWide(f.client.CoreV1().ConfigMaps, configMapOptions{}))
	createConfigMaps(t, cluster, f.tenant(), pageSize+10, nil)
	kept, recreated := f.tenant("a"), f.tenant("a")
	f.label(kept)
	f.label(recreated)
	f.run()
	f.await(kept, lifecycle.Active)
	f.await(recreated, lifecycle.Active)

	// The namespace goes but its ConfigMap stays, so the feed still holds an
	// object from the last run and must list again for the next.
	must(t, cluster.ForceDeleteNamespace(t.Context(), recreated))
	f.await(recreated, lifecycle.Stopped)
	f.createNamespace(recreated)
	f.label(recreated)
	f.await(recreated, lifecycle.Active)

	restart()
	f.put(kept, "b", nil)
	f.delete(recreated, "a")
	eventually(t, func() error {
		_, err := view.ListAll()
		return errors.Join(
			err,
			view.holds(kept, "a", "b"),
			view.holds(recreated),
			view.recorded(kept, "Added a", "Added b"),
		)
	})
	f.await(kept, lifecycle.Active)
}
