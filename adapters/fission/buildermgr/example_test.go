package buildermgr_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/fake"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/buildermgr"
	"github.com/tenure/tenure/lifecycle"
)

// printer is a host that does nothing but report.
type printer struct{ wanted chan string }

func (p printer) EnsureBuilder(_ context.Context, b buildermgr.Builder) error {
	p.wanted <- b.Name + " on " + b.Environment.Spec.Builder.Image
	return nil
}

func (printer) DeleteBuilder(context.Context, buildermgr.Builder) error { return nil }

func (printer) NamespaceStopped(_ context.Context, namespace string, cause lifecycle.Cause) error {
	fmt.Println("stopped", namespace+":", cause)
	return nil
}

func Example() {
	cluster := clusterWith(`{"apiVersion": "fission.io/v1", "kind": "Environment",
		"metadata": {"namespace": "shop", "name": "go", "resourceVersion": "7"},
		"spec": {"version": 3, "builder": {"image": "go-builder"}}}`)
	host := printer{wanted: make(chan string)}
	watcher, err := buildermgr.NewEnvironmentWatcher(cluster, host, buildermgr.EnvironmentOptions{})
	check(err)

	ctx := context.Background()
	check(watcher.AddNamespace(ctx, "shop"))
	fmt.Println(<-host.wanted)
	check(watcher.RemoveNamespace(ctx, "shop"))
	check(watcher.Close())
	// Output:
	// go-7 on go-builder
	// stopped shop: removed
}

// clusterWith stands in for a real cluster, and holds objects given as JSON.
func clusterWith(objects ...string) fission.Cluster {
	client := fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{
		{Group: "fission.io", Version: "v1", Resource: "environments"}: "EnvironmentList",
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
