package offboard_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

// restoreEtcd has the connections fail while restore is called.
func restoreEtcd(restore func(), conns ...*memserver.Conn) {
	for _, conn := range conns {
		conn.Fail(errBoom)
	}
	time.Sleep(10 * time.Second)
	restore()
	for _, conn := range conns {
		conn.Fail(nil)
	}
}

func TestARestoreOfEtcdIsNoticedAndProvesNoDeletion(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("kept", "1")
		w.label("returns", "2")
		p := w.start()
		w.news()
		restore := w.Snapshot()
		w.delete("returns")
		w.label("lost", "3")
		w.news()

		restoreEtcd(restore, p.namespaces, p.store)
		assert.SameItems(t, []string{"start returns 2", "stop lost removed"}, w.newsAfter(time.Hour))

		w.delete("kept")
		w.noted("stop kept removed gone", "depart kept 1 deleted")
		p.namespaces.Lag(true)
		w.delete("returns")
		w.Compact()
		p.namespaces.Lag(false)
		w.noted("stop returns removed gone", "depart returns 2 deleted")
	})
}

// The records are in the hub, so they outlast the restore, and so do the UIDs that they hold.
func TestATenantThatARestoreOfEtcdLosesIsHeld(t *testing.T) {
	for _, bump := range []int{0, 1_000_000_000} {
		t.Run(fmt.Sprint("bumped by ", bump), func(t *testing.T) { testATenantThatARestoreLoses(t, bump) })
	}
}

func testATenantThatARestoreLoses(t *testing.T, bump int) {
	inFleet(t, func(t *testing.T, f *fleet) {
		east := f.members["east"]
		east.Put(namespace("older", "2", "yes"))
		p := f.start()
		f.news()
		restore := east.Snapshot()
		east.Put(namespace("lost", "3", "yes"))
		east.Put(namespace("older", "4", "yes"))
		f.news()

		restoreEtcd(func() {
			restore()
			east.Bump(bump)
		}, f.conns["east"])
		assert.SameItems(t, []string{
			"stop fleet/east/lost removed", "stop fleet/east/older restarted", "start fleet/east/older 2",
		}, f.newsAfter(time.Hour))
		assert.ErrorContains(t, p.lc.Health().SourceErr, "restore of etcd")

		p.stop()
		f.news()
		p = f.start()
		assert.Equal(t, map[string]int{"start fleet/east/a": 1, "start fleet/east/older": 1, "start fleet/west/a": 1}, tally(f.newsAfter(time.Hour)))
		f.confirm(p.lc.Health().SourceErr)
		f.noted("depart fleet/east/lost 3 deselected")
	})
}

func TestARecordThatARestoreOfEtcdBringsBackRepeatsNoDeparture(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		p := f.start()
		f.news()
		restore := f.Snapshot()
		f.members["east"].Put(namespace("a", "4", "yes"))
		f.noted("stop fleet/east/a removed gone", "depart fleet/east/a 1 replaced", "start fleet/east/a 4")

		restoreEtcd(restore, f.hub, p.store)
		for _, line := range f.newsAfter(time.Hour) {
			assert.Equal(t, false, strings.HasPrefix(line, "depart") || strings.HasSuffix(line, "gone"), line)
		}
		assert.Equal(t, "4", p.status(tenant{Outer: kubeconfig.Cluster{Namespace: "fleet", Name: "east"}, Inner: "a"}).Version)
	})
}
