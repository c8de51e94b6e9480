package e2e

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/offboard"
	"github.com/tenure/tenure/resolver/shard"
)

// A replicatedProgram is a program whose managers come and go, and keep their Lease and records in home.
type replicatedProgram struct {
	*managerFixture
	home string
}

func newReplicatedProgram(t *testing.T) replicatedProgram {
	t.Helper()
	m := &managerFixture{fixture: newFixture(t, shared, lifecycle.Options{}), reads: t.Context()}
	p := replicatedProgram{managerFixture: m, home: newNamespace(t)}
	for group, resource := range map[string]string{"": "configmaps", "coordination.k8s.io": "leases"} {
		rule := testcluster.Rule(group, resource, "get", "list", "watch", "create", "update", "delete")
		grantRule(t, p.account, p.home, rule)
	}
	return p
}

// launch starts a manager with a controller that records its requests.
func (p replicatedProgram) launch(opts controllerruntime.Options, isElected bool) (stop func()) {
	p.Helper()
	return p.boot(opts, ctrl.Options{LeaderElection: isElected}, func() { must(p.T, p.controller().Complete(p.record())) })
}

// boot starts a manager, and makes it the one that p stands for. setUp runs before its start.
func (p replicatedProgram) boot(opts controllerruntime.Options, managerOpts ctrl.Options, setUp func()) (stop func()) {
	p.Helper()
	var err error
	p.tenants, err = controllerruntime.New(opts)
	must(p.T, err)
	p.lc = p.tenants.Lifecycle()
	managerOpts.Metrics = metrics.Options{BindAddress: "0"}
	managerOpts.Controller.SkipNameValidation = new(true)
	managerOpts.LeaderElectionID = "app"
	managerOpts.LeaderElectionNamespace = p.home
	managerOpts.LeaderElectionReleaseOnCancel = true
	// No busy machine can cost a leader such a Lease, and a standby takes a released one at once.
	managerOpts.LeaseDuration = new(time.Hour)
	managerOpts.RenewDeadline = new(time.Minute)
	managerOpts.RetryPeriod = new(200 * time.Millisecond)
	p.mgr, err = p.tenants.NewManager(p.config, managerOpts)
	must(p.T, err)
	setUp()
	stopManager := runInBackground(p.T, p.mgr.Start)
	eventually(p.T, func() error { return p.tenants.Ready(nil) })
	return func() { must(p.T, stopManager()) }
}

// awaitEntry waits until a tenant's record has an entry, or lacks it for "".
func (p replicatedProgram) awaitEntry(namespace, entry, want string) {
	p.Helper()
	eventually(p.T, func() error {
		records, err := shared.Client.CoreV1().ConfigMaps(p.home).List(p.Context(), metav1.ListOptions{})
		must(p.T, err)
		for _, record := range records.Items {
			if record.Data["key"] == fmt.Sprintf("%q", namespace) {
				return differ(entry, want, record.Data[entry])
			}
		}
		return fmt.Errorf("%s has no record", namespace)
	})
}

func TestOnlyTheLeaderTakesTheStepsOfAnOffboardSourceThatTheUserBuilt(t *testing.T) {
	t.Parallel()
	p := newReplicatedProgram(t)
	var steps journal
	launch := func(replica string) (stop func()) {
		source, err := offboard.New(p.labelled(), offboard.Options[string]{
			Records: p.client.CoreV1().ConfigMaps(p.home), Name: "app", GracePeriod: time.Millisecond,
			Drain: func(_ context.Context, namespace string) error {
				steps.note(namespace, "%s drains", replica)
				return nil
			},
			Departed: func(_ context.Context, d offboard.Departure[string]) error {
				steps.note(d.Key, "%s departs", replica)
				return nil
			},
		})
		must(t, err)
		return p.launch(controllerruntime.Options{Source: source}, true)
	}
	var tenants []string
	for range 4 {
		tenants = append(tenants, p.served("x"))
	}
	stopFirst := launch("first")
	for _, namespace := range tenants {
		p.awaitReconciles(namespace, "x")
	}
	first := p.lc
	launch("second")
	leaves := func(namespace, replica string) {
		t.Helper()
		p.unlabel(namespace)
		eventually(t, func() error { return steps.recorded(namespace, replica+" drains", replica+" departs") })
	}
	leaves(tenants[0], "first")
	leaves(tenants[1], "first")
	must(t, first.WaitSettled(t.Context()))
	stopFirst()
	leaves(tenants[2], "second")
	must(t, p.lc.WaitSettled(t.Context()))
	must(t, steps.recorded(tenants[0], "first drains", "first departs"))
	must(t, steps.recorded(tenants[3]))
}

