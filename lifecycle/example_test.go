package lifecycle_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/tenure/tenure/lifecycle"
)

// A Lifecycle starts its subscribers for each key that is added, and stops them when the key is removed
// or the Lifecycle shuts down.
func ExampleLifecycle() {
	announce := func(_ context.Context, s *lifecycle.Scope[string]) error {
		fmt.Println("start", s.Name(), "for", s.Key())
		s.Defer(func(ctx context.Context) error {
			fmt.Printf("stop %s for %s (%v)\n", s.Name(), s.Key(), lifecycle.CauseOf(ctx))
			return nil
		})
		return nil
	}
	lc := lifecycle.New[string](lifecycle.Options{})
	err := errors.Join(
		lc.Register("cache", lifecycle.StartFunc[string](announce)),
		// The app starts after the cache, and stops before it.
		lc.Register("app", lifecycle.StartFunc[string](announce), "cache"),
	)
	if err != nil {
		panic(err)
	}

	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, nil) }()

	fmt.Println("Add:", lc.Add(ctx, "blue"))
	fmt.Println("Remove:", lc.Remove(ctx, "blue"))
	fmt.Println("Add:", lc.Add(ctx, "green"))
	shutDown()
	fmt.Println("Run:", <-ran)
	// Output:
	// start cache for blue
	// start app for blue
	// Add: <nil>
	// stop app for blue (removed)
	// stop cache for blue (removed)
	// Remove: <nil>
	// start cache for green
	// start app for green
	// Add: <nil>
	// stop app for green (shutdown)
	// stop cache for green (shutdown)
	// Run: <nil>
}

// Work that outlives Start goes on a goroutine of the scope. The stop cancels it, and Remove returns
// only once it has ended.
func ExampleScope_Go() {
	start := func(_ context.Context, s *lifecycle.Scope[string]) error {
		s.Go(func(ctx context.Context) error {
			<-ctx.Done()
			fmt.Printf("the worker of %s ends (%v)\n", s.Key(), context.Cause(ctx))
			return nil
		})
		return nil
	}
	lc := lifecycle.New[string](lifecycle.Options{})
	if err := lc.Register("worker", lifecycle.StartFunc[string](start)); err != nil {
		panic(err)
	}

	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, nil) }()

	fmt.Println("Add:", lc.Add(ctx, "blue"))
	fmt.Println("Remove:", lc.Remove(ctx, "blue"))
	shutDown()
	<-ran
	// Output:
	// Add: <nil>
	// the worker of blue ends (removed)
	// Remove: <nil>
}

// Defer the undo of each step as soon as that has succeeded. If a later step fails, the cleanups roll
// back what was done, last in, first out.
func ExampleScope_Defer() {
	start := func(_ context.Context, s *lifecycle.Scope[string]) error {
		for _, resource := range []string{"database", "queue"} {
			fmt.Println("open the", resource)
			s.Defer(func(context.Context) error {
				fmt.Println("close the", resource)
				return nil
			})
		}
		// Without Permanent, Start would be tried again.
		return lifecycle.Permanent(errors.New("no licence"))
	}
	lc := lifecycle.New[string](lifecycle.Options{})
	if err := lc.Register("billing", lifecycle.StartFunc[string](start)); err != nil {
		panic(err)
	}

	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, nil) }()

	fmt.Println("Add:", lc.Add(ctx, "blue"))
	shutDown()
	<-ran
	// Output:
	// open the database
	// open the queue
	// close the queue
	// close the database
	// Add: key blue: subscriber billing: no licence
}

// A cleanup runs at every stop, so one that destroys data first asks whether the tenant is gone.
func ExampleGone() {
	lc := lifecycle.New[string](lifecycle.Options{})
	err := lc.Register("storage", lifecycle.Funcs[string]{
		Remove: func(ctx context.Context, key string) error {
			if lifecycle.Gone(ctx) {
				fmt.Println("delete the data of", key)
			} else {
				fmt.Printf("keep the data of %s (%v)\n", key, lifecycle.CauseOf(ctx))
			}
			return nil
		},
	})
	if err != nil {
		panic(err)
	}

	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()
	source := func(ctx context.Context, sink lifecycle.Sink[string]) error {
		sink.Add("blue", "uid-1")
		sink.Add("green", "uid-2")
		sink.Add("red", "uid-3")
		sink.Synced()
		if err := lc.WaitReady(ctx); err != nil {
			return err
		}
		<-sink.Remove("blue", lifecycle.Deleted)
		<-sink.Remove("green", lifecycle.Deselected)
		shutDown()
		return nil
	}
	fmt.Println("Run:", lc.Run(ctx, lifecycle.SourceFunc[string](source)))
	// Output:
	// delete the data of blue
	// keep the data of green (removed)
	// keep the data of red (shutdown)
	// Run: <nil>
}

// A source names the keys that exist at boot, says that it has synced, and then follows the changes.
func ExampleSourceFunc() {
	signups := make(chan string)
	source := func(ctx context.Context, sink lifecycle.Sink[string]) error {
		sink.Add("blue", "")
		sink.Synced()
		for {
			select {
			case tenant := <-signups:
				sink.Add(tenant, "")
			case <-ctx.Done():
				return nil
			}
		}
	}

	started := make(chan string, 2)
	lc := lifecycle.New[string](lifecycle.Options{})
	err := lc.Register("app", lifecycle.Funcs[string]{
		Add: func(_ context.Context, key string) error {
			started <- key
			return nil
		},
	})
	if err != nil {
		panic(err)
	}

	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, lifecycle.SourceFunc[string](source)) }()

	fmt.Println("started", <-started)
	signups <- "green"
	fmt.Println("started", <-started)
	shutDown()
	fmt.Println("Run:", <-ran)
	// Output:
	// started blue
	// started green
	// Run: <nil>
}

// An observer receives every change in order, on a goroutine that Run waits for.
func ExampleLifecycle_Observe() {
	lc := lifecycle.New[string](lifecycle.Options{})
	if err := lc.Register("app", lifecycle.Funcs[string]{}); err != nil {
		panic(err)
	}
	lc.Observe(func(e lifecycle.Event[string]) {
		// Each subscriber has events too. Those without one are about the key as a whole.
		if e.Subscriber == "" {
			fmt.Printf("%s: %v -> %v\n", e.Key, e.Old.Phase, e.New.Phase)
		}
	})

	ctx, shutDown := context.WithCancel(context.Background())
	ran := make(chan error)
	go func() { ran <- lc.Run(ctx, nil) }()

	if err := lc.Add(ctx, "blue"); err != nil {
		panic(err)
	}
	shutDown()
	<-ran
	// Output:
	// blue: Stopped -> Pending
	// blue: Pending -> Starting
	// blue: Starting -> Active
	// blue: Active -> Stopping
	// blue: Stopping -> Stopped
}

// Status shows which subscriber has failed, and which ones wait for it.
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
