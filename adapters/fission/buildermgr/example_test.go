package buildermgr_test

import (
	"context"
	"fmt"

	"github.com/tenure/tenure/adapters/fission/buildermgr"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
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
	cluster := fixture.ClusterWith(`{"apiVersion": "fission.io/v1", "kind": "Environment",
		"metadata": {"namespace": "shop", "name": "go", "resourceVersion": "7"},
		"spec": {"version": 3, "builder": {"image": "go-builder"}}}`)
	host := printer{wanted: make(chan string)}
	watcher, err := buildermgr.NewEnvironmentWatcher(cluster, host, buildermgr.EnvironmentOptions{})
	fixture.Check(err)

	ctx := context.Background()
	fixture.Check(watcher.AddNamespace(ctx, "shop"))
	fmt.Println(<-host.wanted)
	fixture.Check(watcher.RemoveNamespace(ctx, "shop"))
	fixture.Check(watcher.Close())
	// Output:
	// go-7 on go-builder
	// stopped shop: removed
}
