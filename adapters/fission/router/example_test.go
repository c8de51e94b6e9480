package router_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/scheme"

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

const manifest = `
apiVersion: fission.io/v1
kind: Function
metadata: {namespace: shop, name: cart}
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata: {namespace: shop, name: cart}
spec: {method: GET, relativeurl: /cart, functionref: {type: name, name: cart}}
`

func Example() {
	cluster := fission.Cluster{Client: fake.NewSimpleDynamicClient(scheme.Scheme, objectsOf(manifest)...)}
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
