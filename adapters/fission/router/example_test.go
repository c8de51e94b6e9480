package router_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic/fake"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/router"
	"github.com/tenure/tenure/lifecycle"
)

// printer is a host whose functions print their name.
type printer struct{}

func (printer) FunctionHandler(_ context.Context, fn *fission.Function) (http.Handler, error) {
	return http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fmt.Println("called", fn.Name) }), nil
}

func (printer) NamespaceStopped(_ context.Context, namespace string, cause lifecycle.Cause) error {
	fmt.Println("stopped", namespace+":", cause)
	return nil
}

func Example() {
	cluster := clusterWith(
		`{"apiVersion": "fission.io/v1", "kind": "Function", "metadata": {"namespace": "shop", "name": "cart"}}`,
		`{"apiVersion": "fission.io/v1", "kind": "HTTPTrigger", "metadata": {"namespace": "shop", "name": "cart"},
		"spec": {"method": "GET", "relativeurl": "/cart", "functionref": {"type": "name", "name": "cart"}}}`,
	)
	routes, err := router.New(cluster, printer{}, router.Options{})
	check(err)
	get := func() int {
		answer := httptest.NewRecorder()
		routes.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/cart", nil))
		return answer.Code
	}

	ctx := context.Background()
	check(routes.AddNamespace(ctx, "shop"))
	fmt.Println(get())
	check(routes.RemoveNamespace(ctx, "shop"))
	fmt.Println(get())
	check(routes.Close())
	// Output:
	// called cart
	// 200
	// stopped shop: removed
	// 404
}

// clusterWith stands in for a real cluster, and holds objects given as JSON.
func clusterWith(objects ...string) fission.Cluster {
	client := fake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{
		{Group: "fission.io", Version: "v1", Resource: "functions"}:    "FunctionList",
		{Group: "fission.io", Version: "v1", Resource: "httptriggers"}: "HTTPTriggerList",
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
