package offboard_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/kubeconfig"
	"github.com/tenure/tenure/resolver/offboard"
)

type source = lifecycle.Source[string]

// wrapped is how a user's source wraps another.
func wrapped(inner source) source {
	return lifecycle.SourceFunc[string](func(ctx context.Context, sink lifecycle.Sink[string]) error { return inner.Run(ctx, sink) })
}

func TestItsPlaceAmongTheSourcesDoesNotMatter(t *testing.T) {
	all := func(string) bool { return true }
	for name, build := range map[string]func(offboard func(source) source, labelled, pinned source) source{
		"around":         func(o func(source) source, a, b source) source { return o(resolver.New(a, b)) },
		"in a union":     func(o func(source) source, a, b source) source { return resolver.New(o(a), b) },
		"on its sibling": func(o func(source) source, a, b source) source { return resolver.New(a, o(b)) },
		"in a filter":    func(o func(source) source, a, b source) source { return resolver.Filter(o(resolver.New(a, b)), all) },
		"in Except": func(o func(source) source, a, b source) source {
			return resolver.Except(o(resolver.New(a, b)), resolver.Static("other"))
		},
		"in a user's source": func(o func(source) source, a, b source) source { return wrapped(o(resolver.New(wrapped(a), b))) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				var pinned resolver.Manual[string]
				start := func() *process[string] {
					p := newProcess[string](w)
					return p.run(build(p.offboard, p.labelled(w.selector), &pinned))
				}
				w.label("a", "1")
				w.label("b", "2")
				p := start()
				assert.NoError(t, pinned.Add("a"))
				w.unlabel("a", "1")
				assert.SameItems(t, []string{"start a 1", "start b 2"}, w.news())
				pinned.Remove("a")
				w.noted("drain a", "stop a removed", "depart a 1 deselected")
				p.stop()
				w.delete("b")
				start()
				w.noted("stop b shutdown", "depart b 2 deleted")
			})
		})
	}
}

func TestMisuseIsNamed(t *testing.T) {
	drain := offboard.Options[string]{Drain: func(context.Context, string) error { return nil }}
	for want, opts := range map[string]offboard.Options[string]{
		"or both":        {},
		"Records is nil": {Name: "app", Drain: drain.Drain},
		`Name "My App"`:  {Name: "My App", Records: memserver.New("").Connect().ConfigMaps("system"), Drain: drain.Drain},
		"GracePeriod":    {GracePeriod: -1, Drain: drain.Drain},
		"DrainTimeout":   {DrainTimeout: -1, Drain: drain.Drain},
	} {
		_, err := offboard.New(resolver.Static("a"), opts)
		assert.ErrorContains(t, err, want)
	}
}

func TestATreeThatCannotWorkIsRefusedBeforeAnythingRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		drain := offboard.Options[string]{Drain: func(context.Context, string) error { return nil }}
		one := func() source {
			made, err := offboard.New(lifecycle.SourceFunc[string](func(context.Context, lifecycle.Sink[string]) error {
				t.Error("the source was run")
				return nil
			}), drain)
			assert.NoError(t, err)
			return made
		}
		_, err := offboard.New(resolver.Filter(resolver.New(one()), func(string) bool { return true }), drain)
		assert.ErrorContains(t, err, "two offboard sources")
		assert.ErrorContains(t, lifecycle.New[string](lifecycle.Options{}).Run(t.Context(), resolver.New(one(), one())), "two offboard sources")

		type nested = resolver.Nested[string, string]
		inner := func(*lifecycle.Scope[string]) (source, error) { return one(), nil }
		assert.ErrorContains(t, lifecycle.New[nested](lifecycle.Options{}).Run(t.Context(), resolver.Nest(one(), inner)), "give the Nest to offboard.New")
		assert.ErrorContains(t, lifecycle.New[nested](lifecycle.Options{}).Run(t.Context(), resolver.Nest(wrapped(one()), inner)), "give the Nest to offboard.New")

		lc, ran := lifecycle.New[nested](lifecycle.Options{}), make(chan error, 1)
		go func() { ran <- lc.Run(t.Context(), resolver.Nest(resolver.Static("east"), inner)) }()
		t.Cleanup(func() { assert.NoError(t, <-ran) })
		synctest.Wait()
		assert.ErrorContains(t, lc.Health().SourceErr, "give the Nest to offboard.New")
	})
}

