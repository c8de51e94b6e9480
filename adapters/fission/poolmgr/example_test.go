package poolmgr_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/fake"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/lifecycle"
)

// A narrator is a Host that says what a real one would do.
type narrator chan string

func (n narrator) EnsurePool(_ context.Context, pool poolmgr.Pool) error {
	n <- fmt.Sprintf("keep %d %s pods warm in %s", pool.Size, pool.Environment.Name, pool.Namespace)
	return nil
}

func (n narrator) DeletePool(_ context.Context, pool poolmgr.Pool) error {
	n <- "delete the pool of " + pool.Environment.Name
	return nil
}

func (n narrator) DeletePod(_ context.Context, pod *corev1.Pod) error {
	n <- "delete " + pod.Name
	return nil
}

func (n narrator) NamespaceStopped(_ context.Context, namespace string, cause lifecycle.Cause) error {
	n <- namespace + " stopped: " + cause.String()
	return nil
}

func Example() {
	client := fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{
		{Group: "fission.io", Version: "v1", Resource: "functions"}:    "FunctionList",
		{Group: "fission.io", Version: "v1", Resource: "environments"}: "EnvironmentList",
		{Group: "apps", Version: "v1", Resource: "replicasets"}:        "ReplicaSetList",
		{Version: "v1", Resource: "pods"}:                              "PodList",
	}, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "fission.io/v1", "kind": "Environment",
		"metadata": map[string]any{"namespace": "team-a", "name": "python"},
		"spec":     map[string]any{"version": int64(3), "poolsize": int64(2)},
	}})

	shared, err := executor.NewShared(fission.Cluster{Client: client}, fission.Settings{})
	if err != nil {
		panic(err)
	}
	host := make(narrator, 1)
	pools, err := poolmgr.New(shared, host, poolmgr.Options{})
	if err != nil {
		panic(err)
	}
	if err := pools.AddNamespace(context.Background(), "team-a"); err != nil {
		panic(err)
	}
	fmt.Println(<-host)
	if err := pools.Close(); err != nil {
		panic(err)
	}
	fmt.Println(<-host)
	// Output:
	// keep 2 python pods warm in team-a
	// team-a stopped: shutdown
}
