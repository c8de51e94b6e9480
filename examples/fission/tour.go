package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"

	"github.com/tenure/tenure/lifecycle"
)

// A tour changes an in-memory cluster, and prints what the platform then does.
// After its first failure, every further action and check does nothing.
type tour struct {
	out      io.Writer
	cluster  *fakeCluster
	platform *platform
	hostLog  hostLog
	err      error

	mu sync.Mutex
	// stops holds the cause of each component's last stop, which is zero while it runs.
	stops map[tenantComponent]lifecycle.Cause
}

type tenantComponent struct{ tenant, component string }

func newTour(out io.Writer) *tour {
	return &tour{out: out, cluster: newFakeCluster(), stops: map[tenantComponent]lifecycle.Cause{}}
}

func (t *tour) run(ctx context.Context) (err error) {
	noVariables := func(string) string { return "" }
	t.platform, err = newPlatform(t.cluster.client, defaultSelector, nil, noVariables, t.hostLog.logger())
	if err != nil {
		return err
	}
	t.platform.lifecycle.Observe(t.noteStop)
	running, stop := context.WithCancel(ctx)
	defer stop()
	stopped := make(chan error, 1)
	go func() { stopped <- t.platform.run(running) }()
	t.err = t.platform.lifecycle.WaitReady(ctx)

	steps := []func(context.Context){t.label, t.unlabel, t.relabel, t.recreate, t.heal}
	for _, step := range steps {
		step(ctx)
	}

	t.heading("Shut down")
	tenants := t.platform.lifecycle.Desired()
	stop()
	t.err = errors.Join(t.err, <-stopped)
	t.expect(ctx, t.stoppedBy("alpha", lifecycle.CauseShutdown))
	t.expect(ctx, func() (string, bool) {
		left := goroutinesOf(tenants...)
		return fmt.Sprintf("goroutines of all %d tenants: %d", len(tenants), left), left == 0
	})
	return t.err
}

func (t *tour) label(ctx context.Context) {
	t.heading("Label three tenants " + defaultSelector)
	for _, tenant := range []string{"alpha", "beta", "gamma"} {
		t.do(func() error { return t.cluster.createTenant(tenant, "hello") })
		t.do(func() error { return t.cluster.setManaged(tenant, true) })
		t.expect(ctx, t.active(tenant))
		t.expect(ctx, t.routed(tenant, "hello"))
	}

	t.heading("What the six hosts were asked to do for beta")
	for _, call := range firstCalls() {
		t.expect(ctx, t.asked("beta", call))
	}
}

func (t *tour) unlabel(ctx context.Context) {
	t.heading("Unlabel beta")
	own := goroutinesOf("beta")
	all := runtime.NumGoroutine()
	t.do(func() error { return t.cluster.setManaged("beta", false) })
	t.expect(ctx, t.stoppedBy("beta", lifecycle.CauseRemoved))
	t.expect(ctx, t.notFound("beta", "hello"))
	t.expect(ctx, t.routed("alpha", "hello"))
	t.expect(ctx, t.desiredAre("alpha", "gamma"))
	t.expect(ctx, func() (string, bool) {
		ownNow := goroutinesOf("beta")
		allNow := runtime.NumGoroutine()
		seen := fmt.Sprintf("goroutines: beta's %d -> %d, the process's %d -> %d", own, ownNow, all, allNow)
		return seen, own > 0 && ownNow == 0 && allNow < all
	})
}

func (t *tour) relabel(ctx context.Context) {
	t.heading("Delete a function of beta's, and label beta again")
	t.do(func() error { return t.cluster.deleteFunction("beta", "retired") })
	t.do(func() error { return t.cluster.setManaged("beta", true) })
	t.expect(ctx, t.active("beta"))
	t.expect(ctx, t.routed("beta", "hello"))
	t.expect(ctx, t.asked("beta", call{component: "container", action: "undeploy", details: "name=retired"}))
	t.expect(ctx, t.askedAgain("beta"))
}

func (t *tour) recreate(ctx context.Context) {
	t.heading("Delete gamma, and give its name to a new tenant")
	t.do(func() error { return t.cluster.deleteTenant("gamma") })
	t.expect(ctx, t.stoppedBy("gamma", lifecycle.CauseRemoved))
	t.do(func() error { return t.cluster.createTenant("gamma", "fresh") })
	t.do(func() error { return t.cluster.setManaged("gamma", true) })
	t.expect(ctx, t.active("gamma"))
	t.expect(ctx, t.notFound("gamma", "hello"))
	t.expect(ctx, t.routed("gamma", "fresh"))
}

func (t *tour) heal(ctx context.Context) {
	t.heading("Label delta before its RoleBinding exists")
	t.cluster.restrict("delta")
	t.do(func() error { return t.cluster.createTenant("delta", "hello") })
	t.do(func() error { return t.cluster.setManaged("delta", true) })
	t.expect(ctx, t.forbidden("delta"))
	t.expect(ctx, t.notFound("delta", "hello"))
	t.expect(ctx, t.routed("alpha", "hello"))

	t.heading("Grant delta the router's rights alone")
	t.cluster.restrict("delta", "functions", "httptriggers")
	t.expect(ctx, t.running("delta", "router"))
	t.expect(ctx, t.routed("delta", "hello"))

	t.heading("Grant delta the rest, and restart nothing")
	t.cluster.grantAll("delta")
	t.expect(ctx, t.active("delta"))
}
