package offboard_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
	"github.com/tenure/tenure/resolver/internal/sourcetest"
	"github.com/tenure/tenure/resolver/offboard"
)

func TestItsPlaceAmongTheSourcesDoesNotMatter(t *testing.T) {
	all := func(string) bool { return true }
	type wrapper = func(source) source
	for name, build := range map[string]func(offboard wrapper, labelled, pinned source) source{
		"around":         func(o wrapper, a, b source) source { return o(resolver.New(a, b)) },
		"in a union":     func(o wrapper, a, b source) source { return resolver.New(o(a), b) },
		"on its sibling": func(o wrapper, a, b source) source { return resolver.New(a, o(b)) },
		"in a filter":    func(o wrapper, a, b source) source { return resolver.Filter(o(resolver.New(a, b)), all) },
		"in Except": func(o wrapper, a, b source) source {
			return resolver.Except(o(resolver.New(a, b)), resolver.Static("other"))
		},
		"in a user's source": func(o wrapper, a, b source) source {
			return sourcetest.Wrap(o(resolver.New(sourcetest.Wrap(a), b)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *cluster) {
				var pinned resolver.Manual[string]
				start := func() *process[string] {
					p := newProcess[string](c)
					return p.run(build(p.offboard, p.labelled(c.selector), &pinned))
				}
				c.label("a", "1")
				c.label("b", "2")
				p := start()
				assert.NoError(t, pinned.Add("a"))
				c.unlabel("a", "1")
				assert.SameItems(t, []string{"start a 1", "start b 2"}, c.settle())
				pinned.Remove("a")
				c.expect("drain a", "stop a removed", "depart a 1 deselected")
				p.stop()
				c.delete("b")
				start()
				c.expect("stop b shutdown", "depart b 2 deleted")
			})
		})
	}
}

func TestMisuseIsNamed(t *testing.T) {
	drain := offboard.Options[string]{Drain: func(context.Context, string) error { return nil }}
	for want, opts := range map[string]offboard.Options[string]{
		"or both":        {},
		"Records is nil": {Name: "app", Drain: drain.Drain},
		`Name "My App"`: {
			Name:    "My App",
			Records: memserver.New("").Connect().ConfigMaps("system"),
			Drain:   drain.Drain,
		},
		"GracePeriod":  {GracePeriod: -1, Drain: drain.Drain},
		"DrainTimeout": {DrainTimeout: -1, Drain: drain.Drain},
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
		err = lifecycle.New[string](lifecycle.Options{}).Run(t.Context(), resolver.New(one(), one()))
		assert.ErrorContains(t, err, "two offboard sources")

		type nested = resolver.Nested[string, string]
		inner := func(*lifecycle.Scope[string]) (source, error) { return one(), nil }
		for _, outer := range []source{one(), sourcetest.Wrap(one())} {
			err = lifecycle.New[nested](lifecycle.Options{}).Run(t.Context(), resolver.Nest(outer, inner))
			assert.ErrorContains(t, err, "give the Nest to offboard.New")
		}

		lc := lifecycle.New[nested](lifecycle.Options{})
		sourcetest.Run(t, lc, resolver.Nest(resolver.Static("east"), inner))
		assert.ErrorContains(t, lc.Health().SourceErr, "give the Nest to offboard.New")
	})
}
