package offboard_test

import (
	"context"
	"fmt"
	"time"

	"k8s.io/client-go/kubernetes/fake"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

// A key that is deselected drains while it still runs, then stops, and then departs.
func ExampleNew() {
	clientset := fake.NewClientset()
	var tenants resolver.Manual[string] // usually resolver.Namespaces
	source, err := offboard.New(&tenants, offboard.Options[string]{
		Records:     clientset.CoreV1().ConfigMaps("my-system"),
		Name:        "my-app",
		GracePeriod: time.Millisecond,
		Drain: func(_ context.Context, key string) error {
			fmt.Println("drain", key) // remove the program's finalizers here
			return nil
		},
		Departed: func(ctx context.Context, d offboard.Departure[string]) error {
			// Destroy a tenant's data only if it is gone.
			fmt.Printf("%s departed as %s, gone: %t\n", d.Key, d.Reason, lifecycle.Gone(ctx))
			return nil
		},
	})
	if err != nil {
		panic(err)
	}

	lc := lifecycle.New[string](lifecycle.Options{})
	err = lc.Register("app", lifecycle.Funcs[string]{
		Add: func(_ context.Context, key string) error {
			fmt.Println("start", key)
			return nil
		},
		Remove: func(_ context.Context, key string) error {
			fmt.Println("stop", key)
			return nil
		},
	})
	if err != nil {
		panic(err)
	}
	if err := tenants.Add("shop"); err != nil {
		panic(err)
	}

	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, source) }()
	if err := lc.WaitSettled(ctx); err != nil {
		panic(err)
	}
	tenants.Remove("shop")
	if err := lc.WaitSettled(ctx); err != nil {
		panic(err)
	}

	shutDown()
	<-ran
	// Output:
	// start shop
	// drain shop
	// stop shop
	// shop departed as deselected, gone: false
}
