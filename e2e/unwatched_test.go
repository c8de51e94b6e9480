package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver/offboard"
)

const unwatchedText = `the account may list but not watch, so each change is noticed up to 30 seconds late; ` +
	`grant the verb "watch"`

func (f *fixture) awaitSourceRefusal(text string) {
	f.Helper()
	eventually(f.T, func() error { return isRefusalWith(f.lc.Health().SourceErr, text) })
}

// The right to list comes after the first try, as when a chart's pod starts before its binding.
func TestNamespacesThatMayOnlyBeListedAreServedAndFollowed(t *testing.T) {
	t.Parallel()
	f := newFixtureWithoutRights(t)
	leaves, joins := f.tenant(), f.tenant()
	f.label(leaves)
	runLifecycle(t, f.lc, f.labelled())
	f.awaitSourceRefusal("namespaces: failed to list")

	f.allowVerbs("", "namespaces", "list")
	f.awaitSourceRefusal("namespaces: " + unwatchedText)
	f.await(leaves, lifecycle.Active)
	eventually(t, func() error { return differ("ready", true, f.lc.Health().Ready) })

	f.label(joins)
	f.unlabel(leaves)
	f.await(joins, lifecycle.Active)
	f.await(leaves, lifecycle.Stopped)

	f.allowVerbs("", "namespaces", "watch")
	eventually(t, func() error { return f.lc.Health().SourceErr })
}

func TestADepartureWaitsUntilNamespacesMayBeWatched(t *testing.T) {
	t.Parallel()
	f := newFixtureWithoutRights(t)
	f.allowVerbs("", "namespaces", "list")
	ns := f.tenant()
	f.label(ns)
	var departed atomic.Bool
	source, err := offboard.New(f.labelled(), offboard.Options[string]{
		GracePeriod: time.Millisecond,
		Departed: func(context.Context, offboard.Departure[string]) error {
			departed.Store(true)
			return nil
		},
	})
	must(t, err)
	runLifecycle(t, f.lc, source)
	f.awaitSourceRefusal("a deselected tenant does not leave until that is granted")
	f.await(ns, lifecycle.Active)

	f.unlabel(ns)
	status := f.await(ns, lifecycle.Degraded)
	must(t, errors.Join(
		differ("the status says why", true, strings.Contains(fmt.Sprint(status.Err), "its departure waits")),
		differ("departed", false, departed.Load())))

	f.allowVerbs("", "namespaces", "watch")
	eventually(t, func() error { return differ("departed", true, departed.Load()) })
}

func TestAKindThatMayOnlyBeListedIsServedAndFollowed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared, lifecycle.Options{})
	view := f.watchConfigMaps(configMapOptions{})
	ns := shared.Name("tenant")
	f.createNamespace(ns, "a")
	f.allowVerbs(ns, "configmaps", "list")
	f.label(ns)
	f.run()
	must(t, isRefusalWith(f.await(ns, lifecycle.Degraded).Err, unwatchedText))

	f.put(ns, "b", nil)
	eventually(t, func() error { return view.holds(ns, "a", "b") })

	f.allowVerbs(ns, "configmaps", "watch")
	f.await(ns, lifecycle.Active)
}
