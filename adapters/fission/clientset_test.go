package fission_test

import (
	"context"
	"testing"
	"testing/synctest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/internal/assert"
)

// The types below have the shape of a fork's generated clientset.

type generatedList[Spec any] struct {
	metav1.TypeMeta
	metav1.ListMeta
	Items []generated[Spec]
}

func (l *generatedList[Spec]) DeepCopyObject() runtime.Object { return l }

type generatedClient[Spec any] []generated[Spec]

func (c generatedClient[Spec]) List(context.Context, metav1.ListOptions) (*generatedList[Spec], error) {
	return &generatedList[Spec]{Items: c}, nil
}

func (generatedClient[Spec]) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewFake(), nil
}

type timeTriggerSpec struct{ Cron string }

type forkClientset struct{}

func (forkClientset) Functions(string) generatedClient[struct{}]    { return nil }
func (forkClientset) Packages(string) generatedClient[struct{}]     { return nil }
func (forkClientset) HTTPTriggers(string) generatedClient[struct{}] { return nil }

func (forkClientset) Environments(namespace string) generatedClient[forkEnvironmentSpec] {
	return generatedClient[forkEnvironmentSpec]{{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "python", UID: "1"},
		Spec:       forkEnvironmentSpec{Version: 3, Poolsize: 2, GPU: "a GPU"},
	}}
}

func (forkClientset) TimeTriggers(namespace string) generatedClient[timeTriggerSpec] {
	return generatedClient[timeTriggerSpec]{{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "hourly", UID: "2"},
		Spec:       timeTriggerSpec{Cron: "@every 1h"},
	}}
}

func TestAForkPassesItsTypedClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kube, host := fake.NewClientset(), &forkHost{}
		shared, err := executor.NewShared(fission.ClusterOf(forkClientset{}, kube.CoreV1(), kube.AppsV1()),
			fission.Settings{})
		assert.NoError(t, err)
		pools, err := poolmgr.New(shared, host, poolmgr.Options{})
		assert.NoError(t, err)
		defer pools.Close()
		if err := pools.AddNamespace(t.Context(), "blue"); err != nil {
			t.Fatal(err)
		}
		host.Expect(t, "2 pods with a GPU")
	})
}
