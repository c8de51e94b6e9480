package container_test

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/container"
	"github.com/tenure/tenure/adapters/fission/deployer"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/lifecycle"
)

// printer is a host that does nothing but report.
type printer struct{ deployed chan string }

func (p printer) Deploy(_ context.Context, w deployer.Workload, change deployer.Change) error {
	p.deployed <- fmt.Sprint(change, " ", w.Name, " on ", w.Function.Spec.PodSpec.Containers[0].Image)
	return nil
}

func (printer) Undeploy(context.Context, deployer.Workload) error { return nil }

func (printer) NamespaceStopped(_ context.Context, namespace string, cause lifecycle.Cause) error {
	fmt.Println("stopped", namespace+":", cause)
	return nil
}

// The fake can list only the kinds of Fission's that it has an object of, so manifest has an
// Environment too.
const manifest = `
apiVersion: fission.io/v1
kind: Environment
metadata: {namespace: shop, name: go}
---
apiVersion: fission.io/v1
kind: Function
metadata: {namespace: shop, name: cart, uid: "1"}
spec: {podspec: {containers: [{image: cart}]}, InvokeStrategy: {ExecutionStrategy: {ExecutorType: container}}}
`

func Example() {
	cluster := fission.Cluster{Client: fake.NewSimpleDynamicClient(scheme.Scheme, objectsOf(manifest)...)}
	shared, err := executor.NewShared(cluster, fission.Settings{})
	check(err)
	host := printer{deployed: make(chan string)}
	manager, err := container.New(shared, host, deployer.Options{})
	check(err)

	ctx := context.Background()
	check(manager.AddNamespace(ctx, "shop"))
	fmt.Println(<-host.deployed)
	check(manager.RemoveNamespace(ctx, "shop"))
	check(manager.Close())
	// Output:
	// Create container-cart-shop-1 on cart
	// stopped shop: removed
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func objectsOf(manifest string) (objects []runtime.Object) {
	for document := range strings.SplitSeq(manifest, "---") {
		obj := &unstructured.Unstructured{}
		check(yaml.Unmarshal([]byte(document), obj))
		objects = append(objects, obj)
	}
	return objects
}
