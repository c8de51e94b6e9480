package resolver_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// A cluster is a fake clientset whose namespace client can lose its rights.
type cluster struct {
	t         *testing.T
	clientset *fake.Clientset

	mu        sync.Mutex
	forbidden bool
	watch     watch.Interface
}

func newCluster(t *testing.T) *cluster { return &cluster{t: t, clientset: fake.NewSimpleClientset()} }

func (c *cluster) source() lifecycle.Source[string] { return resolver.Namespaces(c, selector) }

func (c *cluster) List(ctx context.Context, opts metav1.ListOptions) (*corev1.NamespaceList, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.forbidden {
		return nil, apierrors.NewForbidden(corev1.Resource("namespaces"), "", errBoom)
	}
	return c.clientset.CoreV1().Namespaces().List(ctx, opts)
}

func (c *cluster) Watch(ctx context.Context, opts metav1.ListOptions) (_ watch.Interface, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.forbidden {
		return nil, apierrors.NewForbidden(corev1.Resource("namespaces"), "", errBoom)
	}
	c.watch, err = c.clientset.CoreV1().Namespaces().Watch(ctx, opts)
	return c.watch, err
}

func (c *cluster) forbid(forbidden bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.forbidden = forbidden; forbidden && c.watch != nil {
		c.watch.Stop()
	}
}

func namespace(name string, uid types.UID, labels map[string]string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, UID: uid, Labels: labels}}
}

func (c *cluster) create(name string, uid types.UID, labels map[string]string) {
	c.t.Helper()
	_, err := c.clientset.CoreV1().Namespaces().Create(c.t.Context(), namespace(name, uid, labels), metav1.CreateOptions{})
	assert.NoError(c.t, err)
}

func (c *cluster) update(ns *corev1.Namespace) {
	c.t.Helper()
	_, err := c.clientset.CoreV1().Namespaces().Update(c.t.Context(), ns, metav1.UpdateOptions{})
	assert.NoError(c.t, err)
}

func (c *cluster) delete(name string) {
	c.t.Helper()
	assert.NoError(c.t, c.clientset.CoreV1().Namespaces().Delete(c.t.Context(), name, metav1.DeleteOptions{}))
}

func TestLabelledNamespaceBecomesActiveByWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		r := run(t, lifecycle.DispatchRemove, resolver.Namespaces(c.clientset.CoreV1().Namespaces(), selector))
		assert.Equal(t, true, r.Synced())
		c.create("a", "1", blue)
		c.create("other", "1", nil)
		r.noted("start a1")
		r.live("a")
		status, _ := r.lc.Status("a")
		assert.Equal(t, lifecycle.Active, status.Phase)

		time.Sleep(10 * time.Minute) // a server would end the watch by then
		var verbs []string
		for _, action := range c.clientset.Actions() {
			verbs = append(verbs, action.GetVerb())
		}
		assert.Equal(t, []string{"list", "watch", "create", "create"}, verbs)
	})
}

func TestSelectorsAreKubectls(t *testing.T) {
	for expression, want := range map[string][]string{
		"":                    {"blue", "red", "none"},
		"team":                {"blue", "red"},
		"!team":               {"none"},
		"team in (red,green)": {"red"},
		"team,team!=red":      {"blue"},
	} {
		t.Run(expression, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster(t)
				c.create("blue", "1", blue)
				c.create("red", "1", map[string]string{"team": "red"})
				c.create("none", "1", nil)
				run(t, lifecycle.DispatchRemove, resolver.Namespaces(c, expression)).live(want...)
			})
		})
	}
}

func TestRelabelledNamespaceIsNeverSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		c.create("a", "1", blue)
		r := run(t, lifecycle.DispatchRemove, c.source())
		r.noted("start a1")
		c.update(namespace("a", "1", nil))
		r.noted("stop a1: removed")
		r.live()
		c.update(namespace("a", "1", blue))
		r.noted("start a1")

		c.update(namespace("a", "1", nil))
		c.update(namespace("a", "1", blue))
		r.noted("stop a1: removed", "start a1")
		r.live("a")
	})
}

func TestRecreatedNamespaceGetsANewRun(t *testing.T) {
	for name, removal := range strategies {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster(t)
				c.create("a", "1", blue)
				r := run(t, removal, c.source())
				r.noted("start a1")
				c.delete("a")
				c.create("a", "2", blue)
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
		c := newCluster(t)
		c.create("a", "1", blue)
		r := run(t, lifecycle.TrackOnly, c.source())
		c.update(namespace("a", "1", nil))
		r.live()
		assert.Equal(t, false, r.Has("a"))
		c.update(namespace("a", "1", blue))
		r.live("a")
		c.update(namespace("a", "1", nil))
		r.noted("start a1")
		c.delete("a")
		r.noted("stop a1: removed")
	})
}

func TestTerminatingOrAnnotatedNamespaceKeepsItsRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		c.create("a", "1", blue)
		r := run(t, lifecycle.DispatchRemove, c.source())
		ns := namespace("a", "1", blue)
		ns.Annotations = map[string]string{"note": "new"}
		c.update(ns)
		ns.DeletionTimestamp, ns.Status.Phase = &metav1.Time{Time: time.Now()}, corev1.NamespaceTerminating
		c.update(ns)
		r.noted("start a1")
		r.live("a")
	})
}

func TestPinnedNamespaceNeverRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		c.create("a", "1", nil)
		r := run(t, lifecycle.DispatchRemove, c.source(), resolver.Static("a"))
		r.noted("start a")
		c.update(namespace("a", "1", blue))
		r.noted()
		c.update(namespace("a", "1", nil))
		r.noted()
		r.live("a")
	})
}

func TestSourceSaysNothingUntilItCanList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		c.create("a", "1", blue)
		c.forbid(true)
		r := run(t, lifecycle.DispatchRemove, c.source())
		time.Sleep(time.Minute)
		r.live()
		health := r.lc.Health()
		assert.Equal(t, false, r.Synced() || health.Synced)
		assert.Equal(t, true, apierrors.IsForbidden(health.SourceErr))
		c.forbid(false)
		assert.NoError(t, r.lc.WaitReady(t.Context()))
		assert.NoError(t, r.lc.Health().SourceErr)
		r.live("a")
	})
}

func TestSourceKeepsItsAnswerThroughAnOutageThenCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t)
		for _, name := range []string{"kept", "deleted", "recreated", "unlabelled"} {
			c.create(name, "1", blue)
		}
		r := run(t, lifecycle.TrackOnly, c.source())
		r.noted("start kept1", "start deleted1", "start recreated1", "start unlabelled1")
		c.forbid(true)
		c.delete("deleted")
		c.delete("recreated")
		c.create("recreated", "2", blue)
		c.delete("unlabelled")
		c.create("unlabelled", "2", nil)
		time.Sleep(time.Minute)
		r.noted()
		r.live("kept", "deleted", "recreated", "unlabelled")
		assert.Equal(t, true, r.Synced())
		assert.Equal(t, true, apierrors.IsForbidden(r.lc.Health().SourceErr))

		c.forbid(false)
		time.Sleep(30 * time.Second)
		r.noted("stop deleted1: removed", "stop recreated1: replaced", "start recreated2", "stop unlabelled1: removed")
		r.live("kept", "recreated")
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}
