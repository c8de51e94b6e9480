package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/offboard"
)

const unwatchedText = `the account may list but not watch, so each change is noticed up to 30 seconds late; grant the verb "watch"`

// newFixtureWithoutRights returns a program that may not even see the namespaces.
func newFixtureWithoutRights(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{T: t, cluster: shared, id: shared.Name("program"), lc: lifecycle.New[string](lifecycle.Options{})}
	var err error
	f.account, err = shared.NewAccount(t.Context())
	must(t, err)
	f.connect(f.account.Config)
	return f
}

func (f *fixture) grantVerb(namespace, verb, resource string) {
	f.Helper()
	_, err := f.account.Grant(f.Context(), namespace, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: []string{verb}})
	must(f.T, err)
}

// runOn runs the Lifecycle until the test ends, and does not wait for it to be ready.
func (f *fixture) runOn(source lifecycle.Source[string]) {
	done := make(chan error, 1)
	go func() { done <- f.lc.Run(f.Context(), source) }()
	f.Cleanup(func() { must(f.T, <-done) })
}

func (f *fixture) awaitSourceRefusal(text string) {
	f.Helper()
	eventually(f.T, func() error { return isRefusalWith(f.lc.Health().SourceErr, text) })
}

func isRefusalWith(err error, text string) error {
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), text) {
		return fmt.Errorf("want a 403 that says %q, and got %q", text, fmt.Sprint(err))
	}
	return nil
}

// The right to list comes after the first try, as when a chart's pod starts before its binding.
func TestNamespacesThatMayOnlyBeListedAreServedAndFollowed(t *testing.T) {
	t.Parallel()
	f := newFixtureWithoutRights(t)
	leaves, joins := f.tenant(), f.tenant()
	f.label(leaves)
	f.runOn(resolver.Namespaces(f.client.CoreV1().Namespaces(), tenantLabel+"="+f.id))
	f.awaitSourceRefusal("namespaces: failed to list")

	f.grantVerb("", "list", "namespaces")
	f.awaitSourceRefusal("namespaces: " + unwatchedText)
	f.await(leaves, lifecycle.Active)
	eventually(t, func() error { return differ("ready", true, f.lc.Health().Ready) })

	f.label(joins)
	f.unlabel(leaves)
	f.await(joins, lifecycle.Active)
	f.await(leaves, lifecycle.Stopped)

	f.grantVerb("", "watch", "namespaces")
	eventually(t, func() error { return f.lc.Health().SourceErr })
}

func TestADepartureWaitsUntilNamespacesMayBeWatched(t *testing.T) {
	t.Parallel()
	f := newFixtureWithoutRights(t)
	f.grantVerb("", "list", "namespaces")
	ns := f.tenant()
	f.label(ns)
	var departed atomic.Bool
	source, err := offboard.New(resolver.Namespaces(f.client.CoreV1().Namespaces(), tenantLabel+"="+f.id), offboard.Options[string]{
		GracePeriod: time.Millisecond,
		Departed: func(context.Context, offboard.Departure[string]) error {
			departed.Store(true)
			return nil
		},
	})
	must(t, err)
	f.runOn(source)
	f.awaitSourceRefusal("a deselected tenant does not leave until that is granted")
	f.await(ns, lifecycle.Active)

	f.unlabel(ns)
	status := f.await(ns, lifecycle.Degraded)
	must(t, errors.Join(
		differ("the status says why", true, strings.Contains(fmt.Sprint(status.Err), "its departure waits")),
		differ("departed", false, departed.Load())))

	f.grantVerb("", "watch", "namespaces")
	eventually(t, func() error { return differ("departed", true, departed.Load()) })
}

func TestAKindThatMayOnlyBeListedIsServedAndFollowed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	view := f.watchConfigMaps(configMapOptions{})
	ns := shared.Name("tenant")
	f.createNamespace(ns, "a")
	f.grantVerb(ns, "list", "configmaps")
	f.label(ns)
	f.run()
	must(t, isRefusalWith(f.await(ns, lifecycle.Degraded).Err, unwatchedText))

	f.put(ns, "b", nil)
	eventually(t, func() error { return view.holds(ns, "a", "b") })

	f.grantVerb(ns, "watch", "configmaps")
	f.await(ns, lifecycle.Active)
}
