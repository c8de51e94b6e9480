package offboard_test

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/resolver"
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
				assert.SameItems(t, []string{"start fleet/east/a 1", "start fleet/east/older 2", "start fleet/west/a 1"}, f.newsAfter(time.Hour))
				assert.ErrorContains(t, p.lc.Health().SourceErr, "restore of etcd")

				p.stop()
				f.news()
				east.Bump(1000) // the cluster catches up
				p = f.start()
				assert.Equal(t, 3, len(f.newsAfter(time.Hour)))
				f.confirm(p.lc.Health().SourceErr)
				f.noted("depart fleet/east/lost 3 deselected")

				p.stop()
				f.news()
				east.Remove(namespace("a", "1", "yes"))
				east.Remove(namespace("older", "2", "yes"))
				f.start()
				assert.SameItems(t, []string{"depart fleet/east/a 1 deleted", "depart fleet/east/older 2 deleted", "start fleet/west/a 1"}, f.news())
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
		assert.SameItems(t, []string{"depart fleet/east/a 1 deleted", "start fleet/west/a 1"}, f.news())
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
func (w *world) servedOn(source source, meanwhile ...func()) {
	w.startOn(source).serveAndStop(meanwhile...)
}

func TestARestoreIsRememberedUntilItsHoldCanBeWritten(t *testing.T) {
	obstacles := map[string]func(*world, member) (p *process[string], remove func()){
		"standby": func(w *world, east member) (*process[string], func()) {
			w.lifecycle.Standby = true
			p := w.startOn(east.tenants())
			return p, func() { w.Cleanup(p.lead()) }
		},
		"another source is down": func(w *world, east member) (*process[string], func()) {
			other := memserver.New("other").Connect()
			other.Fail(errBoom)
			return w.startOn(resolver.New(east.tenants(), tenantsOf(other))), func() { other.Fail(nil) }
		},
		"writes fail": func(w *world, east member) (*process[string], func()) {
			w.fail("write", errBoom)
			return w.startOn(east.tenants()), w.heal
		},
	}
	for name, startBehind := range obstacles {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				east := newMember()
				w.servedOn(east.tenants())
				east.restore()
				p, removeObstacle := startBehind(w, east)
				w.noted()
				east.catchUp()
				w.noted()
				removeObstacle()
				assert.Equal(t, nil, w.newsAfter(time.Hour))
				assert.Equal(t, 1, p.lc.Health().Held)
			})
		})
	}
}

func TestALostTenantThatAListStillNamesIsNeverGone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		east := newMember()
		listed := func() source { return resolver.New(east.tenants(), resolver.Static("x")) }
		w.servedOn(listed())
		east.restore()
		w.servedOn(listed(), east.catchUp)
		w.startOn(listed())
		assert.Equal(t, []string{"start x 3"}, w.newsAfter(time.Hour))
	})
}

func TestADrainingTenantThatARestoreLosesDepartsAsDeselected(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		east := newMember()
		w.fault("drain", untilDone)
		w.servedOn(east.tenants(), func() { east.Put(namespace("x", "3", "no")) })
		east.restore()
		w.heal()
		w.fail("depart", errBoom)
		p := w.startOn(east.tenants())
		w.noted() // the stranger is neither served nor drained
		p.stop()
		east.catchUp()
		w.heal()
		w.startOn(east.tenants())
		w.noted("depart x 3 deselected")
	})
}

func TestAReplicaThatNeverSawALostTenantHoldsIt(t *testing.T) {
	for _, bump := range []int{0, 1_000_000_000} {
		t.Run(fmt.Sprint("bumped by ", bump), func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				east := newMember()
				cutOff := east.Connect()
				cutOff.Fail(errBoom)
				w.lifecycle.Standby = true
				standby := w.startOn(tenantsOf(cutOff))
				w.news()
				w.lifecycle.Standby = false
				w.servedOn(east.tenants())

				east.restore()
				east.Bump(bump)
				cutOff.Fail(nil)
				defer standby.lead()()
				assert.Equal(t, nil, w.newsAfter(time.Hour))
				assert.Equal(t, 1, standby.lc.Health().Held)
			})
		})
	}
}

func TestAWatchThatHasLongBeenQuietShowsNoLeap(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		var excluded resolver.Manual[string]
		assert.NoError(t, excluded.Add("a"))
		w.servedOn(resolver.Except(tenantsOf(w.Connect()), &excluded), func() {
			time.Sleep(30 * 24 * time.Hour)
			w.Advance(200_000_000)
			excluded.Remove("a")
		})
		w.delete("a")
		w.start()
		w.noted("depart a 1 deleted")
	})
}

func TestAReplicaThatListedEarlierRewritesNoRecord(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		w.lifecycle.Standby = true
		standby := w.start()
		w.news()
		w.Advance(1)
		w.lifecycle.Standby = false
		w.served()
		before := w.records()
		defer standby.lead()()
		w.news()
		assert.Equal(t, before, w.records())
	})
}

func TestVersionsThatAreTimestampsShowNoLeap(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.Advance(1_750_000_000_000_000_000)
		w.label("a", "1")
		w.label("b", "2")
		w.served()
		w.Advance(int(time.Minute))
		w.delete("a")
		p := w.start()
		assert.SameItems(t, []string{"depart a 1 deleted", "start b 2"}, w.news())

		p.namespaces.Lag(true)
		w.Advance(int(time.Minute))
		w.delete("b")
		w.Compact()
		p.namespaces.Lag(false)
		w.noted("stop b removed gone", "depart b 2 deleted")
	})
}

func TestTheVersionOfAFakesObjectShowsNoRestore(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		namespaces := fake.NewClientset(namespace("kube-system", "anchor", "no")).CoreV1().Namespaces()
		w.servedOn(resolver.Namespaces(namespaces, "tenant=yes"), func() {
			a := namespace("a", "1", "yes")
			a.ResourceVersion = "999"
			_, err := namespaces.Create(t.Context(), a, metav1.CreateOptions{})
			assert.NoError(t, err)
		})
		assert.NoError(t, namespaces.Delete(t.Context(), "a", metav1.DeleteOptions{}))
		w.startOn(resolver.Namespaces(namespaces, "tenant=yes"))
		w.noted("depart a 1 deleted")
	})
}
