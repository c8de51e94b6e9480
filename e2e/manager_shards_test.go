package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/shard"
)

// A shardedProgram is a fixture that several managers run, on two shards.
type shardedProgram struct {
	*fixture
	home string
}

type shardedManager struct {
	ctrl.Manager
	tenants *controllerruntime.Tenants
	source  *shard.Source[string]
	stop    func() error
}

func newShardedProgram(t *testing.T) shardedProgram {
	t.Helper()
	p := shardedProgram{fixture: newFixture(t, shared, lifecycle.Options{}), home: newNamespace(t)}
	grantLeases(t, p.account, p.home)
	return p
}

func (p shardedProgram) newManager(opts ctrl.Options) *shardedManager {
	p.Helper()
	m := &shardedManager{}
	var err error
	m.source, err = shard.New(p.config, p.labelled(),
		shard.Options{Namespace: p.home, Name: "app", Shards: 2, RetryPeriod: 500 * time.Millisecond})
	must(p.T, err)
	m.tenants, err = controllerruntime.New(controllerruntime.Options{Source: resolver.New(m.source)})
	must(p.T, err)
	opts.Metrics = metrics.Options{BindAddress: "0"}
	opts.Controller = config.Controller{SkipNameValidation: new(true)}
	m.Manager, err = m.tenants.NewManager(p.config, opts)
	must(p.T, err)
	return m
}

// start waits until each manager holds its share.
func (p shardedProgram) start(managers ...*shardedManager) {
	p.Helper()
	for _, m := range managers {
		m.stop = runInBackground(p.T, m.Start)
	}
	eventually(p.T, func() (err error) {
		for _, m := range managers {
			err = errors.Join(err, m.tenants.Ready(nil), differ("shards", 2/len(managers), len(m.source.Held())))
		}
		return err
	})
}

func TestManagerRefusesShardsUnderLeaderElectionAndAnotherCache(t *testing.T) {
	t.Parallel()
	p := newShardedProgram(t)
	m := p.newManager(ctrl.Options{LeaderElection: true, LeaderElectionID: "app", LeaderElectionNamespace: p.home})
	if err := m.Start(t.Context()); !strings.Contains(fmt.Sprint(err), "leader election is on") {
		t.Errorf("Start returned %v", err)
	}
	_, err := m.tenants.NewManager(p.config, ctrl.Options{NewCache: cache.New, Metrics: metrics.Options{BindAddress: "0"}})
	if !strings.Contains(fmt.Sprint(err), "did not call") {
		t.Errorf("NewManager returned %v", err)
	}
}

func TestManagerOfShardZeroReconcilesWhatIsForNoTenant(t *testing.T) {
	t.Parallel()
	p := newShardedProgram(t)
	p.grant(p.home)
	const many = 300
	for i := range many {
		p.put(p.home, fmt.Sprint("pinned-", i), nil)
	}
	var managers []*shardedManager
	var reconciled [2]sync.Map
	for i := range reconciled {
		m := p.newManager(ctrl.Options{Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{p.home: {}}}})
		record := m.tenants.Wrap(reconcile.Func(func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
			reconciled[i].Store(req.Name, true)
			return ctrl.Result{}, nil
		}))
		for _, kind := range []client.Object{&corev1.Namespace{}, &corev1.ConfigMap{}} {
			must(t, ctrl.NewControllerManagedBy(m).
				For(kind, builder.WithPredicates(predicate.GenerationChangedPredicate{})).Complete(record))
		}
		managers = append(managers, m)
	}
	p.start(managers...)
	leader, other := 0, 1
	if managers[1].source.Held()[0] == 0 {
		leader, other = 1, 0
	}
	// The other replica may have held shard zero while it was alone.
	reconciled[other].Clear()
	names := []string{newNamespace(t)}
	for i := range many {
		names = append(names, fmt.Sprint("pinned-", i))
	}
	count := func(replica int) (n int) {
		for _, name := range names {
			if _, ok := reconciled[replica].Load(name); ok {
				n++
			}
		}
		return n
	}
	eventually(t, func() error { return differ("by the leader", len(names), count(leader)) })
	must(t, differ("by the other", 0, count(other)))
	must(t, managers[leader].stop())
	eventually(t, func() error { return differ("after the takeover", len(names), count(other)) })
}

