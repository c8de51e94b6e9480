package executor_test

import (
	"context"
	"fmt"

	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/lifecycle"
)

// wasm is an executor type of the host's own.
type wasm struct{}

func (wasm) GetTypeName(context.Context) string { return "wasm" }

func (wasm) AddNamespace(_ context.Context, namespace string) error {
	fmt.Println("serving", namespace)
	return nil
}

func (wasm) RemoveNamespace(ctx context.Context, namespace string) error {
	fmt.Println("leaving", namespace+":", lifecycle.CauseOf(ctx))
	return nil
}

func ExampleRegister() {
	ctx, shutDown := context.WithCancel(context.Background())
	lc := lifecycle.New[string](lifecycle.Options{})
	if err := executor.Register(ctx, lc, wasm{}); err != nil {
		panic(err)
	}
	done := make(chan error)
	go func() { done <- lc.Run(ctx, nil) }()

	if err := lc.Add(ctx, "team-a"); err != nil {
		panic(err)
	}
	shutDown()
	if err := <-done; err != nil {
		panic(err)
	}
	// Output:
	// serving team-a
	// leaving team-a: shutdown
}
