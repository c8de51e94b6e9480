// Operator is a controller-runtime operator that follows a namespace label. For
// each ConfigMap labelled example.com/mirror=true it keeps an owned copy.
//
// The lines that tenure adds to an ordinary main are marked.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/tenure/tenure/adapters/controllerruntime" // tenure
	"github.com/tenure/tenure/examples/internal/kubeconfig"
)

func main() {
	flags := flag.NewFlagSet("operator", flag.ExitOnError)
	path := flags.String("kubeconfig", "", "the cluster's `file` (required)")
	selector := flags.String("selector", "example.com/managed=true", "label `selector` for the namespaces to serve") // tenure
	probes := flags.String("probes", "", "`address` for /readyz; none by default")
	_ = flags.Parse(os.Args[1:]) // exits on an error
	if flags.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "operator: unexpected argument %q\n", flags.Arg(0))
		os.Exit(2)
	}

	ctrl.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	if err := run(ctrl.SetupSignalHandler(), *path, *selector, *probes); err != nil {
		fmt.Fprintln(os.Stderr, "operator:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, path, selector, probes string) error {
	config, err := kubeconfig.Load(path)
	if err != nil {
		return err
	}
	tenants, err := controllerruntime.New(controllerruntime.Options{Selector: selector}) // tenure
	if err != nil {                                                                      // tenure
		return err // tenure
	} // tenure
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		NewCache:               tenants.NewCache, // tenure
		Metrics:                metrics.Options{BindAddress: "0"},
		HealthProbeBindAddress: probes,
	})
	if err != nil {
		return err
	}
	err = errors.Join(
		mgr.AddReadyzCheck("tenants", tenants.Ready), // tenure
		ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Owns(&corev1.ConfigMap{}).
			Complete(tenants.Wrap(&mirrorer{mgr.GetClient()})), // tenure
	)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}
