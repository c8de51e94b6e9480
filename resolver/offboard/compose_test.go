package offboard_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/internal/memserver"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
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
