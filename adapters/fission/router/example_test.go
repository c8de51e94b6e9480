package router_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/fixture"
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
	cluster := fixture.ClusterWith(
		`{"apiVersion": "fission.io/v1", "kind": "Function", "metadata": {"namespace": "shop", "name": "cart"}}`,
		`{"apiVersion": "fission.io/v1", "kind": "HTTPTrigger", "metadata": {"namespace": "shop", "name": "cart"},
		"spec": {"method": "GET", "relativeurl": "/cart", "functionref": {"type": "name", "name": "cart"}}}`,
	)
	routes, err := router.New(cluster, printer{}, router.Options{})
	fixture.Check(err)
	get := func() int {
		answer := httptest.NewRecorder()
		routes.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/cart", nil))
		return answer.Code
	}

	ctx := context.Background()
	fixture.Check(routes.AddNamespace(ctx, "shop"))
	fmt.Println(get())
	fixture.Check(routes.RemoveNamespace(ctx, "shop"))
	fmt.Println(get())
	fixture.Check(routes.Close())
	// Output:
	// called cart
	// 200
	// stopped shop: removed
	// 404
}
