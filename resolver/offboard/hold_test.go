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
func (w *world) lose(wholeCluster bool) (restoreTenants, restoreRecords func()) {
	namespaces, records := memserver.All[*corev1.Namespace](w.Server), w.records()
	if wholeCluster {
		w.Rebuild()
	}
	for _, ns := range namespaces {
		if ns.Name != "kube-system" {
			w.Remove(ns)
		}
	}
	for _, record := range records {
		w.Remove(record)
	}
	w.Compact()
	return func() { memserver.Restore(w.Server, namespaces) }, func() { memserver.Restore(w.Server, records) }
}

func (w *world) recordsAreCurrent() {
	w.Helper()
	var want, got []string
	for _, ns := range memserver.All[*corev1.Namespace](w.Server) {
		if ns.Labels["tenant"] == "yes" {
			want = append(want, fmt.Sprintf("%q %s serving true", ns.Name, ns.UID))
		}
	}
	for _, r := range w.records() {
		got = append(got, fmt.Sprintf("%s %s %s %t", r.Data["key"], r.Data["version"], r.Data["state"], r.Data["uid"] == string(r.UID)))
	}
	assert.SameItems(w.T, want, got)
}

func TestARestoreIsNoDeparture(t *testing.T) {
	for _, order := range []string{"tenants records start", "records start tenants", "start records tenants", "start tenants records", "tenants start records"} {
		for _, wholeCluster := range []bool{true, false} {
			for _, count := range []int{1, 200} {
				t.Run(fmt.Sprint(order, " ", wholeCluster, " ", count), func(t *testing.T) {
					inWorld(t, func(t *testing.T, w *world) {
						w.labelMany(count)
						w.served()
						tenants, records := w.lose(wholeCluster)
						var p *process[string]
						var journal []string
						for step := range strings.FieldsSeq(order) {
							map[string]func(){"tenants": tenants, "records": records, "start": func() { p = w.start() }}[step]()
							journal = append(journal, w.newsAfter(2*time.Hour)...)
						}
						assert.Equal(t, map[string]int{"start": count}, tally(journal))
						assert.NoError(t, p.lc.Health().SourceErr)
						w.recordsAreCurrent()

						p.stop()
						w.news()
						w.delete("t0")
						w.start()
						assert.Equal(t, 1, tally(w.news())["depart deleted"], "once the records are up to date")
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
					inWorld(t, func(t *testing.T, w *world) {
						w.labelMany(3)
						p := w.start()
						w.news()
						p.namespaces.Lag(true)
						p.store.Lag(true)
						tenants, records := w.lose(wholeCluster)
						records()
						if !tenantsAreLate {
							tenants()
						}
						map[string]*memserver.Conn{"namespaces": p.namespaces, "records": p.store}[first].Lag(false)
						journal := w.newsAfter(time.Hour)
						p.namespaces.Lag(false)
						p.store.Lag(false)
						journal = append(journal, w.newsAfter(time.Hour)...)
						tenants()
						counts := tally(append(journal, w.news()...))
						assert.Equal(t, []int{3, 3, 2}, []int{counts["start"], counts["stop restarted"] + counts["stop removed"], len(counts)}, fmt.Sprint(counts))
						w.recordsAreCurrent()
					})
				})
			}
		}
	}
}

func TestARestoredTenantThatNeverReturnsDepartsOnceConfirmed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		w.label("b", "2")
		w.served()
		_, records := w.lose(true)
		records()
		p := w.start()
		assert.Equal(t, nil, w.newsAfter(24*time.Hour))
		assert.ErrorContains(t, p.lc.Health().SourceErr, "restored from a backup")
		w.confirm(p.status("a").Err)
		w.noted("depart a 1 deselected")
		assert.Equal(t, []any{true, 1}, []any{p.status("b").Held, p.lc.Health().Held})
	})
}

