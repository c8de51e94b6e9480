package offboard_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

func TestATenantThatARestoreLosesWhileTheProcessIsDownIsHeld(t *testing.T) {
	for _, bump := range []int{0, 1_000_000_000} {
		t.Run(fmt.Sprint("bumped by ", bump), func(t *testing.T) {
			inFleet(t, func(t *testing.T, f *fleet) {
				east := f.members["east"]
				east.Put(namespace("older", "2", "yes"))
				restore := east.Snapshot()
				east.Put(namespace("lost", "3", "yes"))
				east.Put(namespace("older", "4", "yes"))
				f.served()

				time.Sleep(24 * time.Hour)
				restore()
				east.Bump(bump)
				p := f.start()
				assert.SameItems(t, []string{
					"start fleet/east/a 1", "start fleet/east/older 2", "start fleet/west/a 1",
				}, f.settleFor(time.Hour))
				assert.ErrorContains(t, p.lc.Health().SourceErr, "restore of etcd")

				p.stop()
				f.settle()
				east.Bump(1000) // the cluster catches up
				p = f.start()
				assert.Equal(t, 3, len(f.settleFor(time.Hour)))
				f.confirm(p.lc.Health().SourceErr)
				f.expect("depart fleet/east/lost 3 deselected")

				p.stop()
				f.settle()
				east.Remove(namespace("a", "1", "yes"))
				east.Remove(namespace("older", "2", "yes"))
				f.start()
				assert.SameItems(t, []string{
					"depart fleet/east/a 1 deleted", "depart fleet/east/older 2 deleted", "start fleet/west/a 1",
				}, f.settle())
			})
		})
	}
}

func TestTheWritesOfABusyClusterAreNotTakenForARestore(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.served()
		const seconds = 30 * 24 * 60 * 60
		time.Sleep(seconds * time.Second)
		f.members["east"].Bump(2000 * seconds)
		f.members["east"].Remove(namespace("a", "1", "yes"))
		f.start()
		assert.SameItems(t, []string{"depart fleet/east/a 1 deleted", "start fleet/west/a 1"}, f.settle())
	})
}

// A member is a cluster apart from the one with the records. Its snapshot has a stranger
// under the name of the tenant x.
type member struct {
	*memserver.Server
	restore func()
}

func newMember() member {
	east := memserver.New("east")
	east.Put(namespace("x", "stranger", "no"))
	restore := east.Snapshot()
	east.Advance(1000)
	east.Put(namespace("x", "3", "yes"))
	return member{east, restore}
}

func tenantsOf(conn *memserver.Conn) source {
	return resolver.Namespaces(conn.Namespaces(), "tenant=yes")
}

func (m member) tenants() source { return tenantsOf(m.Connect()) }

// catchUp wipes out the signs of the restore.
func (m member) catchUp() {
	m.Advance(2000)
	m.Put(namespace("unrelated", "", "no"))
}

// servedOn runs a process on source, does what is given meanwhile, and stops the process.
func (c *cluster) servedOn(source source, meanwhile ...func()) {
	c.startOn(source).serveAndStop(meanwhile...)
}

func TestARestoreIsRememberedUntilItsHoldCanBeWritten(t *testing.T) {
	obstacles := map[string]func(*cluster, member) (p *process[string], remove func()){
		"standby": func(c *cluster, east member) (*process[string], func()) {
			c.lifecycle.Standby = true
			p := c.startOn(east.tenants())
			return p, func() { c.Cleanup(p.lead()) }
		},
		"another source is down": func(c *cluster, east member) (*process[string], func()) {
			other := memserver.New("other").Connect()
			other.Fail(errBoom)
			return c.startOn(resolver.New(east.tenants(), tenantsOf(other))), func() { other.Fail(nil) }
		},
		"writes fail": func(c *cluster, east member) (*process[string], func()) {
			c.fail("write", errBoom)
			return c.startOn(east.tenants()), c.heal
		},
	}
	for name, startBehind := range obstacles {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *cluster) {
				east := newMember()
				c.servedOn(east.tenants())
				east.restore()
				p, removeObstacle := startBehind(c, east)
				c.expect()
				east.catchUp()
				c.expect()
				removeObstacle()
				assert.Equal(t, nil, c.settleFor(time.Hour))
				assert.Equal(t, 1, p.lc.Health().Held)
			})
		})
	}
}

func TestALostTenantThatAListStillNamesIsNeverGone(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		east := newMember()
		listed := func() source { return resolver.New(east.tenants(), resolver.Static("x")) }
		c.servedOn(listed())
		east.restore()
		c.servedOn(listed(), east.catchUp)
		c.startOn(listed())
		assert.Equal(t, []string{"start x 3"}, c.settleFor(time.Hour))
	})
}

func TestADrainingTenantThatARestoreLosesDepartsAsDeselected(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		east := newMember()
		c.fault("drain", untilDone)
		c.servedOn(east.tenants(), func() { east.Put(namespace("x", "3", "no")) })
		east.restore()
		c.heal()
		c.fail("depart", errBoom)
		p := c.startOn(east.tenants())
		c.expect() // the stranger is neither served nor drained
		p.stop()
		east.catchUp()
		c.heal()
		c.startOn(east.tenants())
		c.expect("depart x 3 deselected")
	})
}

