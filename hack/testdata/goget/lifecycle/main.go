package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/tenure/tenure/lifecycle"
)

func main() {
	ctx, lc := context.Background(), lifecycle.New[string](lifecycle.Options{})
	err := lc.Register("app", lifecycle.Funcs[string]{
		Add: func(_ context.Context, ns string) error { fmt.Println("start", ns); return nil },
		Remove: func(ctx context.Context, ns string) error {
			fmt.Printf("stop %s: %v\n", ns, lifecycle.CauseOf(ctx))
			return nil
		},
	})
	go lc.Run(ctx, nil)
	if err := errors.Join(err, lc.Add(ctx, "blue"), lc.Remove(ctx, "blue")); err != nil {
		panic(err)
	}
}
