package offboard_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/kubeconfig"
)

func (c *cluster) putSecret(name, token string) {
	c.Put(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: name, Labels: map[string]string{"cluster": "yes"}},
		Data: map[string][]byte{"kubeconfig": fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c,
contexts: [{name: c, context: {cluster: c, user: u}}], clusters: [{name: c, cluster: {server: "https://%s.invalid"}}],
users: [{name: u, user: {token: %s}}]}`, name, token)},
	})
}

func (c *cluster) removeSecret(name string) {
	c.Remove(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: name}})
}

func (c *cluster) clusters(hub *memserver.Conn, rotateInPlace bool) *kubeconfig.Source {
	clusters, err := kubeconfig.New(hub.Secrets("fleet"), kubeconfig.Options{
		Selector:      "cluster",
		RotateInPlace: rotateInPlace,
	})
	assert.NoError(c.T, err)
	return clusters
}

func TestANewKubeconfigOnlyRestartsItsCluster(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		start := func(rotateInPlace bool) *process[kubeconfig.Cluster] {
			p := newProcess[kubeconfig.Cluster](c)
			return p.run(p.offboard(c.clusters(c.Connect(), rotateInPlace)))
		}
		verbs := func() (verbs []string) {
			for _, line := range c.settle() {
				if words := strings.Fields(line); words[0] == "start" {
					verbs = append(verbs, "start")
				} else {
					verbs = append(verbs, words[0]+" "+words[len(words)-1])
				}
			}
			return verbs
		}
		c.putSecret("east", "one")
		p := start(false)
		c.putSecret("east", "two")
		assert.Equal(t, []string{"start", "stop restarted", "start"}, verbs())
		p.stop()
		p = start(true)
		assert.Equal(t, []string{"stop shutdown", "start"}, verbs())
		east := kubeconfig.Cluster{Namespace: "fleet", Name: "east"}
		assert.Equal(t, p.status(east).Version, c.records()[0].Data["version"])
		c.removeSecret("east")
		assert.Equal(t, []string{"drain fleet/east", "stop removed", "depart deselected"}, verbs())
	})
}

type tenant = resolver.Nested[kubeconfig.Cluster, string]

// A fleet is a hub, which holds the records, and the clusters east and west. Each has the
// tenant a.
type fleet struct {
	*cluster
	hub     *memserver.Conn // for the Secrets
	members map[string]*memserver.Server
	conns   map[string]*memserver.Conn
}

func inFleet(t *testing.T, test func(*testing.T, *fleet)) {
	inCluster(t, func(t *testing.T, c *cluster) {
		f := &fleet{
			cluster: c,
			hub:     c.Connect(),
			members: map[string]*memserver.Server{},
			conns:   map[string]*memserver.Conn{},
		}
		for _, name := range []string{"east", "west"} {
			f.members[name] = memserver.New(name)
			f.members[name].Put(namespace("a", "1", "yes"))
			f.conns[name] = f.members[name].Connect()
			c.putSecret(name, "one")
		}
		test(t, f)
	})
}

// start fails the test if a tenant runs or drains while its cluster is not open.
func (f *fleet) start() *process[tenant] {
	var open kit.Values[kubeconfig.Cluster, bool]
	p := newProcess[tenant](f.cluster)
	isOpen := func(_ context.Context, key tenant) error {
		_, found := open.Get(key.Outer)
		assert.Equal(f.T, true, found, key.String()+" has its cluster")
		return nil
	}
	assert.NoError(f.T, p.lc.Register("reader", lifecycle.Funcs[tenant]{Add: isOpen, Remove: isOpen}))
	nest := resolver.Nest(f.clusters(f.hub, false), func(scope *lifecycle.Scope[kubeconfig.Cluster]) (source, error) {
		open.Put(scope, true)
		return resolver.Namespaces(f.conns[scope.Key().Name].Namespaces(), "tenant=yes"), nil
	})
	return p.run(p.offboard(resolver.New(nest, resolver.Static[tenant]())))
}

func (f *fleet) served() { f.start().serveAndStop() }

func TestANestedKeyWhoseClusterWentDepartsWithoutADrain(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.served()
		f.removeSecret("east")
		f.start()
		f.expect("start fleet/west/a 1", "depart fleet/east/a 1 deselected unfinished skipped")
		assert.Equal(t, 1, strings.Count(f.log.TakeText(), "departs without a drain"))
	})
}

func TestAClusterStaysOpenWhileItsTenantsDrain(t *testing.T) {
	for _, away := range []time.Duration{0, time.Second, 5 * time.Minute} {
		inFleet(t, func(t *testing.T, f *fleet) {
			f.fault("drain", untilDone)
			p := f.start()
			f.settle()
			f.removeSecret("east")
			time.Sleep(away)
			f.putSecret("east", "one")
			lines := f.settleFor(2 * time.Hour)
			assert.Equal(t, []string{
				"stop fleet/east/a restarted", "start fleet/east/a 1",
			}, lines, "its Secret has a new UID")
			f.heal()
			f.removeSecret("east")
			f.expect("drain fleet/east/a", "stop fleet/east/a removed", "depart fleet/east/a 1 deselected")
			assert.Equal(t, 4, len(p.lc.Sources()), "the records, the Secrets, west and the static keys")
		})
	}
}

func TestADeadClusterHoldsUpNoOther(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.served()
		f.conns["east"].Fail(errors.New("down"))
		f.members["east"].Remove(namespace("a", "", ""))
		f.members["west"].Put(namespace("a", "1", "no"))
		f.start()
		assert.Equal(t, []string{
			"start fleet/west/a 1", "drain fleet/west/a", "stop fleet/west/a removed",
			"depart fleet/west/a 1 deselected",
		}, f.settleFor(24*time.Hour))
		f.conns["east"].Fail(nil)
		f.expect("depart fleet/east/a 1 deleted")
	})
}

func TestAMemberThatIsRestoredLosesNoTenant(t *testing.T) {
	for _, whileDown := range []bool{true, false} {
		inFleet(t, func(t *testing.T, f *fleet) {
			f.removeSecret("west")
			p := f.start()
			f.settle()
			if whileDown {
				p.stop()
				f.settle()
			}
			backup := memserver.All[*corev1.Namespace](f.members["east"])
			f.members["east"].Rebuild()
			if whileDown {
				p = f.start()
				f.expect()
			} else {
				f.expect("stop fleet/east/a removed")
			}
			assert.ErrorContains(t, p.lc.Health().SourceErr, "of another cluster")
			memserver.Restore(f.members["east"], backup)
			f.expect("start fleet/east/a east-4")
			assert.NoError(t, p.lc.Health().SourceErr)
		})
	}
}

// putTenants gives a member the tenants t0, t1 and so on, beside a.
func (f *fleet) putTenants(member string, count int, label string) {
	for i := range count {
		f.members[member].Put(namespace(fmt.Sprint("t", i), "", label))
	}
}

func TestAHubThatIsLostUnderARunningProcessLosesNoTenant(t *testing.T) {
	for _, secretsAreLate := range []bool{false, true} {
		inFleet(t, func(t *testing.T, f *fleet) {
			p := f.start()
			f.settle()
			secrets := memserver.All[*corev1.Secret](f.Server)
			records := f.records()
			f.hub.Lag(secretsAreLate)
			p.store.Lag(!secretsAreLate)
			f.Rebuild()
			time.Sleep(30 * time.Second)
			f.hub.Lag(false)
			p.store.Lag(false)
			assert.SameItems(t, []string{
				"stop fleet/east/a removed", "stop fleet/west/a removed",
			}, f.settleFor(time.Hour))
			assert.ErrorContains(t, p.lc.Health().SourceErr, "the records vanished")
			p.stop()
			p = f.start()
			f.expect()
			assert.Equal(t, 2, p.lc.Health().Held, "after a restart")
			memserver.Restore(f.Server, secrets)
			memserver.Restore(f.Server, records)
			assert.SameItems(t, []string{"start fleet/east/a 1", "start fleet/west/a 1"}, f.settleFor(time.Hour))
			f.removeSecret("east")
			f.expect("drain fleet/east/a", "stop fleet/east/a removed", "depart fleet/east/a 1 deselected")
		})
	}
}

// The member may have been restored along with the hub, so a new UID there proves nothing.
func TestATenantThatIsHeldAsLostMayReturnUnderANewUID(t *testing.T) {
	for _, holdIsRecordedLate := range []bool{false, true} {
		inFleet(t, func(t *testing.T, f *fleet) {
			f.removeSecret("west")
			f.start()
			f.settle()
			secrets := memserver.All[*corev1.Secret](f.Server)
			f.hub.Lag(true)
			f.Rebuild()
			time.Sleep(30 * time.Second)
			if holdIsRecordedLate {
				f.fail("write", errBoom)
			}
			f.hub.Lag(false)
			f.expect("stop fleet/east/a removed")
			hasIssuer := f.records()[0].Data["issuer"] != ""
			assert.Equal(t, holdIsRecordedLate, hasIssuer, "the record could prove a deletion")

			f.members["east"].Put(namespace("a", "2", "yes"))
			f.heal()
			assert.Equal(t, nil, f.settleFor(time.Hour))
			memserver.Restore(f.Server, secrets)
			f.expect("start fleet/east/a 2")
		})
	}
}

func TestAnAccidentIsJudgedByTheSlowClustersToo(t *testing.T) {
	for _, test := range []struct {
		westLabel     string
		east, departs int
	}{
		{westLabel: "no", east: 3, departs: 0},
		{westLabel: "yes", east: 6, departs: 6},
	} {
		inFleet(t, func(t *testing.T, f *fleet) {
			f.putTenants("east", test.east, "yes")
			f.putTenants("west", 10, "yes")
			f.served()
			f.putTenants("east", test.east, "no")
			f.putTenants("west", 10, test.westLabel)
			f.conns["west"].Delay(8 * time.Second)
			f.start()
			assert.Equal(t, test.departs, countLines(f.settleFor(time.Hour))["depart deselected"])
		})
	}
}

func TestAConfirmationDoesNotReachAClusterThatIsDown(t *testing.T) {
	for _, beforeBoot := range []bool{false, true} {
		inFleet(t, func(t *testing.T, f *fleet) {
			confirmAll := func() {
				for _, record := range f.records() {
					metav1.SetMetaDataAnnotation(&record.ObjectMeta, "tenure.github.io/tenure-confirmed", "true")
					f.Put(record)
				}
			}
			f.putTenants("east", 6, "yes")
			f.putTenants("west", 6, "yes")
			f.served()
			f.putTenants("east", 6, "no")
			f.conns["west"].Fail(errBoom)
			if beforeBoot {
				confirmAll()
			}
			p := f.start()
			if !beforeBoot {
				f.expect("start fleet/east/a 1")
				confirmAll()
			}
			assert.Equal(t, 6, countLines(f.settleFor(2 * time.Minute))["depart deselected"])
			f.members["west"].Rebuild()
			f.conns["west"].Fail(nil)
			assert.Equal(t, nil, f.settleFor(time.Hour))
			assert.Equal(t, 7, p.lc.Health().Held)
		})
	}
}

func TestATerminatingTenantIsServedBesideAnotherNest(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		type nested = resolver.Nested[string, string]
		nest := func(name string) lifecycle.Source[nested] {
			return resolver.Nest(resolver.Static(name), func(*lifecycle.Scope[string]) (source, error) {
				return resolver.Namespaces(f.conns[name].Namespaces(), f.selector), nil
			})
		}
		start := func() *process[nested] {
			p := newProcess[nested](f.cluster)
			return p.run(p.offboard(resolver.New(nest("east"), nest("west"))))
		}
		p := start()
		f.settle()
		p.stop()
		f.settle()
		terminating := namespace("a", "1", "no")
		terminating.DeletionTimestamp = &metav1.Time{Time: time.Now()}
		f.members["east"].Put(terminating)
		start()
		assert.SameItems(t, []string{"start east/a 1", "start west/a 1"}, f.settle())
		f.members["east"].Remove(terminating)
		f.expect("stop east/a removed gone", "depart east/a 1 deleted")
	})
}

func TestTheTenantsOfADeselectedClusterLeaveOnceItsWatchIsBack(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.label("east", "1")
		p := newProcess[resolver.Nested[string, string]](f.cluster)
		clusters := resolver.New(p.labelled(f.selector), resolver.Namespaces(f.hub.Namespaces(), "other"))
		open := func(*lifecycle.Scope[string]) (source, error) { return resolver.Static("a"), nil }
		p.run(p.offboard(resolver.Nest(clusters, open)))
		f.expect("start east/a")
		f.hub.Fail(errBoom)
		f.expect()
		f.unlabel("east", "1")
		f.expect()
		f.hub.Fail(nil)
		f.expect("drain east/a", "stop east/a removed", "depart east/a deselected")
	})
}
