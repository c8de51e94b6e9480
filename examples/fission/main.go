// Fission runs tenure's Fission adapters for the namespaces that carry a label.
// With no flags it gives a tour on in-memory fakes; with -kubeconfig it follows
// a real cluster until SIGINT or SIGTERM.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/tenure/tenure/resolver"
)

const (
	managedLabel    = "fission.io/managed"
	defaultSelector = managedLabel + "=true"
)

// settings holds the values of the flags.
type settings struct {
	kubeconfig     string
	selector       string
	listen         string
	admin          string
	shards         int
	leaseNamespace string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal restores the default handling, so that a second one ends the process at
	// once.
	context.AfterFunc(ctx, stop)
	if err := run(ctx, os.Args[1:], os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "fission:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	s, err := parseFlags(args, stderr)
	switch {
	case errors.Is(err, flag.ErrHelp):
		return nil
	case err != nil:
		return err
	case s.kubeconfig == "":
		return newTour(stdout).run(ctx)
	}
	return serve(ctx, s, slog.New(slog.NewTextHandler(stderr, nil)))
}

func parseFlags(args []string, usage io.Writer) (s settings, err error) {
	flags := flag.NewFlagSet("fission", flag.ContinueOnError)
	flags.SetOutput(usage)
	flags.StringVar(&s.kubeconfig, "kubeconfig", "", "follow the cluster in this `file` instead of giving the tour")
	flags.StringVar(&s.selector, "selector", defaultSelector, "label `selector` for the namespaces to serve")
	flags.StringVar(&s.listen, "listen", "127.0.0.1:8888", "`address` for the tenants' routes")
	flags.StringVar(&s.admin, "admin", "127.0.0.1:8889",
		"`address` for /healthz, /readyz, /status, /metrics and /debug/pprof/")
	flags.IntVar(&s.shards, "shards", 0,
		"split the namespaces between replicas, in this `number` of shards; 0 is off")
	flags.StringVar(&s.leaseNamespace, "lease-namespace", "tenure-system", "`namespace` for the shards' Leases")
	if err := flags.Parse(args); err != nil {
		return s, err
	}
	if flags.NArg() > 0 {
		return s, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if _, err := resolver.ParseSelector(s.selector); err != nil {
		return s, fmt.Errorf("-selector: %w", err)
	}
	flags.Visit(func(f *flag.Flag) {
		switch {
		case f.Value.String() == "":
			// An unset shell variable must not select every namespace or interface.
			err = errors.Join(err, fmt.Errorf("-%s is empty", f.Name))
		case s.kubeconfig == "":
			err = errors.Join(err, fmt.Errorf("-%s needs -kubeconfig", f.Name))
		case f.Name == "lease-namespace" && s.shards == 0:
			err = errors.Join(err, errors.New("-lease-namespace needs -shards"))
		}
	})
	return s, err
}
