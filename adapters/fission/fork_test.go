package fission_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
)

// generated has the shape of a kind in a fork's API package.
type generated[Spec any] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec `json:"spec"`
}

func (g *generated[Spec]) DeepCopyObject() runtime.Object {
	return &generated[Spec]{g.TypeMeta, *g.DeepCopy(), g.Spec}
}

type (
	forkFunction        = generated[struct{}]
	forkEnvironment     = generated[forkEnvironmentSpec]
	forkEnvironmentSpec struct {
		Version  int    `json:"version"`
		Poolsize int    `json:"poolsize"`
		GPU      string `json:"gpu"` // unknown to the adapters
	}
)

// A forkFactory works like a generated one: it runs one informer for each type
// that was asked for.
type forkFactory struct {
	objects   []runtime.Object
	informers map[string]cache.SharedIndexInformer
	started   map[string]bool
	running   *atomic.Int32
	wg        sync.WaitGroup
}

type listOnly struct{ *cache.ListWatch }

func (listOnly) IsWatchListSemanticsUnSupported() bool { return true }

func informerFor[T runtime.Object](example T) func(*forkFactory) cache.SharedIndexInformer {
	return func(f *forkFactory) cache.SharedIndexInformer {
		kind := fmt.Sprintf("%T", example)
		if f.informers[kind] == nil {
			list := &metav1.List{}
			for _, obj := range f.objects {
				if _, ok := obj.(T); ok {
					list.Items = append(list.Items, runtime.RawExtension{Object: obj})
				}
			}
			// The informer needs a resync period. Without one, client-go v0.34 stops synctest's clock.
			f.informers[kind] = cache.NewSharedIndexInformer(listOnly{&cache.ListWatch{
				ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
					return list, nil
				},
				WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
					return watch.NewFake(), nil
				},
			}}, example, time.Hour, cache.Indexers{})
		}
		return f.informers[kind]
	}
}

func (f *forkFactory) Start(stop <-chan struct{}) {
	for kind, informer := range f.informers {
		if !f.started[kind] {
			f.started[kind] = true
			f.running.Add(1)
			f.wg.Go(func() {
				defer f.running.Add(-1)
				informer.Run(stop)
			})
		}
	}
}

func (f *forkFactory) Shutdown() { f.wg.Wait() }

type forkHost struct{ fixture.Calls }

func (h *forkHost) EnsurePool(ctx context.Context, pool poolmgr.Pool) error {
	return h.Record(ctx, "%d pods with %s", pool.Size, pool.Environment.Original.(*forkEnvironment).Spec.GPU)
}

func (h *forkHost) DeletePool(ctx context.Context, _ poolmgr.Pool) error {
	return h.Record(ctx, "delete pool")
}

func (h *forkHost) DeletePod(ctx context.Context, _ *corev1.Pod) error {
	return h.Record(ctx, "delete pod")
}

func TestAForkPassesItsOwnTypesAndFactories(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int32
		factories := informerset.NewFactories(func(namespace string) (*forkFactory, error) {
			meta := metav1.ObjectMeta{Namespace: namespace, Name: "x",
				Labels: map[string]string{"executorType": "poolmgr"}}
			return &forkFactory{
				informers: map[string]cache.SharedIndexInformer{}, started: map[string]bool{}, running: &running,
				objects: []runtime.Object{
					&forkEnvironment{ObjectMeta: meta, Spec: forkEnvironmentSpec{Version: 3, Poolsize: 2, GPU: "t4"}},
					&forkFunction{ObjectMeta: meta},
					&corev1.Pod{ObjectMeta: meta},
					&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "foreign"}},
				},
			}, nil
		})
		shared, err := executor.NewShared(fission.Cluster{
			Functions:    fission.FromFactory[*fission.Function](factories, informerFor(&forkFunction{})),
			Environments: fission.FromFactory[*fission.Environment](factories, informerFor(&forkEnvironment{})),
			Pods:         fission.FromFactory[*corev1.Pod](factories, informerFor(&corev1.Pod{})),
			Deployments:  fission.FromFactory[*appsv1.Deployment](factories, informerFor(&appsv1.Deployment{})),
			ReplicaSets:  fission.FromFactory[*appsv1.ReplicaSet](factories, informerFor(&appsv1.ReplicaSet{})),
		}, fission.Settings{})
		assert.NoError(t, err)
		host := &forkHost{}
		pools, err := poolmgr.New(shared, host, poolmgr.Options{})
		assert.NoError(t, err)
		for range 2 {
			fixture.Add(t, pools, "a")
			host.Expect(t, "2 pods with t4")
			fn, err := shared.Functions().Get("a", "x")
			assert.NoError(t, err)
			if _, ok := fn.Original.(*forkFunction); !ok {
				t.Errorf("Original is a %T, want the fork's type", fn.Original)
			}
			_, own := pools.Pod("a", "x")
			_, foreign := pools.Pod("a", "foreign")
			if own != nil || foreign == nil {
				t.Errorf("pod lookups gave %v and %v, want only the first to succeed", own, foreign)
			}
			before := running.Load()
			fixture.Remove(t, pools, "a")
			if after := running.Load(); before != 5 || after != 0 {
				t.Errorf("%d informers ran before the removal and %d after, want 5 and 0", before, after)
			}
			host.Expect(t, "stopped a: removed")
		}
	})
}
