package controllerruntime_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/resolver"
)

// An operator sets Options.Selector and hands tenants.NewCache to its manager,
// which then makes and starts the cache as this example does.
func Example() {
	tenants, err := controllerruntime.New(controllerruntime.Options{Source: resolver.Static("team-a")})
	if err != nil {
		log.Fatal(err)
	}
	server := newFakeServer()
	server.putConfigMap("team-a", "settings")
	c, err := tenants.NewCache(server.config(), cache.Options{Mapper: fakeMapper()})
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- c.Start(ctx) }()
	c.WaitForCacheSync(ctx)

	var settings corev1.ConfigMap
	err = c.Get(ctx, client.ObjectKey{Namespace: "team-a", Name: "settings"}, &settings)
	fmt.Println("team-a:", settings.Name, err)
	err = c.Get(ctx, client.ObjectKey{Namespace: "team-b", Name: "settings"}, &settings)
	fmt.Println("team-b is not watched:", errors.Is(err, informerset.ErrNotWatched))

	cancel()
	fmt.Println("stopped:", <-stopped)
	// Output:
	// team-a: settings <nil>
	// team-b is not watched: true
	// stopped: <nil>
}
