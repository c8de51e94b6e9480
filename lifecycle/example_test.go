package lifecycle_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/tenure/tenure/lifecycle"
)

func Example() {
	lc := lifecycle.New[string](lifecycle.Options{})
	err := lc.Register("worker", lifecycle.StartFunc[string](func(_ context.Context, s *lifecycle.Scope[string]) error {
		fmt.Println("start", s.Key())
		s.Go(func(ctx context.Context) error {
			<-ctx.Done()
			fmt.Println("goroutine ends:", context.Cause(ctx))
			return nil
		})
		s.Defer(func(context.Context) error {
			fmt.Println("clean up", s.Key())
			return nil
		})
		return nil
	}))
	if err != nil {
		panic(err)
	}

	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, nil) }()

	fmt.Println("added:", lc.Add(ctx, "blue"))
	fmt.Println("removed:", lc.Remove(ctx, "blue"))
	shutDown()
	fmt.Println("ran:", <-ran)
	// Output:
	// start blue
	// added: <nil>
	// goroutine ends: removed
	// clean up blue
	// removed: <nil>
	// ran: <nil>
}

// A cleanup runs at every stop, so one that destroys data asks why first.
func ExampleCauseOf() {
	lc := lifecycle.New[string](lifecycle.Options{})
	err := lc.Register("storage", lifecycle.Funcs[string]{
		Remove: func(ctx context.Context, key string) error {
			if cause := lifecycle.CauseOf(ctx); cause != lifecycle.CauseRemoved {
				fmt.Printf("keep the data of %s (%v)\n", key, cause)
				return nil
			}
			fmt.Println("delete the data of", key)
			return nil
		},
	})
	if err != nil {
		panic(err)
	}

	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, nil) }()

	err = errors.Join(lc.Add(ctx, "blue"), lc.Add(ctx, "green"), lc.Remove(ctx, "blue"))
	shutDown()
	fmt.Println(errors.Join(err, <-ran))
	// Output:
	// delete the data of blue
	// keep the data of green (shutdown)
	// <nil>
}

func ExampleLifecycle_Status() {
	lc := lifecycle.New[string](lifecycle.Options{})
	err := errors.Join(
		lc.Register("cache", lifecycle.Funcs[string]{
			Add: func(context.Context, string) error { return lifecycle.Permanent(errors.New("forbidden")) },
		}),
		lc.Register("router", lifecycle.Funcs[string]{}, "cache"),
	)
	if err != nil {
		panic(err)
	}

	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, nil) }()

	fmt.Println(lc.Add(ctx, "blue"))
	status, _ := lc.Status("blue")
	for _, sub := range status.Subscribers {
		fmt.Println(sub.Name, sub.Phase)
	}
	shutDown()
	<-ran
	// Output:
	// key blue: subscriber cache: forbidden
	// cache Failed
	// router Pending
}
