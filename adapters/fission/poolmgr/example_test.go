package poolmgr_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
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
	cluster := fixture.ClusterWith(`{"apiVersion": "fission.io/v1", "kind": "Environment",
		"metadata": {"namespace": "team-a", "name": "python"}, "spec": {"version": 3, "poolsize": 2}}`)
	shared, err := executor.NewShared(cluster, fission.Settings{})
	fixture.Check(err)
	host := make(narrator, 1)
	pools, err := poolmgr.New(shared, host, poolmgr.Options{})
	fixture.Check(err)
	fixture.Check(pools.AddNamespace(context.Background(), "team-a"))
	fmt.Println(<-host)
	fixture.Check(pools.Close())
	fmt.Println(<-host)
	// Output:
	// keep 2 python pods warm in team-a
	// team-a stopped: shutdown
}
