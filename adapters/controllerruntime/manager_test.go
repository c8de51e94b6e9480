package controllerruntime_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/offboard"
)

func TestAManagerWithAnElectionStopsAtADeadlineBeforeItsCachesHaveSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, config := newRig(t, rigOptions{})
		opts := managerOptions()
		opts.LeaderElection = true
		opts.LeaderElectionNamespace = "hung"
		opts.LeaderElectionID = "operator"
		mgr, err := r.tenants.NewManager(config, opts)
		must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		must(t, mgr.Start(ctx))
	})
}

// A slowMapper takes a second to discover ConfigMaps.
type slowMapper struct{ meta.RESTMapper }

func (m slowMapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	if kind.Kind == "ConfigMap" {
		time.Sleep(time.Second)
	}
	return m.RESTMapper.RESTMapping(kind, versions...)
}

// A slowToStop is a runnable that does nothing, and takes a while to stop.
type slowToStop struct{ isElected bool }

func (s slowToStop) NeedLeaderElection() bool { return s.isElected }

func (slowToStop) Start(ctx context.Context) error {
	<-ctx.Done()
	time.Sleep(300 * time.Millisecond)
	return nil
}

func TestAControllerThatIsStoppedBeforeItHasNamedItsKindsLetsNoDrainSucceed(t *testing.T) {
	t.Run("the context ends before the caches have synced", func(t *testing.T) { testStopBeforeKindsAreNamed(t, nil) })
	t.Run("a runnable fails", func(t *testing.T) { testStopBeforeKindsAreNamed(t, errors.New("boom")) })
}

// testStopBeforeKindsAreNamed stops the manager with failure, or through its context if that is nil.
func testStopBeforeKindsAreNamed(t *testing.T, failure error) {
	hangInOne := lifecycle.Funcs[string]{Add: func(ctx context.Context, namespace string) error {
		if namespace == "hung" {
			<-ctx.Done()
		}
		return ctx.Err()
	}}
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("ConfigMap"), meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Pod"), meta.RESTScopeNamespace)
	var hasDeparted atomic.Bool
	opts := rigOptions{
		tenants: controllerruntime.Options{
			Finalizers:  []string{"example.com/x"},
			GracePeriod: time.Millisecond,
			Before:      hangInOne,
			Departed: func(context.Context, offboard.Departure[string]) error {
				hasDeparted.Store(true)
				return nil
			},
		},
		cache: cache.Options{Mapper: slowMapper{mapper}},
	}
	withManager(t, opts, func(t *testing.T, r *rig) {
		r.server.putConfigMap("a", "x", "example.com/x")
		r.addController(r.logRequest)
		// One kind is known from the start, as in an operator that has an index.
		pods := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}}
		must(t, r.cache.IndexField(t.Context(), pods, "name", byName))
		// The controller starts while the first of these stops, and the drain runs on during the second.
		must(t, r.mgr.Add(slowToStop{isElected: false}))
		must(t, r.mgr.Add(slowToStop{isElected: true}))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		stopped := make(chan error)
		go func() { stopped <- r.mgr.Start(ctx) }()
		r.sink = <-r.sinks
		r.addTenant("a")
		if failure == nil {
			r.addTenant("hung")
		}
		r.sink.Synced()
		time.Sleep(100 * time.Millisecond)
		r.deselect("a")
		time.Sleep(100 * time.Millisecond)

		if failure == nil {
			cancel()
		} else {
			must(t, r.mgr.Add(manager.RunnableFunc(func(context.Context) error { return failure })))
		}
		if err := <-stopped; !errors.Is(err, failure) {
			t.Errorf("the manager returned %v, want %v", err, failure)
		}
		r.settle()
		if left := r.server.finalizersOf("a", "x"); hasDeparted.Load() && len(left) > 0 {
			t.Errorf("the tenant has departed, and the finalizers %q are left", left)
		}
	})
}
