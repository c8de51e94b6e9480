package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/tenure/tenure/e2e/internal/testcluster"
	"github.com/tenure/tenure/internal/backoff"
)

const (
	label = "example.com/soak"

	editEvery   = 10  // flips
	revokeEvery = 100 // flips; the rights return with the next revocation
)

const objects = `
apiVersion: fission.io/v1
kind: Function
metadata: {name: f}
spec:
  environment: {name: e, namespace: %[1]s}
  package: {packageref: {name: p, namespace: %[1]s}}
  InvokeStrategy: {}
---
apiVersion: fission.io/v1
kind: HTTPTrigger
metadata: {name: t}
spec: {method: GET, relativeurl: %[2]s, functionref: {type: name, name: f}}
`

// truth changes the cluster, and remembers what it made of it.
type truth struct {
	cluster *testcluster.Cluster
	account *testcluster.Account
	steady  *tenant
	tenants []*tenant
}

type tenant struct {
	name     string
	labelled bool
	edits    int
	revoke   func(context.Context) error
}

func (t *tenant) route() string { return t.routeAfter(t.edits) }

func (t *tenant) routeAfter(edits int) string { return fmt.Sprintf("/%s/v%d", t.name, edits) }

func tenantRights() rbacv1.PolicyRule {
	return testcluster.ListWatch("fission.io", "functions", "httptriggers")
}

func newTruth(ctx context.Context, cluster *testcluster.Cluster, p plan) (*truth, error) {
	account, err := cluster.NewAccount(ctx)
	if err == nil {
		_, err = account.Grant(ctx, "", testcluster.ListWatch("", "namespaces"))
	}
	w := &truth{cluster: cluster, account: account}
	for i := 0; i <= p.namespaces && err == nil; i++ {
		t := &tenant{name: fmt.Sprint("tenant-", i)}
		w.tenants = append(w.tenants, t)
		_, err = cluster.CreateNamespace(ctx, t.name, nil)
		if err == nil {
			err = errors.Join(w.write(ctx, t), w.grant(ctx, t))
		}
	}
	if err != nil {
		return nil, err
	}
	w.steady, w.tenants = w.tenants[0], w.tenants[1:]
	return w, w.setLabel(ctx, w.steady, true)
}

func (w *truth) write(ctx context.Context, t *tenant) error {
	return w.cluster.Apply(ctx, t.name, fmt.Sprintf(objects, t.name, t.route()))
}

func (w *truth) grant(ctx context.Context, t *tenant) (err error) {
	t.revoke, err = w.account.Grant(ctx, t.name, tenantRights())
	return err
}

func (w *truth) setLabel(ctx context.Context, t *tenant, labelled bool) error {
	t.labelled = labelled
	if labelled {
		return w.cluster.Label(ctx, t.name, label, "true")
	}
	return w.cluster.Unlabel(ctx, t.name, label)
}

func (w *truth) labelAll(ctx context.Context, labelled bool) error {
	for _, t := range w.tenants {
		if err := w.setLabel(ctx, t, labelled); err != nil {
			return err
		}
	}
	return nil
}

// churn ends with all rights in place.
func (w *truth) churn(ctx context.Context, p plan) error {
	random := rand.New(rand.NewPCG(p.seed, 0)) //nolint:gosec // it must repeat
	pick := func() *tenant { return w.tenants[random.IntN(len(w.tenants))] }
	var forbidden *tenant
	restore := func() error {
		if forbidden == nil {
			return nil
		}
		return w.grant(ctx, forbidden)
	}
	for flip := 1; flip <= p.flips; flip++ {
		t := pick()
		err := w.setLabel(ctx, t, !t.labelled)
		if flip%editEvery == 0 {
			t = pick()
			t.edits++
			err = errors.Join(err, w.write(ctx, t))
		}
		if flip%revokeEvery == 0 {
			err = errors.Join(err, restore())
			forbidden = pick()
			err = errors.Join(err, forbidden.revoke(ctx))
		}
		if between := p.flips / (p.restarts + 1); flip%between == 0 && flip/between <= p.restarts {
			fmt.Printf("%d flips; restarting the API server\n", flip)
			err = errors.Join(err, w.cluster.StopAPIServer(), w.cluster.StartAPIServer())
		}
		backoff.Sleep(ctx, p.pause)
		if err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
	}
	return restore()
}

// compare asks for every route that ever existed.
func (w *truth) compare(p *program) error {
	for _, t := range append([]*tenant{w.steady}, w.tenants...) {
		for edits := range t.edits + 1 {
			want := http.StatusNotFound
			if t.labelled && edits == t.edits {
				want = http.StatusNoContent
			}
			if got := p.ask(t.routeAfter(edits)); got != want {
				return fmt.Errorf("%s answers %d, not %d", t.routeAfter(edits), got, want)
			}
		}
		if status, known := p.lifecycle.Status(t.name); known != t.labelled || status.Err != nil {
			return fmt.Errorf("%s has labelled=%v, but the status %+v", t.name, t.labelled, status)
		}
	}
	return nil
}
