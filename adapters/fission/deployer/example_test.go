package deployer_test

import (
	"context"
	"fmt"
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
	"github.com/tenure/tenure/lifecycle"
)

// printer is a host that does nothing but report.
type printer struct{ deployed chan string }

func (p printer) Deploy(_ context.Context, w deployer.Workload, change deployer.Change) error {
	p.deployed <- fmt.Sprint(change, " ", w.Name)
	return nil
}

func (printer) Undeploy(context.Context, deployer.Workload) error { return nil }

func (printer) NamespaceStopped(_ context.Context, namespace string, cause lifecycle.Cause) error {
	fmt.Println("stopped", namespace+":", cause)
	return nil
}

func Example() {
	cluster := fixture.ClusterWith(
		`{"apiVersion": "fission.io/v1", "kind": "Function", "metadata": {"namespace": "shop", "name": "cart", "uid": "1"},
		"spec": {"InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "batch"}}}}`,
	)
	shared, err := executor.NewShared(cluster, fission.Settings{})
	fixture.Check(err)
	host := printer{deployed: make(chan string)}
	manager, err := deployer.New(deployer.Preset{Type: "batch", IdleTimeout: time.Hour}, shared, host, deployer.Options{})
	fixture.Check(err)

	ctx := context.Background()
	fixture.Check(manager.AddNamespace(ctx, "shop"))
	fmt.Println(<-host.deployed)
	fixture.Check(manager.RemoveNamespace(ctx, "shop"))
	fixture.Check(manager.Close())
	// Output:
	// Create batch-cart-shop-1
	// stopped shop: removed
}
