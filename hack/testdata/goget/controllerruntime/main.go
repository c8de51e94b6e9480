package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func main() {
	ctx, wanted := context.Background(), &resolver.Manual[string]{}
	server := httptest.NewServer(http.NotFoundHandler()) // a cache with no kinds asks it nothing
	defer server.Close()
	tenants, err := controllerruntime.New(controllerruntime.Options{
		Source: wanted, Lifecycle: lifecycle.Options{Logger: slog.New(slog.DiscardHandler)},
	})
	check(err)
	lc := tenants.Lifecycle()
	check(lc.Register("app", lifecycle.Funcs[string]{
		Add: func(_ context.Context, ns string) error { fmt.Println("start", ns); return nil },
		Remove: func(ctx context.Context, ns string) error {
			fmt.Printf("stop %s: %v\n", ns, lifecycle.CauseOf(ctx))
			return nil
		},
	}, controllerruntime.CacheSubscriber))
	c, err := tenants.NewCache(&rest.Config{Host: server.URL}, cache.Options{})
	check(err)
	go c.Start(ctx)
	check(errors.Join(wanted.Add("blue"), lc.WaitSettled(ctx)))
	wanted.Remove("blue")
	check(lc.WaitSettled(ctx))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