func (w *world) putSecret(name, token string) {
	w.Put(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: name, Labels: map[string]string{"cluster": "yes"}},
		Data: map[string][]byte{"kubeconfig": fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c,
contexts: [{name: c, context: {cluster: c, user: u}}], clusters: [{name: c, cluster: {server: "https://%s.invalid"}}],
users: [{name: u, user: {token: %s}}]}`, name, token)},
	})
}

func (w *world) removeSecret(name string) {
	w.Remove(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "fleet", Name: name}})
}

func (w *world) clusters(rotateInPlace bool) *kubeconfig.Source {
	clusters, err := kubeconfig.New(w.Connect().Secrets("fleet"), kubeconfig.Options{Selector: "cluster", RotateInPlace: rotateInPlace})
	assert.NoError(w.T, err)
	return clusters
}

func TestANewKubeconfigOnlyRestartsItsCluster(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		start := func(rotateInPlace bool) *process[kubeconfig.Cluster] {
			p := newProcess[kubeconfig.Cluster](w)
			return p.run(p.offboard(w.clusters(rotateInPlace)))
		}
		verbs := func() (verbs []string) {
			for _, line := range w.news() {
				if words := strings.Fields(line); words[0] == "start" {
					verbs = append(verbs, "start")
				} else {
					verbs = append(verbs, words[0]+" "+words[len(words)-1])
				}
			}
			return verbs
		}
		w.putSecret("east", "one")
		p := start(false)
		w.putSecret("east", "two")
		assert.Equal(t, []string{"start", "stop restarted", "start"}, verbs())
		p.stop()
		p = start(true)
		assert.Equal(t, []string{"stop shutdown", "start"}, verbs())
		assert.Equal(t, p.status(kubeconfig.Cluster{Namespace: "fleet", Name: "east"}).Version, w.records()[0].Data["version"])
		w.removeSecret("east")
		assert.Equal(t, []string{"drain fleet/east", "stop removed", "depart deselected"}, verbs())
	})
}

type tenant = resolver.Nested[kubeconfig.Cluster, string]

// A fleet is a hub, which holds the records, and the clusters east and west. Each has the
// tenant a.
type fleet struct {
	*world
	members map[string]*memserver.Server
	conns   map[string]*memserver.Conn
}

func inFleet(t *testing.T, test func(*testing.T, *fleet)) {
	inWorld(t, func(t *testing.T, w *world) {
		f := &fleet{w, map[string]*memserver.Server{}, map[string]*memserver.Conn{}}
		for _, name := range []string{"east", "west"} {
			f.members[name] = memserver.New(name)
			f.members[name].Put(namespace("a", "1", "yes"))
			f.conns[name] = f.members[name].Connect()
			w.putSecret(name, "one")
		}
		test(t, f)
	})
}

// start fails the test if a tenant runs or drains while its cluster is not open.
func (f *fleet) start() *process[tenant] {
	var open kit.Values[kubeconfig.Cluster, bool]
	p := newProcess[tenant](f.world)
	isOpen := func(_ context.Context, key tenant) error {
		_, found := open.Get(key.Outer)
		assert.Equal(f.T, true, found, key.String()+" has its cluster")
		return nil
	}
	assert.NoError(f.T, p.lc.Register("reader", lifecycle.Funcs[tenant]{Add: isOpen, Remove: isOpen}))
	nest := resolver.Nest(f.clusters(false), func(scope *lifecycle.Scope[kubeconfig.Cluster]) (source, error) {
		open.Put(scope, true)
		return resolver.Namespaces(f.conns[scope.Key().Name].Namespaces(), "tenant=yes"), nil
	})
	return p.run(p.offboard(resolver.New(nest, resolver.Static[tenant]())))
}

func (f *fleet) served() {
	p := f.start()
	f.news()
	p.stop()
	f.news()
}

func TestANestedKeyWhoseClusterWentDepartsWithoutADrain(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.served()
		f.removeSecret("east")
		f.start()
		f.noted("start fleet/west/a 1", "depart fleet/east/a 1 deselected unfinished skipped")
		assert.Equal(t, 1, strings.Count(f.logged(), "departs without a drain"))
	})
}

func TestAClusterStaysOpenWhileItsTenantsDrain(t *testing.T) {
	for _, away := range []time.Duration{0, time.Second, 5 * time.Minute} {
		inFleet(t, func(t *testing.T, f *fleet) {
			f.fault("drain", untilDone)
			p := f.start()
			f.news()
			f.removeSecret("east")
			time.Sleep(away)
			f.putSecret("east", "one")
			news := f.newsAfter(2 * time.Hour)
			assert.Equal(t, []string{"stop fleet/east/a restarted", "start fleet/east/a 1"}, news, "its Secret has a new UID")
			f.heal()
			f.removeSecret("east")
			f.noted("drain fleet/east/a", "stop fleet/east/a removed", "depart fleet/east/a 1 deselected")
			assert.Equal(t, 4, len(p.lc.Sources()), "the records, the Secrets, west and the static keys")
		})
	}
}

func TestADeadClusterHoldsUpNoOther(t *testing.T) {
	inFleet(t, func(t *testing.T, f *fleet) {
		f.served()
		f.conns["east"].Fail(errors.New("down"))
		f.members["east"].Remove(namespace("a", "", ""))
		f.members["west"].Put(namespace("a", "1", "no"))
		f.start()
		assert.Equal(t, []string{
			"start fleet/west/a 1", "drain fleet/west/a", "stop fleet/west/a removed", "depart fleet/west/a 1 deselected",
		}, f.newsAfter(24*time.Hour))
		f.conns["east"].Fail(nil)
		f.noted("depart fleet/east/a 1 deleted")
	})
}

func TestAMemberThatIsRestoredLosesNoTenant(t *testing.T) {
	for _, whileDown := range []bool{true, false} {
		inFleet(t, func(t *testing.T, f *fleet) {
			f.removeSecret("west")
			p := f.start()
			f.news()
			if whileDown {
				p.stop()
				f.news()
			}
			backup := memserver.All[*corev1.Namespace](f.members["east"])
			f.members["east"].Rebuild()
			if whileDown {
				p = f.start()
				f.noted()
			} else {
				f.noted("stop fleet/east/a removed")
			}
			assert.ErrorContains(t, p.lc.Health().SourceErr, "of another cluster")
			memserver.Restore(f.members["east"], backup)
			f.noted("start fleet/east/a east-4")
			assert.NoError(t, p.lc.Health().SourceErr)
		})
	}
}
