package resolver_test

import (
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestLabelledNamespaceBecomesActiveByWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		r := run(t, lifecycle.DispatchRemove, c.source())
		assert.Equal(t, true, r.Synced())
		c.put("a", "1", blue)
		c.put("other", "1", nil)
		r.expect("start a1")
		r.expectLive("a")
		status, _ := r.lc.Status("a")
		assert.Equal(t, lifecycle.Active, status.Phase)

		time.Sleep(10 * time.Minute) // a server would end the watch by then
		assert.Equal(t, map[string]int{"list": 1, "watch": 1}, c.Requests())
	})
}

func TestSelectorsAreKubectls(t *testing.T) {
	for expression, want := range map[string][]string{
		"":                    {"blue", "red", "none", "kube-system"},
		"team":                {"blue", "red"},
		"!team":               {"none", "kube-system"},
		"team in (red,green)": {"red"},
		"team,team!=red":      {"blue"},
	} {
		t.Run(expression, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster()
				c.put("blue", "1", blue)
				c.put("red", "1", map[string]string{"team": "red"})
				c.put("none", "1", nil)
				run(t, lifecycle.DispatchRemove, resolver.Namespaces(c.Namespaces(), expression)).expectLive(want...)
			})
		})
	}
}

func TestRelabelledNamespaceIsNeverSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.put("a", "1", blue)
		r := run(t, lifecycle.DispatchRemove, c.source())
		r.expect("start a1")
		c.put("a", "1", nil)
		r.expect("stop a1: removed")
		r.expectLive()
		c.put("a", "1", blue)
		r.expect("start a1")

		c.put("a", "1", nil)
		c.put("a", "1", blue)
		r.expect("stop a1: removed", "start a1")
		r.expectLive("a")
	})
}

func TestRecreatedNamespaceGetsANewRun(t *testing.T) {
	for name, removal := range strategies {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster()
				c.put("a", "1", blue)
				r := run(t, removal, c.source())
				r.expect("start a1")
				c.delete("a")
				c.put("a", "2", blue)
				r.expect("stop a1: removed", "start a2")
				c.delete("a")
				r.expect("stop a2: removed")
				r.expectLive()
			})
		})
	}
}

func TestTrackOnlyDropsAnUnlabelledNamespaceButRunsItUntilDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.put("a", "1", blue)
		r := run(t, lifecycle.TrackOnly, c.source())
		c.put("a", "1", nil)
		r.expectLive()
		assert.Equal(t, false, r.Has("a"))
		c.put("a", "1", blue)
		r.expectLive("a")
		c.put("a", "1", nil)
		r.expect("start a1")
		c.delete("a")
		r.expect("stop a1: removed")
	})
}

func TestTerminatingOrAnnotatedNamespaceKeepsItsRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.put("a", "1", blue)
		r := run(t, lifecycle.DispatchRemove, c.source())
		ns := namespace("a", "1", blue)
		ns.Annotations = map[string]string{"note": "new"}
		c.Put(ns)
		ns.DeletionTimestamp = &metav1.Time{Time: time.Now()}
		ns.Status.Phase = corev1.NamespaceTerminating
		c.Put(ns)
		r.expect("start a1")
		r.expectLive("a")
	})
}

func TestPinnedNamespaceNeverRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.put("a", "1", nil)
		r := run(t, lifecycle.DispatchRemove, c.source(), resolver.Static("a"))
		r.expect("start a")
		c.put("a", "1", blue)
		r.expect()
		c.put("a", "1", nil)
		r.expect()
		r.expectLive("a")
	})
}

func TestSourceSaysNothingUntilItCanList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.put("a", "1", blue)
		c.forbid()
		r := run(t, lifecycle.DispatchRemove, c.source())
		time.Sleep(time.Minute)
		r.expectLive()
		health := r.lc.Health()
		assert.Equal(t, false, r.Synced() || health.Synced)
		assert.Equal(t, true, apierrors.IsForbidden(health.SourceErr))
		c.Fail(nil)
		assert.NoError(t, r.lc.WaitReady(t.Context()))
		assert.NoError(t, r.lc.Health().SourceErr)
		r.expectLive("a")
	})
}

func TestSourceKeepsItsAnswerThroughAnOutageThenCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		for _, name := range []string{"kept", "deleted", "recreated", "unlabelled"} {
			c.put(name, "1", blue)
		}
		r := run(t, lifecycle.TrackOnly, c.source())
		r.expect("start kept1", "start deleted1", "start recreated1", "start unlabelled1")
		c.forbid()
		c.delete("deleted")
		c.delete("recreated")
		c.put("recreated", "2", blue)
		c.delete("unlabelled")
		c.put("unlabelled", "2", nil)
		time.Sleep(time.Minute)
		r.expect()
		r.expectLive("kept", "deleted", "recreated", "unlabelled")
		assert.Equal(t, true, r.Synced())
		assert.Equal(t, true, apierrors.IsForbidden(r.lc.Health().SourceErr))

		c.Fail(nil)
		time.Sleep(30 * time.Second)
		r.expect("stop deleted1: removed", "stop recreated1: restarted", "start recreated2", "stop unlabelled1: removed")
		r.expectLive("kept", "recreated")
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}
