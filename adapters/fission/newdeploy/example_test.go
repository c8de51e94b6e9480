package newdeploy_test

import (
	"context"
	"fmt"
	"log"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/fake"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/newdeploy"
	"github.com/tenure/tenure/lifecycle"
)

// printer is a host that does nothing but report.
type printer struct{ deployed chan string }

func (p printer) Deploy(_ context.Context, w deployer.Workload, change deployer.Change) error {
	p.deployed <- fmt.Sprint(change, " ", w.Name, " on ", w.Environment.Spec.Runtime.Image)
	return nil
}

func (printer) Undeploy(context.Context, deployer.Workload) error    { return nil }
func (printer) Scale(context.Context, *appsv1.Deployment, int) error { return nil }

func (printer) NamespaceStopped(_ context.Context, namespace string, cause lifecycle.Cause) error {
	fmt.Println("stopped", namespace+":", cause)
	return nil
}

func Example() {
	cluster := clusterWith(
		`{"apiVersion": "fission.io/v1", "kind": "Environment", "metadata": {"namespace": "shop", "name": "go"},
		"spec": {"runtime": {"image": "go-env"}}}`,
		`{"apiVersion": "fission.io/v1", "kind": "Function", "metadata": {"namespace": "shop", "name": "cart", "uid": "1"},
		"spec": {"environment": {"name": "go"}, "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "newdeploy"}}}}`,
	)
	shared, err := executor.NewShared(cluster, fission.Settings{})
	check(err)
	host := printer{deployed: make(chan string)}
	manager, err := newdeploy.New(shared, host, deployer.Options{})
	check(err)

	ctx := context.Background()
	check(manager.AddNamespace(ctx, "shop"))
	fmt.Println(<-host.deployed)
	check(manager.RemoveNamespace(ctx, "shop"))
	check(manager.Close())
	// Output:
	// Create newdeploy-cart-shop-1 on go-env
	// stopped shop: removed
}

// clusterWith stands in for a real cluster, and holds objects given as JSON.
func clusterWith(objects ...string) fission.Cluster {
	client := fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{
		{Group: "fission.io", Version: "v1", Resource: "functions"}:    "FunctionList",
		{Group: "fission.io", Version: "v1", Resource: "environments"}: "EnvironmentList",
		{Group: "apps", Version: "v1", Resource: "deployments"}:        "DeploymentList",
		{Version: "v1", Resource: "services"}:                          "ServiceList",
	})
	for _, text := range objects {
		obj := &unstructured.Unstructured{}
		check(obj.UnmarshalJSON([]byte(text)))
		check(client.Tracker().Add(obj))
	}
	return fission.Cluster{Client: client}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