// withRecords returns options with records, a finalizer and next to no grace period.
func (p replicatedProgram) withRecords() controllerruntime.Options {
	return controllerruntime.Options{
		Selector: p.selector(), Finalizers: []string{ourFinalizer}, GracePeriod: time.Millisecond,
		Records: controllerruntime.Records{Namespace: p.home, Name: "app"},
	}
}

// Two replicas have warm-up, a timeout and a second cache. The first stops in the middle of a drain.
func TestADrainSurvivesATakeoverWithTheOtherFeaturesOn(t *testing.T) {
	t.Parallel()
	var subtests sync.WaitGroup
	defer subtests.Wait()
	for _, isSharded := range []bool{false, true} {
		concurrently(t, &subtests, fmt.Sprint("sharded=", isSharded), func(t *testing.T) {
			p := newReplicatedProgram(t)
			p.mayWrite("", "patch", "", "configmaps")
			p.mayWrite("", "patch", "", "secrets")
			opts := p.withRecords()
			if isSharded {
				opts.Shards = shard.Options{Namespace: p.home, Name: "app", Shards: 4}
				opts.ClusterWide = true
			}
			managerOpts := ctrl.Options{
				LeaderElection: !isSharded,
				Controller:     config.Controller{EnableWarmup: new(true), ReconciliationTimeout: time.Minute},
			}
			var isDown atomic.Bool
			setUp := func() {
				// The reconcilers need this manager after p has moved on to the next replica.
				m := &managerFixture{fixture: p.fixture, mgr: p.mgr}
				second, err := p.tenants.NewCache(p.config, cache.Options{})
				must(t, err)
				must(t, m.mgr.Add(second))
				must(t, m.controller().Complete(m.finalizer(&corev1.ConfigMap{}, failsWhile(&isDown))))
				secrets := source.Kind[client.Object](second, &corev1.Secret{}, &handler.EnqueueRequestForObject{})
				must(t, ctrl.NewControllerManagedBy(m.mgr).Named("secrets").WatchesRawSource(secrets).
					Complete(m.finalizer(&corev1.Secret{}, atOnce)))
			}
			var all []string
			for range 4 {
				all = append(all, p.served("deleted", "live"))
				p.putSecret(all[len(all)-1], "key")
			}
			stop := p.boot(opts, managerOpts, setUp)
			for _, ns := range all {
				p.awaitFinalizers(ns, coreResource("configmaps"), "deleted "+ourFinalizer, "live "+ourFinalizer)
				p.awaitFinalizers(ns, coreResource("secrets"), "key "+ourFinalizer)
			}
			p.boot(opts, managerOpts, setUp)
			isDown.Store(true)
			for _, ns := range all {
				p.delete(ns, "deleted")
				p.unlabel(ns)
				p.awaitFinalizers(ns, coreResource("configmaps"), "deleted "+ourFinalizer)
			}
			stop()
			p.label(all[0])
			isDown.Store(false)
			p.awaitFinalizers(all[0], coreResource("configmaps"), "live "+ourFinalizer)
			p.awaitFinalizers(all[0], coreResource("secrets"), "key "+ourFinalizer)
			for _, ns := range all[1:] {
				p.awaitFinalizers(ns, coreResource("configmaps"))
				p.awaitFinalizers(ns, coreResource("secrets"))
			}
		})
	}
}
