package resolver_test

import (
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// A cluster is a server, and the connection of the source under test.
type cluster struct {
	*memserver.Server
	*memserver.Conn
}

func newCluster() cluster {
	server := memserver.New("uid")
	return cluster{server, server.Connect()}
}

func (c cluster) source() lifecycle.Source[string] {
	return resolver.Namespaces(c.Namespaces(), selector)
}

// forbid refuses the source's requests, after which it must list again.
func (c cluster) forbid() { c.Fail(apierrors.NewForbidden(corev1.Resource("namespaces"), "", errBoom)) }

func namespace(name string, uid types.UID, labels map[string]string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, UID: uid, Labels: labels}}
}

func (c cluster) put(name string, uid types.UID, labels map[string]string) {
	c.Put(namespace(name, uid, labels))
}

func (c cluster) terminate(name string, uid types.UID, labels map[string]string) {
	ns := namespace(name, uid, labels)
	ns.DeletionTimestamp, ns.Status.Phase = &metav1.Time{Time: time.Now()}, corev1.NamespaceTerminating
	c.Put(ns)
}

func (c cluster) delete(name string) { c.Remove(namespace(name, "", nil)) }

func TestLabelledNamespaceBecomesActiveByWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		r := run(t, lifecycle.DispatchRemove, c.source())
		assert.Equal(t, true, r.Synced())
		c.put("a", "1", blue)
		c.put("other", "1", nil)
		r.noted("start a1")
		r.live("a")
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
				run(t, lifecycle.DispatchRemove, resolver.Namespaces(c.Namespaces(), expression)).live(want...)
			})
		})
	}
}

func TestRelabelledNamespaceIsNeverSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.put("a", "1", blue)
		r := run(t, lifecycle.DispatchRemove, c.source())
		r.noted("start a1")
		c.put("a", "1", nil)
		r.noted("stop a1: removed")
		r.live()
		c.put("a", "1", blue)
		r.noted("start a1")

		c.put("a", "1", nil)
		c.put("a", "1", blue)
		r.noted("stop a1: removed", "start a1")
		r.live("a")
	})
}

func TestRecreatedNamespaceGetsANewRun(t *testing.T) {
	for name, removal := range strategies {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster()
				c.put("a", "1", blue)
				r := run(t, removal, c.source())
				r.noted("start a1")
				c.delete("a")
				c.put("a", "2", blue)
				r.noted("stop a1: removed", "start a2")
				c.delete("a")
				r.noted("stop a2: removed")
				r.live()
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
		r.live()
		assert.Equal(t, false, r.Has("a"))
		c.put("a", "1", blue)
		r.live("a")
		c.put("a", "1", nil)
		r.noted("start a1")
		c.delete("a")
		r.noted("stop a1: removed")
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
		ns.DeletionTimestamp, ns.Status.Phase = &metav1.Time{Time: time.Now()}, corev1.NamespaceTerminating
		c.Put(ns)
		r.noted("start a1")
		r.live("a")
	})
}

func TestPinnedNamespaceNeverRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.put("a", "1", nil)
		r := run(t, lifecycle.DispatchRemove, c.source(), resolver.Static("a"))
		r.noted("start a")
		c.put("a", "1", blue)
		r.noted()
		c.put("a", "1", nil)
		r.noted()
		r.live("a")
	})
}

func TestSourceSaysNothingUntilItCanList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.put("a", "1", blue)
		c.forbid()
		r := run(t, lifecycle.DispatchRemove, c.source())
		time.Sleep(time.Minute)
		r.live()
		health := r.lc.Health()
		assert.Equal(t, false, r.Synced() || health.Synced)
		assert.Equal(t, true, apierrors.IsForbidden(health.SourceErr))
		c.Fail(nil)
		assert.NoError(t, r.lc.WaitReady(t.Context()))
		assert.NoError(t, r.lc.Health().SourceErr)
		r.live("a")
	})
}

func TestSourceKeepsItsAnswerThroughAnOutageThenCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		for _, name := range []string{"kept", "deleted", "recreated", "unlabelled"} {
			c.put(name, "1", blue)
		}
		r := run(t, lifecycle.TrackOnly, c.source())
		r.noted("start kept1", "start deleted1", "start recreated1", "start unlabelled1")
		c.forbid()
		c.delete("deleted")
		c.delete("recreated")
		c.put("recreated", "2", blue)
		c.delete("unlabelled")
		c.put("unlabelled", "2", nil)
		time.Sleep(time.Minute)
		r.noted()
		r.live("kept", "deleted", "recreated", "unlabelled")
		assert.Equal(t, true, r.Synced())
		assert.Equal(t, true, apierrors.IsForbidden(r.lc.Health().SourceErr))

		c.Fail(nil)
		time.Sleep(30 * time.Second)
		r.noted("stop deleted1: removed", "stop recreated1: restarted", "start recreated2", "stop unlabelled1: removed")
		r.live("kept", "recreated")
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}
