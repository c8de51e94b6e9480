package newdeploy_test

import (
	"context"
	"fmt"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/adapters/fission/newdeploy"
	"github.com/tenure/tenure/lifecycle"
)

// printer is a host that does nothing but report.
type printer struct{ deployed chan string }

func (p printer) Deploy(_ context.Context, w deployer.Workload, change deployer.Change) error {
	p.deployed <- fmt.Sprint(change, " ", w.Name, " on ", w.Environment.Spec.Runtime.Image)
	return nil
}

func (printer) Undeploy(context.Context, deployer.Workload) error { return nil }

func (printer) NamespaceStopped(_ context.Context, namespace string, cause lifecycle.Cause) error {
	fmt.Println("stopped", namespace+":", cause)
	return nil
}

func Example() {
	cluster := fixture.ClusterWith(
		`{"apiVersion": "fission.io/v1", "kind": "Environment", "metadata": {"namespace": "shop", "name": "go"},
		"spec": {"runtime": {"image": "go-env"}}}`,
		`{"apiVersion": "fission.io/v1", "kind": "Function", "metadata": {"namespace": "shop", "name": "cart", "uid": "1"},
		"spec": {"environment": {"name": "go"}, "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "newdeploy"}}}}`,
	)
	shared, err := executor.NewShared(cluster, fission.Settings{})
	fixture.Check(err)
	host := printer{deployed: make(chan string)}
	manager, err := newdeploy.New(shared, host, deployer.Options{})
	fixture.Check(err)

	ctx := context.Background()
	fixture.Check(manager.AddNamespace(ctx, "shop"))
	fmt.Println(<-host.deployed)
	fixture.Check(manager.RemoveNamespace(ctx, "shop"))
	fixture.Check(manager.Close())
	// Output:
	// Create newdeploy-cart-shop-1 on go-env
	// stopped shop: removed
}
