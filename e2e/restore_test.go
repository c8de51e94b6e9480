package e2e

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/tenure/tenure/lifecycle"
)

// Two programs share one restore, because that takes three starts of a server. One keeps running through
// it. The other is down, and has its records on the shared server, which is not restored.
func TestARestoreOfEtcdIsNoticedAndIsNoDeletion(t *testing.T) {
	t.Parallel()
	cluster := startCluster(t)
	running := newFixture(t, cluster, lifecycle.Options{})
	running.grant("")
	// The proxy would turn a refused connection into a 502.
	running.connect(running.account.Config)
	view := running.watchConfigMaps(configMapOptions{})
	var gone atomic.Int32
	countGone := func(ctx context.Context, _ string) error {
		if lifecycle.Gone(ctx) {
			gone.Add(1)
		}
		return nil
	}
	must(t, running.lc.Register("cleaner", lifecycle.Funcs[string]{Remove: countGone}))
	kept := running.tenant("deleted")
	running.label(kept)

	down, _ := newOffboardProgram(t, 0)
	down.cluster = cluster
	down.create("kept")

	restore, err := cluster.SnapshotEtcd()
	must(t, err)

	running.run()
	down.start("free")
	// These are more writes than a starting server makes, so the restore takes the revision back.
	createConfigMaps(t, cluster, running.tenant(), 300, nil)
	down.create("lost")
	down.serves("kept", "lost")
	down.stop()
	lost := running.tenant()
	running.label(lost)
	running.delete(kept, "deleted")
	running.put(kept, "created", nil)
	running.await(lost, lifecycle.Active)
	eventually(t, func() error { return view.holds(kept, "created") })

	must(t, restore())

	down.start("free")
	must(t, differ("held departures", 1, down.lc.Health().Held))
	must(t, down.took())

	eventually(t, func() error { return view.holds(kept, "deleted") })
	running.await(lost, lifecycle.Stopped)
	running.put(kept, "later", nil)
	eventually(t, func() error { return view.holds(kept, "deleted", "later") })
	running.await(kept, lifecycle.Active)
	must(t, differ("lost namespaces that were taken for deleted", 0, gone.Load()))
}
