package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// pageSize is the limit that client-go's pager puts on a list.
const pageSize = 500

// The subtests share a server and its restart, which take most of their time.
// restart blocks until every subtest has called it or ended, and the server is back.
func TestAcrossARestart(t *testing.T) {
	t.Parallel()
	cluster, err := testcluster.Start()
	must(t, err)
	t.Cleanup(func() { must(t, cluster.Stop()) })
	tests := map[string]func(t *testing.T, cluster *testcluster.Cluster, restart func()){
		"feeds agree with a stock informer": testFeedsAgreeWithAStockInformer,
		"reconnects are paced":              testReconnectsArePaced,
		"paged relist is current":           testPagedRelistIsCurrent,
	}
	var arrived, running sync.WaitGroup
	arrived.Add(len(tests))
	restart := sync.OnceValue(func() error {
		arrived.Wait()
		return errors.Join(cluster.StopAPIServer(), cluster.StartAPIServer())
	})
	for name, test := range tests {
		running.Go(func() {
			arrive := sync.OnceFunc(arrived.Done)
			defer arrive()
			t.Run(name, func(t *testing.T) {
				test(t, cluster, func() {
					arrive()
					must(t, restart())
				})
			})
		})
	}
	running.Wait()
}

// Each request that finds no connection with a free stream dials a new one, so
// watches that reconnect together cost a TLS handshake each.
func testReconnectsArePaced(t *testing.T, cluster *testcluster.Cluster, restart func()) {
	const tenants, watchesEach, slack = 100, 4, 16
	f := newFixture(t, cluster, lifecycle.Options{})
	f.grant("")
	var dials atomic.Int64
	f.account.Config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			dials.Add(1)
		}
		return conn, err
	}
	f.connect(f.account.Config)

	// All Views hold ConfigMaps, so that one write shows whether each is current.
	set := informerset.New(informerset.Options[string]{})
	must(t, f.lc.Register("informers", set))
	var views []*informerset.View[string, *corev1.ConfigMap]
	for i := range watchesEach {
		view, err := informerset.Watch(set, fmt.Sprint("configmaps-", i), informerset.Reflector(f.client.CoreV1().ConfigMaps, configMapOptions{}))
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
	atBoot := dials.Swap(0)

	restart()
	awaitCurrent("restarted")
	awaitCurrent("watching") // a list may have brought the first marker
	after := dials.Load()
	t.Logf("%d watches dialled %d times at boot and %d times after the restart", tenants*watchesEach, atBoot, after)
	if most := 2*atBoot + slack; after > most {
		t.Errorf("%d dials after the restart, want at most %d", after, most)
	}
}

// A list with both a limit and a resource version is served at exactly that
// version, which a restarted server refuses to watch from.
func testPagedRelistIsCurrent(t *testing.T, cluster *testcluster.Cluster, restart func()) {
	f := newFixture(t, cluster, lifecycle.Options{})
	f.grant("")
	f.connect(f.account.Config) // the proxy would turn a refused connection into a 502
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
	namespaces := cluster.Client.CoreV1().Namespaces()
	must(t, namespaces.Delete(t.Context(), recreated, metav1.DeleteOptions{}))
	terminating, err := namespaces.Get(t.Context(), recreated, metav1.GetOptions{})
	must(t, err)
	terminating.Spec.Finalizers = nil
	_, err = namespaces.Finalize(t.Context(), terminating, metav1.UpdateOptions{})
	must(t, err)
	f.await(recreated, lifecycle.Stopped)
	f.createNamespace(recreated)
	f.label(recreated)
	f.await(recreated, lifecycle.Active)

	restart()
	f.put(kept, "b", nil)
	f.delete(recreated, "a")
	eventually(t, func() error {
		_, err := view.ListAll()
		return errors.Join(err, view.holds(kept, "a", "b"), view.holds(recreated), view.heard(kept, "Added a", "Added b"))
	})
	f.await(kept, lifecycle.Active)
}

// labelledNamespaces creates n empty namespaces with the program's label and no rights.
func (f *fixture) labelledNamespaces(n int) (names []string) {
	f.Helper()
	for range n {
		name := f.cluster.Name("tenant")
		_, err := f.cluster.CreateNamespace(f.Context(), name, map[string]string{tenantLabel: f.id})
		must(f.T, err)
		names = append(names, name)
	}
	return names
}

// configMapName pads i, so that the server lists the names in the order of i.
func configMapName(i int) string { return fmt.Sprintf("config-%04d", i) }

func createConfigMaps(t *testing.T, cluster *testcluster.Cluster, namespace string, n int, labels map[string]string) {
	t.Helper()
	var group errgroup.Group
	group.SetLimit(8)
	for i := range n {
		group.Go(func() error {
			obj := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: configMapName(i), Labels: labels}}
			_, err := cluster.Client.CoreV1().ConfigMaps(namespace).Create(t.Context(), obj, metav1.CreateOptions{})
			return err
		})
	}
	must(t, group.Wait())
}