func TestAReplicaThatNeverSawALostTenantHoldsIt(t *testing.T) {
	for _, bump := range []int{0, 1_000_000_000} {
		t.Run(fmt.Sprint("bumped by ", bump), func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *cluster) {
				east := newMember()
				cutOff := east.Connect()
				cutOff.Fail(errBoom)
				c.lifecycle.Standby = true
				standby := c.startOn(tenantsOf(cutOff))
				c.settle()
				c.lifecycle.Standby = false
				c.servedOn(east.tenants())

				east.restore()
				east.Bump(bump)
				cutOff.Fail(nil)
				defer standby.lead()()
				assert.Equal(t, nil, c.settleFor(time.Hour))
				assert.Equal(t, 1, standby.lc.Health().Held)
			})
		})
	}
}

func TestAWatchThatHasLongBeenQuietShowsNoLeap(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		var excluded resolver.Manual[string]
		assert.NoError(t, excluded.Add("a"))
		c.servedOn(resolver.Except(tenantsOf(c.Connect()), &excluded), func() {
			time.Sleep(30 * 24 * time.Hour)
			c.Advance(200_000_000)
			excluded.Remove("a")
		})
		c.delete("a")
		c.start()
		c.expect("depart a 1 deleted")
	})
}

func TestAReplicaThatListedEarlierRewritesNoRecord(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		c.lifecycle.Standby = true
		standby := c.start()
		c.settle()
		c.Advance(1)
		c.lifecycle.Standby = false
		c.served()
		before := c.records()
		defer standby.lead()()
		c.settle()
		assert.Equal(t, before, c.records())
	})
}

func TestVersionsThatAreTimestampsShowNoLeap(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.Advance(1_750_000_000_000_000_000)
		c.label("a", "1")
		c.label("b", "2")
		c.served()
		c.Advance(int(time.Minute))
		c.delete("a")
		p := c.start()
		assert.SameItems(t, []string{"depart a 1 deleted", "start b 2"}, c.settle())

		p.namespaces.Lag(true)
		c.Advance(int(time.Minute))
		c.delete("b")
		c.Compact()
		p.namespaces.Lag(false)
		c.expect("stop b removed gone", "depart b 2 deleted")
	})
}

func TestTheVersionOfAFakesObjectShowsNoRestore(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		namespaces := fake.NewClientset(namespace("kube-system", "anchor", "no")).CoreV1().Namespaces()
		c.servedOn(resolver.Namespaces(namespaces, "tenant=yes"), func() {
			a := namespace("a", "1", "yes")
			a.ResourceVersion = "999"
			_, err := namespaces.Create(t.Context(), a, metav1.CreateOptions{})
			assert.NoError(t, err)
		})
		assert.NoError(t, namespaces.Delete(t.Context(), "a", metav1.DeleteOptions{}))
		c.startOn(resolver.Namespaces(namespaces, "tenant=yes"))
		c.expect("depart a 1 deleted")
	})
}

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
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("kept", "1")
		c.label("returns", "2")
		p := c.start()
		c.settle()
		restore := c.Snapshot()
		c.delete("returns")
		c.label("lost", "3")
		c.settle()

		restoreEtcd(restore, p.namespaces, p.store)
		assert.SameItems(t, []string{"start returns 2", "stop lost removed"}, c.settleFor(time.Hour))

		c.delete("kept")
		c.expect("stop kept removed gone", "depart kept 1 deleted")
		p.namespaces.Lag(true)
		c.delete("returns")
		c.Compact()
		p.namespaces.Lag(false)
		c.expect("stop returns removed gone", "depart returns 2 deleted")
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
		f.settle()
		restore := east.Snapshot()
		east.Put(namespace("lost", "3", "yes"))
		east.Put(namespace("older", "4", "yes"))
		f.settle()

		restoreEtcd(func() {
			restore()
			east.Bump(bump)
		}, f.conns["east"])
		assert.SameItems(t, []string{
			"stop fleet/east/lost removed", "stop fleet/east/older restarted", "start fleet/east/older 2",
		}, f.settleFor(time.Hour))
		assert.ErrorContains(t, p.lc.Health().SourceErr, "restore of etcd")

		p.stop()
		f.settle()
		p = f.start()
		assert.Equal(t, map[string]int{
			"start fleet/east/a":     1,
			"start fleet/east/older": 1,
			"start fleet/west/a":     1,
		}, countLines(f.settleFor(time.Hour)))
		f.confirm(p.lc.Health().SourceErr)
		f.expect("depart fleet/east/lost 3 deselected")
	})
}

func TestARecordThatARestoreOfEtcdBringsBackRepeatsNoDeparture(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		p := f.start()
		f.settle()
		restore := f.Snapshot()
		f.members["east"].Put(namespace("a", "4", "yes"))
		f.expect("stop fleet/east/a removed gone", "depart fleet/east/a 1 replaced", "start fleet/east/a 4")

		restoreEtcd(restore, f.hub, p.store)
		for _, line := range f.settleFor(time.Hour) {
			assert.Equal(t, false, strings.HasPrefix(line, "depart") || strings.HasSuffix(line, "gone"), line)
		}
		a := tenant{Outer: kubeconfig.Cluster{Namespace: "fleet", Name: "east"}, Inner: "a"}
		assert.Equal(t, "4", p.status(a).Version)
	})
}
