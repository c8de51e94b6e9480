// Minimal prints a line when a labelled namespace starts, and one when it stops.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/client-go/kubernetes"

	"github.com/tenure/tenure/examples/internal/kubeconfig"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func main() {
	path := flag.String("kubeconfig", "", "the cluster's `file` (required)")
	flag.Parse()
	if err := run(*path); err != nil {
		log.Fatal(err)
	}
}

func run(path string) error {
	config, err := kubeconfig.Load(path)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	lc := lifecycle.New[string](lifecycle.Options{Logger: slog.Default()})
	if err := lc.Register("greeter", lifecycle.StartFunc[string](greet)); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return lc.Run(ctx, resolver.Namespaces(client.CoreV1().Namespaces(), "example.com/greet=true"))
}

// greet is called when a namespace starts. What it defers is called when that namespace stops.
func greet(_ context.Context, s *lifecycle.Scope[string]) error {
	fmt.Println("hello,", s.Key())
	s.Defer(func(ctx context.Context) error {
		_, err := fmt.Printf("goodbye, %s: %v\n", s.Key(), lifecycle.CauseOf(ctx))
		return err
	})
	return nil
}