// validateAccounts installs a webhook, which admits a ServiceAccount in the program's tenants only if
// reader finds a ConfigMap with its name.
func (p shardedProgram) validateAccounts(reader func() client.Reader) {
	p.Helper()
	validate := admission.HandlerFunc(func(ctx context.Context, req admission.Request) admission.Response {
		err := reader().Get(ctx, client.ObjectKey{Namespace: req.Namespace, Name: req.Name}, &corev1.ConfigMap{})
		switch {
		case apierrors.IsNotFound(err):
			return admission.Denied("no such ConfigMap")
		case err != nil:
			return admission.Errored(http.StatusInternalServerError, err)
		}
		return admission.Allowed("")
	})
	config := &admissionregistrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: p.id},
		Webhooks: []admissionregistrationv1.ValidatingWebhook{{
			Name:                    "references.example.com",
			AdmissionReviewVersions: []string{"v1"},
			SideEffects:             new(admissionregistrationv1.SideEffectClassNone),
			ClientConfig:            serveWebhook(p.T, &admission.Webhook{Handler: validate}),
			NamespaceSelector:       &metav1.LabelSelector{MatchLabels: map[string]string{tenantLabel: p.id}},
			Rules:                   webhookRules(admissionregistrationv1.Create, "", "serviceaccounts"),
		}},
	}
	webhooks := shared.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	_, err := webhooks.Create(p.Context(), config, metav1.CreateOptions{})
	must(p.T, err)
}

func TestWebhookJudgesRightlyThroughOnboardingShardsAndShutdown(t *testing.T) {
	t.Parallel()
	p := newShardedProgram(t)
	managers := []*shardedManager{p.newManager(ctrl.Options{}), p.newManager(ctrl.Options{})}
	var calls atomic.Int64
	// The two replicas take turns at two requests each, so that both see valid and invalid objects.
	p.validateAccounts(func() client.Reader { return managers[calls.Add(1)/2%2].tenants.Reader() })
	create := func(namespace, name string) error {
		_, err := shared.Client.CoreV1().ServiceAccounts(namespace).Create(t.Context(),
			&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		return err
	}
	refuses := func(namespace, name string) error {
		if err := create(namespace, name); !strings.Contains(fmt.Sprint(err), "no such ConfigMap") {
			return fmt.Errorf("an invalid object got %w", err)
		}
		return nil
	}
	judge := func(namespace string) {
		t.Helper()
		valid := shared.Name("valid")
		p.put(namespace, valid, nil)
		must(t, errors.Join(create(namespace, valid), refuses(namespace, shared.Name("invalid"))))
	}
	var tenants []string
	onboard := func() string {
		namespace := shared.Name("tenant")
		_, err := shared.CreateNamespace(t.Context(), namespace, map[string]string{tenantLabel: p.id})
		must(t, errors.Join(err, shared.Apply(t.Context(), namespace, fmt.Sprintf(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: app},
 rules: [{apiGroups: [""], resources: [configmaps], verbs: [list, watch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: app}, roleRef: {kind: Role, name: app},
 subjects: [{kind: ServiceAccount, namespace: default, name: %s}]}`, p.account.Name()))))
		tenants = append(tenants, namespace)
		return namespace
	}
	first := onboard()
	// The server takes a moment to learn of the webhook. No cache has started yet.
	eventually(t, func() error { return refuses(first, shared.Name("probe")) })
	judge(first)

	p.start(managers...)
	for len(tenants) < 12 {
		judge(onboard())
	}
	for _, m := range managers {
		eventually(t, func() (err error) {
			for _, namespace := range tenants {
				has, unknown := m.tenants.Has(namespace)
				err = errors.Join(err, unknown, differ("a tenant", true, has))
			}
			return err
		})
		// At first the List may fail because a tenant's rights have yet to take effect.
		eventually(t, func() error {
			err := m.GetCache().List(t.Context(), &corev1.ConfigMapList{}, controllerruntime.Strict{})
			isPartial := m.tenants.Lifecycle().Health().Elsewhere > 0
			if isPartial && err == nil {
				t.Fatal("a strict List returned one replica's objects")
			}
			if isPartial && errors.Is(err, informerset.ErrHeldElsewhere) {
				return nil
			}
			return err
		})
	}
	p.grant("")
	var all corev1.ConfigMapList
	must(t, managers[0].tenants.Reader().List(t.Context(), &all))
	must(t, differ("in all tenants", len(tenants), len(all.Items)))

	p.put(first, "stale", nil)
	var stopping sync.WaitGroup
	for _, m := range managers {
		// The test's cleanup checks the error.
		stopping.Go(func() { _ = m.stop() })
	}
	for _, namespace := range tenants {
		judge(namespace)
	}
	stopping.Wait()
	p.delete(first, "stale")
	must(t, errors.Join(refuses(first, "stale"), refuses(first, "stale"), refuses(first, "stale")))
}
