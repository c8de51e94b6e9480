// Operator is a controller-runtime operator that follows a namespace label. For
// each ConfigMap labelled example.com/mirror=true it keeps an owned copy.
//
// The lines that tenure adds to an ordinary main are marked, and tenantOptions turns the
// flags into its options.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/tenure/tenure/adapters/controllerruntime" // tenure
	"github.com/tenure/tenure/adapters/events"            // tenure
	"github.com/tenure/tenure/adapters/prommetrics"       // tenure
	"github.com/tenure/tenure/adapters/rights"            // tenure
	"github.com/tenure/tenure/examples/internal/kubeconfig"
	"github.com/tenure/tenure/resolver/offboard" // tenure
	"github.com/tenure/tenure/resolver/shard"    // tenure
)

const name = "tenure-operator"

type options struct {
	kubeconfig, selector, probes, metrics       string
	clusterWide, leaderElect                    bool
	showTenants, recordsOnly                    bool
	maxBytes                                    resource.QuantityValue
	shards                                      int
	leaseNamespace, stateNamespace, holdBinding string
}

// finalizes reports whether the flags ask for a finalizer on each source.
func (o options) finalizes() bool {
	recordsImplyFinalizers := o.stateNamespace != "" && !o.recordsOnly
	return recordsImplyFinalizers || o.holdBinding != ""
}

func main() {
	var opts options
	flags := flag.NewFlagSet("operator", flag.ExitOnError)
	flags.StringVar(&opts.kubeconfig, "kubeconfig", "", "the cluster's `file` (required)")
	flags.StringVar(&opts.selector, "selector", "example.com/managed=true",
		"label `selector` for the namespaces to serve")
	flags.StringVar(&opts.probes, "probes", "", "`address` for /readyz; none by default")
	flags.StringVar(&opts.metrics, "metrics", "",
		"`address` for /metrics and the status page /tenants; none by default")
	flags.BoolVar(&opts.showTenants, "show-tenants", false,
		"let anyone who can reach /tenants read the tenants' names and errors")
	flags.Var(&opts.maxBytes, "max-bytes-per-tenant",
		"the most memory for one tenant's cache, as a `quantity` such as 64Mi "+
			"(default 1Gi, or a third of a smaller container)")
	flags.BoolVar(&opts.clusterWide, "cluster-wide", false,
		"serve all tenants from one watch, which needs a ClusterRole")
	flags.BoolVar(&opts.leaderElect, "leader-elect", false, "let only one replica reconcile")
	flags.IntVar(&opts.shards, "shards", 0, "split the tenants between replicas, in this `number` of shards")
	flags.StringVar(&opts.leaseNamespace, "lease-namespace", "tenure-system",
		"the `namespace` of the Leases, for shards or an election")
	flags.StringVar(&opts.stateNamespace, "state-namespace", "",
		"keep finalizers, drain them when a tenant leaves, and record the tenants in this `namespace`")
	flags.BoolVar(&opts.recordsOnly, "records-only", false,
		"with -state-namespace, keep no finalizers unless -hold-binding is set")
	flags.StringVar(&opts.holdBinding, "hold-binding", "",
		"keep the RoleBinding of this `name` until a tenant has no finalizer left")
	// Parse exits on an error.
	_ = flags.Parse(os.Args[1:])
	if flags.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "operator: unexpected argument %q\n", flags.Arg(0))
		os.Exit(2)
	}

	ctrl.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil)))
	if err := run(ctrl.SetupSignalHandler(), opts); err != nil {
		fmt.Fprintln(os.Stderr, "operator:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options) error {
	config, err := kubeconfig.Load(opts.kubeconfig)
	if err != nil {
		return err
	}
	mgr, tenants, err := newManager(config, opts)
	if err != nil {
		return err
	}
	metrics.Registry.MustRegister(prommetrics.New(tenants.Lifecycle(), prommetrics.Options{}))  // tenure
	events.Record(tenants.Lifecycle(), events.V1(mgr.GetEventRecorder(name)), events.Namespace) // tenure
	return mgr.Start(ctx)
}

// newManager returns a manager that has yet to be started, and its tenants.
func newManager(config *rest.Config, opts options) (ctrl.Manager, *controllerruntime.Tenants, error) {
	tenants, err := controllerruntime.New(tenantOptions(opts)) // tenure
	if err != nil {                                            // tenure
		return nil, nil, err // tenure
	} // tenure
	mgr, err := tenants.NewManager(config, ctrl.Options{ // tenure
		Metrics:                       server.Options{BindAddress: cmp.Or(opts.metrics, "0")},
		HealthProbeBindAddress:        opts.probes,
		LeaderElection:                opts.leaderElect,
		LeaderElectionID:              name,
		LeaderElectionNamespace:       opts.leaseNamespace,
		LeaderElectionReleaseOnCancel: true,
	})
	if err != nil {
		return nil, nil, err
	}
	err = ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Owns(&corev1.ConfigMap{}).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 4,
			SkipNameValidation:      new(true), // The tests make several managers in one process.
		}).
		Complete(&mirrorer{Client: mgr.GetClient(), finalize: opts.finalizes()})
	if err != nil {
		return nil, nil, err
	}
	return mgr, tenants, nil
}

// tenantOptions turns the flags into tenure's options.
func tenantOptions(opts options) controllerruntime.Options {
	all := controllerruntime.Options{
		Selector:       opts.selector,
		ClusterWide:    opts.clusterWide,
		ShowTenants:    opts.showTenants,
		MaxBytesPerKey: opts.maxBytes.Value(),
	}
	if opts.finalizes() {
		all.Finalizers = []string{finalizer}
	}
	if opts.stateNamespace != "" {
		all.Records = controllerruntime.Records{Namespace: opts.stateNamespace, Name: name}
		all.Departed = func(_ context.Context, d offboard.Departure[string]) error {
			slog.Info("departed", "namespace", d.Key, "reason", d.Reason)
			return nil
		}
	}
	if opts.holdBinding != "" {
		all.Rights = rights.Options{Binding: opts.holdBinding, Finalizer: "example.com/rights"}
	}
	if opts.shards != 0 {
		all.Shards = shard.Options{Namespace: opts.leaseNamespace, Name: name, Shards: opts.shards}
	}
	return all
}
