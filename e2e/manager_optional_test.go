package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func withOptionalTimers(o *controllerruntime.Options, _ *ctrl.Options) {
	o.OptionalKinds = controllerruntime.KindsOf(&Timer{})
}

func TestManagerFollowsAnOptionalKindAsItComesAndGoes(t *testing.T) {
	t.Parallel()
	kind := newTimers(t)
	m := newManagerFixture(t, kind.addToScheme, withOptionalTimers)
	tenant, barred := m.served("a"), m.served()
	kind.allow(m, tenant)
	must(t, m.controller().Watches(&Timer{}, &handler.EnqueueRequestForObject{}).Complete(m.record()))
	m.start()
	m.awaitReconciles(tenant, "a")
	m.refused(controllerruntime.ErrKindAbsent, m.get(tenant, "hourly", &Timer{}))

	kind.install()
	kind.put(tenant, "hourly", "1h")
	m.awaitReconciles(tenant, "hourly")
	err := m.get(barred, "hourly", &Timer{})
	if errors.Is(err, controllerruntime.ErrKindAbsent) || !apierrors.IsForbidden(err) {
		t.Errorf("without the right, a read returned %v", err)
	}

	kind.uninstall()
	eventually(t, func() error {
		return differ("absent", true, errors.Is(m.get(tenant, "hourly", &Timer{}), controllerruntime.ErrKindAbsent))
	})
	m.await(tenant, lifecycle.Active)
}

func TestAnOutageOfAnOptionalKindIsNoUninstallation(t *testing.T) {
	t.Parallel()
	const (
		unserve = `{"op": "replace", "path": "/spec/versions/0/served", "value": false}`
		serve   = `[{"op": "replace", "path": "/spec/versions/0/served", "value": true}]`
		addV2   = `{"op": "add", "path": "/spec/versions/-", "value": {"name": "v2", "served": true, "storage": false,
			"schema": {"openAPIV3Schema": {"type": "object"}}}}`
	)
	var subtests sync.WaitGroup
	defer subtests.Wait()
	for words, outage := range map[string]func(*managerFixture, timers){
		"in version v2":          func(_ *managerFixture, kind timers) { kind.patchCRD("[" + unserve + "," + addV2 + "]") },
		"its objects may remain": func(_ *managerFixture, kind timers) { kind.patchCRD("[" + unserve + "]") },
		"API groups": func(m *managerFixture, _ timers) {
			m.refuseWith(http.StatusNotFound, func(req *http.Request) bool { return req.URL.Path != "/api/v1/namespaces" })
		},
	} {
		concurrently(t, &subtests, words, func(t *testing.T) {
			kind := newTimers(t)
			m := newManagerFixture(t, kind.addToScheme, withOptionalTimers, withFinalizers)
			ns := m.served()
			kind.install()
			kind.put(ns, "hourly", "1h")
			m.mayWrite(ns, "patch", kind.group, "timers")
			must(t, ctrl.NewControllerManagedBy(m.mgr).Named(m.id).For(&Timer{}).Complete(m.finalizer(&Timer{}, atOnce)))
			m.start()
			informer, err := m.mgr.GetCache().GetInformer(m.reads, &Timer{})
			must(t, err)
			var deletes atomic.Int32
			_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{DeleteFunc: func(any) {
				deletes.Add(1)
			}})
			must(t, err)
			m.awaitFinalizers(ns, kind.resource("v1"), "hourly "+ourFinalizer)

			outage(m, kind)
			eventually(t, func() error {
				m.proxy.EndWatches()
				return differ("status says why", true, strings.Contains(fmt.Sprint(m.lc.Health().SourceErr), words))
			})
			m.await(ns, lifecycle.Degraded)
			must(t, m.get(ns, "hourly", &Timer{}))
			m.unlabel(ns)
			eventually(t, func() error {
				status, _ := m.lc.Status(ns)
				hasFailed := status.Draining && strings.Contains(fmt.Sprint(status.Err), "drain: Timer")
				return differ("the drain has failed", true, hasFailed)
			})

			m.refuse.Store(nil)
			kind.patchCRD(serve)
			m.await(ns, lifecycle.Stopped)
			m.awaitFinalizers(ns, kind.resource("v1"))
			must(t, differ("deletes", 0, deletes.Load()))
		})
	}
}

func TestAManagerStartsWhileAnOptionalKindsAPIIsDown(t *testing.T) {
	t.Parallel()
	kind := newTimers(t)
	m := newManagerFixture(t, kind.addToScheme, withOptionalTimers)
	ns := m.served("a")
	kind.install()
	kind.put(ns, "hourly", "1h")
	kind.allow(m, ns)
	m.refuseWith(http.StatusServiceUnavailable, func(req *http.Request) bool {
		return strings.HasPrefix(req.URL.Path, "/apis")
	})
	must(t, m.controller().Watches(&Timer{}, &handler.EnqueueRequestForObject{}).Complete(m.record()))
	_, err := m.mgr.GetCache().GetInformer(m.reads, &Timer{})
	must(t, err)
	m.refuseWith(http.StatusServiceUnavailable, func(req *http.Request) bool {
		return strings.Contains(req.URL.Path, kind.group)
	})
	m.start()
	m.awaitReconciles(ns, "a")
	eventually(t, func() error {
		return differ("status names the kind", true,
			strings.Contains(fmt.Sprint(m.lc.Health().SourceErr), "Timer."+kind.group))
	})
	err = m.get(ns, "hourly", &Timer{})
	m.refused(informerset.ErrNotSynced, err)
	must(t, differ("absent", false, errors.Is(err, controllerruntime.ErrKindAbsent)))

	m.refuse.Store(nil)
	m.awaitReconciles(ns, "hourly")
	eventually(t, func() error { return m.lc.Health().SourceErr })
}

func TestAnOptionalKindsUnservedVersionIsAbsentBesideOneThatIsWatched(t *testing.T) {
	t.Parallel()
	kind := newTimers(t)
	m := newManagerFixture(t, kind.addToScheme, withOptionalTimers)
	ns := m.served()
	kind.install()
	kind.put(ns, "hourly", "1h")
	kind.allow(m, ns)
	m.start()
	eventually(t, func() error { return m.get(ns, "hourly", &Timer{}) })
	older := &unstructured.Unstructured{Object: map[string]any{"apiVersion": kind.group + "/v1beta1", "kind": "Timer"}}
	m.refused(controllerruntime.ErrKindAbsent, m.get(ns, "hourly", older))
}
