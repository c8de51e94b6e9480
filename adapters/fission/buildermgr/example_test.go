package buildermgr_test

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
	"github.com/tenure/tenure/adapters/fission/buildermgr"
	"github.com/tenure/tenure/lifecycle"
)

// printer is a host that does nothing but report.
type printer struct{ desired chan string }

func (p printer) EnsureBuilder(_ context.Context, b buildermgr.Builder) error {
	p.desired <- b.Name + " on " + b.Environment.Spec.Builder.Image
	return nil
}

func (printer) DeleteBuilder(context.Context, buildermgr.Builder) error { return nil }

func (printer) NamespaceStopped(_ context.Context, namespace string, cause lifecycle.Cause) error {
	fmt.Println("stopped", namespace+":", cause)
	return nil
}

const manifest = `
apiVersion: fission.io/v1
kind: Environment
metadata: {namespace: shop, name: go, resourceVersion: "7"}
spec: {version: 3, builder: {image: go-builder}}
`

func Example() {
	cluster := fission.Cluster{Client: fake.NewSimpleDynamicClient(scheme.Scheme, objectsOf(manifest)...)}
	host := printer{desired: make(chan string)}
	watcher, err := buildermgr.NewEnvironmentWatcher(cluster, host, buildermgr.EnvironmentOptions{})
	check(err)

	ctx := context.Background()
	check(watcher.AddNamespace(ctx, "shop"))
	fmt.Println(<-host.desired)
	check(watcher.RemoveNamespace(ctx, "shop"))
	check(watcher.Close())
	// Output:
	// go-7 on go-builder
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
