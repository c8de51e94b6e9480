package poolmgr_test

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/poolmgr"
	"github.com/tenure/tenure/lifecycle"
)

// A reportingHost is a Host that says what a real one would do.
type reportingHost chan string

func (n reportingHost) EnsurePool(_ context.Context, pool poolmgr.Pool) error {
	n <- fmt.Sprintf("keep %d %s pods warm in %s", pool.Size, pool.Environment.Name, pool.Namespace)
	return nil
}

func (n reportingHost) DeletePool(_ context.Context, pool poolmgr.Pool) error {
	n <- "delete the pool of " + pool.Environment.Name
	return nil
}

func (n reportingHost) DeletePod(_ context.Context, pod *corev1.Pod) error {
	n <- "delete " + pod.Name
	return nil
}

func (n reportingHost) NamespaceStopped(_ context.Context, namespace string, cause lifecycle.Cause) error {
	n <- namespace + " stopped: " + cause.String()
	return nil
}

// The fake can list only the kinds of Fission's that it has an object of, so manifest has a
// Function too.
const manifest = `
apiVersion: fission.io/v1
kind: Environment
metadata: {namespace: team-a, name: python}
spec: {version: 3, poolsize: 2}
---
apiVersion: fission.io/v1
kind: Function
metadata: {namespace: team-a, name: hello}
`

func Example() {
	cluster := fission.Cluster{Client: fake.NewSimpleDynamicClient(scheme.Scheme, objectsOf(manifest)...)}
	shared, err := executor.NewShared(cluster, fission.Settings{})
	check(err)
	host := make(reportingHost, 1)
	pools, err := poolmgr.New(shared, host, poolmgr.Options{})
	check(err)
	check(pools.AddNamespace(context.Background(), "team-a"))
	fmt.Println(<-host)
	check(pools.Close())
	fmt.Println(<-host)
	// Output:
	// keep 2 python pods warm in team-a
	// team-a stopped: shutdown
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
