package offboard_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
)

// lose takes a backup, and then loses the tenants and the records: with the cluster, or
// within it. No watch sees them go.
func (c *cluster) lose(wholeCluster bool) (restoreTenants, restoreRecords func()) {
	namespaces := memserver.All[*corev1.Namespace](c.Server)
	records := c.records()
	if wholeCluster {
		c.Rebuild()
	}
	for _, ns := range namespaces {
		if ns.Name != "kube-system" {
			c.Remove(ns)
		}
	}
	for _, record := range records {
		c.Remove(record)
	}
	c.Compact()
	return func() { memserver.Restore(c.Server, namespaces) }, func() { memserver.Restore(c.Server, records) }
}

func TestARestoreIsNoDeparture(t *testing.T) {
	for _, order := range []string{
		"tenants records start", "records start tenants", "start records tenants", "start tenants records",
		"tenants start records",
	} {
		for _, wholeCluster := range []bool{true, false} {
			for _, count := range []int{1, 200} {
				t.Run(fmt.Sprint(order, " ", wholeCluster, " ", count), func(t *testing.T) {
					inCluster(t, func(t *testing.T, c *cluster) {
						c.labelMany(count)
						c.served()
						tenants, records := c.lose(wholeCluster)
						var p *process[string]
						var journal []string
						steps := map[string]func(){
							"tenants": tenants,
							"records": records,
							"start":   func() { p = c.start() },
						}
						for step := range strings.FieldsSeq(order) {
							steps[step]()
							journal = append(journal, c.settleFor(2*time.Hour)...)
						}
						assert.Equal(t, map[string]int{"start": count}, countLines(journal))
						assert.NoError(t, p.lc.Health().SourceErr)
						c.expectCurrentRecords()

						p.stop()
						c.settle()
						c.delete("t0")
						c.start()
						assert.Equal(t, 1, countLines(c.settle())["depart deleted"], "once the records are up to date")
					})
				})
			}
		}
	}
}

func TestARestoreUnderARunningProcessIsNoDeparture(t *testing.T) {
	for _, wholeCluster := range []bool{true, false} {
		for _, first := range []string{"namespaces", "records"} {
			for _, tenantsAreLate := range []bool{false, true} {
				t.Run(fmt.Sprint(wholeCluster, " ", first, " ", tenantsAreLate), func(t *testing.T) {
					inCluster(t, func(t *testing.T, c *cluster) {
						c.labelMany(3)
						p := c.start()
						c.settle()
						p.namespaces.Lag(true)
						p.store.Lag(true)
						tenants, records := c.lose(wholeCluster)
						records()
						if !tenantsAreLate {
							tenants()
						}
						map[string]*memserver.Conn{"namespaces": p.namespaces, "records": p.store}[first].Lag(false)
						journal := c.settleFor(time.Hour)
						p.namespaces.Lag(false)
						p.store.Lag(false)
						journal = append(journal, c.settleFor(time.Hour)...)
						tenants()
						counts := countLines(append(journal, c.settle()...))
						assert.Equal(t, 3, counts["start"])
						assert.Equal(t, 3, counts["stop restarted"]+counts["stop removed"])
						assert.Equal(t, 2, len(counts), fmt.Sprint(counts))
						c.expectCurrentRecords()
					})
				})
			}
		}
	}
}

func TestARestoredTenantThatNeverReturnsDepartsOnceConfirmed(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		c.label("b", "2")
		c.served()
		_, records := c.lose(true)
		records()
		p := c.start()
		assert.Equal(t, nil, c.settleFor(24*time.Hour))
		assert.ErrorContains(t, p.lc.Health().SourceErr, "restored from a backup")
		c.confirm(p.status("a").Err)
		c.expect("depart a 1 deselected")
		assert.Equal(t, true, p.status("b").Held)
		assert.Equal(t, 1, p.lc.Health().Held)
	})
}

