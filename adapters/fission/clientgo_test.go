package fission_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/listers"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/internal/assert"
)

func TestAListerGivesTheForksOwnType(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kube := fake.NewClientset()
		shared, err := executor.NewShared(fission.ClusterOf(forkClientset{}, kube.CoreV1(), kube.AppsV1()),
			fission.Settings{})
		assert.NoError(t, err)
		pools, err := poolmgr.New(shared, &forkHost{}, poolmgr.Options{})
		assert.NoError(t, err)
		fixture.Add(t, pools, "blue")
		newLister := func(indexer cache.Indexer) listers.ResourceIndexer[*forkEnvironment] {
			return listers.New[*forkEnvironment](indexer, schema.GroupResource{Resource: "environments"})
		}
		all, err := fission.Lister(shared.Environments(), "blue", newLister)
		assert.NoError(t, err)
		own := listers.NewNamespaced(all, "blue")
		env, err := own.Get("python")
		assert.NoError(t, err)
		assert.Equal(t, "a GPU", env.Spec.GPU)
		for _, lister := range []listers.ResourceIndexer[*forkEnvironment]{all, own} {
			listed, err := lister.List(labels.Everything())
			assert.NoError(t, err)
			assert.Equal(t, []*forkEnvironment{env}, listed)
		}
		_, err = fission.Lister(shared.Environments(), "stranger", newLister)
		assert.Equal(t, true, errors.Is(err, informerset.ErrNotWatched))
	})
}

func TestAHandlerReceivesOriginalsInARunningNamespaceAndNothingAtItsStop(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		shared, err := executor.NewShared(r.Fission(), fission.Settings{})
		assert.NoError(t, err)
		pools, err := poolmgr.New(shared, &forkHost{}, poolmgr.Options{})
		assert.NoError(t, err)
		record := func(verb string, obj any) {
			fn := obj.(*unstructured.Unstructured)
			pools.Go(fn.GetNamespace(), func(ctx context.Context) {
				_ = r.Record(ctx, "%s %s %d", verb, fn.GetName(), fn.GetGeneration())
			})
		}
		handler := cache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { record("add", obj) },
			UpdateFunc: func(old, _ any) { record("update from", old) },
			DeleteFunc: func(obj any) {
				_ = r.Record(t.Context(), "delete %s", obj.(*unstructured.Unstructured).GetName())
			},
		}
		assert.NoError(t, fission.Handle(pools, shared.Functions(), handler))
		r.Store("Function", "blue", "f", "spec: {}")
		fixture.Add(t, pools, "blue")
		r.Expect(t, "add f 1")
		r.Apply("Function", "blue", "f", "spec: {retainPods: 1}")
		fixture.Remove(t, pools, "blue")
		r.Expect(t, "update from f 1")
		fixture.Add(t, pools, "blue")
		r.Expect(t, "add f 2")
		r.Delete("Function", "blue", "f")
		r.Expect(t, "delete f")
		assert.ErrorContains(t, fission.Handle(pools, shared.Functions(), handler), "before the first namespace")
	})
}
