package e2e

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

// A replicated is a program whose managers come and go, and keep their Lease and records in home.
type replicated struct {
	*managerFixture
	home string
}

func newReplicated(t *testing.T) replicated {
	t.Helper()
	p := replicated{&managerFixture{fixture: newFixture(t, shared, lifecycle.Options{}), reads: t.Context()}, newNamespace(t)}
	for group, resource := range map[string]string{"": "configmaps", "coordination.k8s.io": "leases"} {
		_, err := p.account.Grant(t.Context(), p.home, rbacv1.PolicyRule{
			APIGroups: []string{group}, Resources: []string{resource}, Verbs: []string{"get", "list", "watch", "create", "update", "delete"},
		})
		must(t, err)
	}
	return p
}

// launch starts a manager with a controller for ConfigMaps, and makes it the one that p stands for.
func (p replicated) launch(opts controllerruntime.Options, isElected bool) (stop func()) {
	p.Helper()
	var err error
	p.tenants, err = controllerruntime.New(opts)
	must(p.T, err)
	p.lc = p.tenants.Lifecycle()
	p.mgr, err = p.tenants.NewManager(p.config, ctrl.Options{
		Metrics: metrics.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
		LeaderElection: isElected, LeaderElectionID: "app", LeaderElectionNamespace: p.home, LeaderElectionReleaseOnCancel: true,
		LeaseDuration: new(time.Hour), RenewDeadline: new(time.Minute), RetryPeriod: new(200 * time.Millisecond),
	})
	must(p.T, err)
	must(p.T, p.controller().Complete(p.record()))
	ctx, cancel := context.WithCancel(p.Context())
	done, mgr := make(chan error, 1), p.mgr
	go func() { done <- mgr.Start(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		must(p.T, <-done)
	})
	p.Cleanup(stop)
	eventually(p.T, func() error { return p.tenants.Ready(nil) })
	return stop
}

func TestOnlyTheLeaderTakesTheStepsOfAnOffboardSourceThatTheUserBuilt(t *testing.T) {
	t.Parallel()
	p := newReplicated(t)
	var steps journal
	launch := func(replica string) (stop func()) {
		source, err := offboard.New(resolver.Namespaces(p.client.CoreV1().Namespaces(), tenantLabel+"="+p.id), offboard.Options[string]{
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
		eventually(t, func() error { return steps.heard(namespace, replica+" drains", replica+" departs") })
	}
	leaves(tenants[0], "first")
	leaves(tenants[1], "first")
	must(t, first.WaitSettled(t.Context()))
	stopFirst()
	leaves(tenants[2], "second")
	must(t, errors.Join(p.lc.WaitSettled(t.Context()), steps.heard(tenants[0], "first drains", "first departs"), steps.heard(tenants[3])))
}

func TestRecordsTellARestartWhichTenantsAListNeeds(t *testing.T) {
	t.Parallel()
	p := newReplicated(t)
	var departures journal
	opts := controllerruntime.Options{
		Selector: tenantLabel + "=" + p.id, Records: controllerruntime.Records{Namespace: p.home, Name: "app"}, GracePeriod: time.Millisecond,
		Departed: func(ctx context.Context, d offboard.Departure[string]) error {
			err := controllerruntime.ClientOf(ctx).List(ctx, &corev1.ConfigMapList{}, client.InNamespace(p.home))
			departures.note(d.Key, "%s, %v", d.Reason, err)
			return nil
		},
	}
	good, revoked, never, leaves := p.served("good"), p.forbidden("revoked"), p.forbidden("never"), p.served()
	revoke := p.grant(revoked)
	stop := p.launch(opts, false)
	p.awaitReconciles(good, "good")
	p.awaitReconciles(revoked, "revoked")
	eventually(t, func() error {
		var records corev1.ConfigMapList
		err := p.mgr.GetAPIReader().List(t.Context(), &records, client.InNamespace(p.home))
		var unserved []string
		for _, record := range records.Items {
			if record.Data["neverServed"] == "true" {
				unserved = append(unserved, record.Data["key"])
			}
		}
		return errors.Join(err, differ("never served", []string{fmt.Sprintf("%q", never)}, unserved))
	})
	must(t, p.lists(&corev1.ConfigMapList{}, []string{"good", "revoked"}))
	stop()

	must(t, revoke(t.Context()))
	p.unlabel(leaves)
	p.launch(opts, false)
	p.refused(informerset.ErrNotSynced, p.lists(&corev1.ConfigMapList{}, nil))
	p.grant(revoked)
	eventually(t, func() error {
		return errors.Join(p.lists(&corev1.ConfigMapList{}, []string{"good", "revoked"}), departures.heard(leaves, "deselected, <nil>"))
	})
}