func TestAMistakeInTheSelectorOffboardsNobody(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.labelMany(20)
		c.served()
		c.selector = "tenant=yse"
		for range 2 {
			p := c.start()
			assert.Equal(t, nil, c.settleFor(24*time.Hour))
			status := p.status("t0")
			health := p.lc.Health()
			assert.Equal(t, lifecycle.Pending, status.Phase)
			assert.Equal(t, true, status.Held)
			assert.Equal(t, false, status.Desired)
			assert.Equal(t, lifecycle.Unknown, p.lc.Desire("t0"))
			assert.Equal(t, 20, health.Held)
			assert.Equal(t, true, health.Incomplete)
			assert.Equal(t, true, health.Ready)
			assert.Equal(t, true, p.isSettled())
			assert.ErrorContains(t, status.Err, "selector")
			assert.ErrorContains(t, health.SourceErr, "held for 20 of the keys")
			assert.Equal(t, 0, p.store.Requests()["update"])
			p.stop()
		}
		command := "kubectl annotate configmaps -n system -l tenure.github.io/tenure-record=app " +
			"tenure.github.io/tenure-confirmed=true --overwrite"
		log := c.log.TakeText()
		assert.Equal(t, 2*25, strings.Count(log, command), "once, and then hourly")
		assert.Equal(t, 2*25, strings.Count(log, "held for 20 of the keys"))
		assert.Equal(t, 2*20, strings.Count(log, `"departure is held"`))

		c.selector = "tenant=yes"
		c.start()
		assert.Equal(t, map[string]int{"start": 20}, countLines(c.settle()))
	})
}

func TestAConfirmationIsForOneAccident(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		tenants := c.labelMany(20)
		c.served()
		for _, name := range tenants[:14] {
			c.unlabel(name, "")
		}
		p := c.start()
		assert.Equal(t, map[string]int{"start": 6}, countLines(c.settle()))
		for _, name := range tenants[:10] { // the others stay held, though they are now few
			c.label(name, "")
		}
		assert.Equal(t, map[string]int{"start": 10}, countLines(c.settleFor(time.Hour)))
		c.confirm(p.lc.Health().SourceErr)
		assert.Equal(t, map[string]int{
			"start":             4,
			"drain":             4,
			"stop removed":      4,
			"depart deselected": 4,
		}, countLines(c.settle()))
		assert.Equal(t, lifecycle.Health{Running: true, Synced: true, Ready: true}, p.lc.Health())

		p.stop()
		c.settle()
		c.selector = "tenant=yse"
		p = c.start()
		c.expect()
		assert.Equal(t, 16, p.lc.Health().Held)
	})
}

func TestOnlyAMajorityOfAtLeastFiveIsHeld(t *testing.T) {
	for _, test := range []struct{ all, unlabelled, deleted, held int }{
		{all: 4, unlabelled: 4},
		{all: 5, unlabelled: 5, held: 5},
		{all: 10, unlabelled: 5},
		{all: 9, unlabelled: 5, held: 5},
		{all: 20, deleted: 20},
		{all: 20, unlabelled: 11, deleted: 9, held: 11},
		{all: 20, unlabelled: 10, deleted: 10},
	} {
		t.Run(fmt.Sprintf("%+v", test), func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *cluster) {
				tenants := c.labelMany(test.all)
				c.served()
				for _, name := range tenants[:test.unlabelled] {
					c.unlabel(name, "")
				}
				for _, name := range tenants[test.all-test.deleted:] {
					c.delete(name)
				}
				p := c.start()
				counts := countLines(c.settle())
				assert.Equal(t, test.held, p.lc.Health().Held)
				assert.Equal(t, test.unlabelled-test.held, counts["depart deselected"])
				assert.Equal(t, test.deleted, counts["depart deleted"])
			})
		})
	}
}

func TestUninstallingIsNotHeld(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		tenants := c.labelMany(20)
		c.served()
		c.start()
		c.settle()
		for _, name := range tenants {
			c.unlabel(name, "")
		}
		assert.Equal(t, 20, countLines(c.settle())["depart deselected"])
		assert.Equal(t, 0, len(c.records()))
	})
}

func TestAHeldTenantThatIsDeletedDeparts(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		c.label("a", "1")
		c.labelMany(5)
		c.served()
		c.selector = "tenant=yse"
		c.start()
		c.expect()
		c.delete("a")
		c.expect("depart a 1 deleted")
	})
}