func TestAMistakeInTheSelectorOffboardsNobody(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.labelMany(20)
		w.served()
		w.selector = "tenant=yse"
		for range 2 {
			p := w.start()
			assert.Equal(t, nil, w.newsAfter(24*time.Hour))
			status, health := p.status("t0"), p.lc.Health()
			assert.Equal(t, []any{lifecycle.Pending, true, false, lifecycle.Unknown}, []any{status.Phase, status.Held, status.Desired, p.lc.Desire("t0")})
			assert.Equal(t, []any{20, true, true, true}, []any{health.Held, health.Incomplete, health.Ready, p.settles()})
			assert.ErrorContains(t, status.Err, "selector")
			assert.ErrorContains(t, health.SourceErr, "held for 20 of the keys")
			assert.Equal(t, 0, p.store.Requests()["update"])
			p.stop()
		}
		command := "kubectl annotate configmaps -n system -l tenure.github.io/tenure-record=app tenure.github.io/tenure-confirmed=true --overwrite"
		assert.Equal(t, 2*25, strings.Count(w.logged(), command), "once, and then hourly")
		assert.Equal(t, 2*25, strings.Count(w.logged(), "held for 20 of the keys"))
		assert.Equal(t, 2*20, strings.Count(w.logged(), `"departure is held"`))

		w.selector = "tenant=yes"
		w.start()
		assert.Equal(t, map[string]int{"start": 20}, tally(w.news()))
	})
}

func TestAConfirmationIsForOneAccident(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		tenants := w.labelMany(20)
		w.served()
		for _, name := range tenants[:14] {
			w.unlabel(name, "")
		}
		p := w.start()
		assert.Equal(t, map[string]int{"start": 6}, tally(w.news()))
		for _, name := range tenants[:10] { // the others stay held, though they are now few
			w.label(name, "")
		}
		assert.Equal(t, map[string]int{"start": 10}, tally(w.newsAfter(time.Hour)))
		w.confirm(p.lc.Health().SourceErr)
		assert.Equal(t, map[string]int{"start": 4, "drain": 4, "stop removed": 4, "depart deselected": 4}, tally(w.news()))
		assert.Equal(t, lifecycle.Health{Running: true, Synced: true, Ready: true}, p.lc.Health())

		p.stop()
		w.news()
		w.selector = "tenant=yse"
		p = w.start()
		w.noted()
		assert.Equal(t, 16, p.lc.Health().Held)
	})
}

func TestOnlyAMajorityOfAtLeastFiveIsHeld(t *testing.T) {
	for _, test := range []struct{ all, unlabelled, deleted, held int }{
		{4, 4, 0, 0}, {5, 5, 0, 5}, {10, 5, 0, 0}, {9, 5, 0, 5}, {20, 0, 20, 0}, {20, 11, 9, 11}, {20, 10, 10, 0},
	} {
		t.Run(fmt.Sprintf("%+v", test), func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				tenants := w.labelMany(test.all)
				w.served()
				for _, name := range tenants[:test.unlabelled] {
					w.unlabel(name, "")
				}
				for _, name := range tenants[test.all-test.deleted:] {
					w.delete(name)
				}
				p := w.start()
				counts := tally(w.news())
				assert.Equal(t, []int{test.held, test.unlabelled - test.held, test.deleted},
					[]int{p.lc.Health().Held, counts["depart deselected"], counts["depart deleted"]})
			})
		})
	}
}

func TestUninstallingIsNotHeld(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		tenants := w.labelMany(20)
		w.served()
		w.start()
		w.news()
		for _, name := range tenants {
			w.unlabel(name, "")
		}
		assert.Equal(t, 20, tally(w.news())["depart deselected"])
		assert.Equal(t, 0, len(w.records()))
	})
}

func TestAHeldTenantThatIsDeletedDeparts(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.label("a", "1")
		w.labelMany(5)
		w.served()
		w.selector = "tenant=yse"
		w.start()
		w.noted()
		w.delete("a")
		w.noted("depart a 1 deleted")
	})
}
