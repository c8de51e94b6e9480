package resolver_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

// departures runs src, and returns what the cleanups hear.
func departures(t *testing.T, removal lifecycle.RemovalStrategy, src lifecycle.Source[string]) <-chan lifecycle.Departure {
	t.Helper()
	heard, ran := make(chan lifecycle.Departure, 10), make(chan error, 1)
	lc := lifecycle.New[string](lifecycle.Options{Removal: removal})
	assert.NoError(t, lc.Register("s", lifecycle.StartFunc[string](func(_ context.Context, s *lifecycle.Scope[string]) error {
		s.Defer(func(ctx context.Context) error { heard <- lifecycle.DepartureOf(ctx); return nil })
		return nil
	})))

	go func() { ran <- lc.Run(t.Context(), src) }()
	t.Cleanup(func() { assert.NoError(t, <-ran) })
	synctest.Wait()
	return heard
}

func TestManualRemoveIsNoDeletion(t *testing.T) {
	for name, removal := range strategies {
		for unions := range 3 {
			t.Run(fmt.Sprintf("%s in %d unions", name, unions), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					manual := &resolver.Manual[string]{}
					var src lifecycle.Source[string] = manual
					for range unions {
						src = resolver.New(src, resolver.Static[string]())
					}
					assert.NoError(t, manual.Add("a"))
					heard := departures(t, removal, src)
					manual.Remove("a")
					assert.Equal(t, lifecycle.Deselected, <-heard)
				})
			})
		}
	}
}

func TestACleanupTellsAnUnlabelledNamespaceFromADeletedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.put("a", "1", blue)
		c.put("b", "2", blue)
		heard := departures(t, lifecycle.DispatchRemove, resolver.New(c.source()))
		c.put("a", "1", nil)
		assert.Equal(t, lifecycle.Deselected, <-heard)

		// As on a real server, it is Terminating first.
		c.terminate("b", "2", blue)
		c.delete("b")
		assert.Equal(t, lifecycle.Deleted, <-heard)
	})
}

// reasons runs source, and journals each start and what each cleanup is told.
func reasons[K comparable](t *testing.T, source lifecycle.Source[K]) (*rig, *lifecycle.Lifecycle[K]) {
	t.Helper()
	r, lc := &rig{t: t}, lifecycle.New[K](lifecycle.Options{})
	assert.NoError(t, lc.Register("s", lifecycle.StartFunc[K](func(_ context.Context, s *lifecycle.Scope[K]) error {
		r.note("start %v %s", s.Key(), s.Version())
		s.Defer(func(ctx context.Context) error {
			r.note("stop %v %s: %v, %v, gone %t", s.Key(), s.Version(), lifecycle.CauseOf(ctx), lifecycle.DepartureOf(ctx), lifecycle.Gone(ctx))
			return nil
		})
		return nil
	})))
	ran := make(chan error, 1)
	go func() { ran <- lc.Run(t.Context(), source) }()
	t.Cleanup(func() { assert.NoError(t, <-ran) })
	synctest.Wait()
	return r, lc
}

func TestAWatchThatLagsBringsNoDeletedNamespaceBack(t *testing.T) {
	for name, successor := range map[string]map[string]string{"a successor": blue, "a stranger": nil} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster()
				slow := c.Connect()
				r, _ := reasons(t, resolver.New(c.source(), resolver.Namespaces(slow.Namespaces(), selector)))
				slow.Lag(true)
				c.put("a", "1", blue)
				r.noted("start a 1")
				c.delete("a")
				r.noted("stop a 1: removed, deleted, gone true")
				c.put("a", "2", successor)
				time.Sleep(5 * time.Minute)
				if successor != nil {
					r.noted("start a 2")
				}
				slow.Lag(false)
				r.noted()
			})
		})
	}
}

func TestAProofStopsAKeyThatAnotherSourceStillNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var prompt, lagging puppet
		r, _ := reasons(t, resolver.New[string](&prompt, &lagging))
		prompt.Add("a", "1")
		lagging.Add("a", "1")
		prompt.Synced()
		lagging.Synced()
		r.noted("start a 1")
		prompt.Add("a", "2")
		r.noted("stop a 1: replaced, replaced, gone true", "start a 2")
		lagging.Remove("a", lifecycle.Deleted)
		r.noted()
	})
}

func TestOnlyTheSourceThatNamedAHolderCanSayThatItIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, directory := newCluster(), &puppet{}
		c.put("a", "1", blue)
		r, _ := reasons(t, resolver.New(c.source(), directory))
		r.noted("start a 1")
		directory.Add("a", "row-17")
		directory.Add("a", "row-18")
		directory.Remove("a", lifecycle.Deleted)
		directory.Remove("a", lifecycle.Deleted)
		r.noted()

		directory.Add("b", "row-19")
		c.put("b", "2", nil)
		c.delete("b")
		r.noted("start b row-19")
	})
}

func TestADeletedNamespaceThatIsAlsoPinnedStartsAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, pinned := newCluster(), &puppet{}
		c.put("a", "1", blue)
		r, _ := reasons(t, resolver.New(c.source(), pinned))
		pinned.Add("a", "")
		r.noted("start a 1")
		c.delete("a")
		r.noted("stop a 1: removed, deleted, gone true", "start a ")
	})
}

func TestAListAloneProvesNothing(t *testing.T) {
	for name, lose := range map[string]func(cluster){
		"in the same cluster": func(c cluster) { c.delete("a"); c.delete("b"); c.Compact() },
		"in a new cluster":    cluster.Rebuild,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster()
				c.put("a", "1", blue)
				c.put("b", "2", blue)
				r, _ := reasons(t, c.source())
				r.noted("start a 1", "start b 2")
				c.Lag(true)
				lose(c)
				c.put("a", "3", blue)
				c.Lag(false)
				time.Sleep(time.Minute)
				r.noted("stop a 1: restarted, none, gone false", "start a 3", "stop b 2: removed, deselected, gone false")
			})
		})
	}
}

func TestATerminatingNamespaceIsServedUntilItIsGone(t *testing.T) {
	for _, missesTheEnd := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster()
			c.put("a", "1", blue)
			r, _ := reasons(t, resolver.Except(c.source(), resolver.Namespaces(c.Namespaces(), "excluded")))
			c.terminate("a", "1", blue)
			synctest.Wait()
			c.terminate("a", "1", map[string]string{"excluded": "true"})
			r.noted("start a 1")
			c.Lag(true)
			c.delete("a")
			if missesTheEnd {
				c.Compact()
			}
			c.Lag(false)
			time.Sleep(time.Minute)
			r.noted("stop a 1: removed, deleted, gone true")
		})
	}
}

func TestAnExcludedNamespaceNeverStartsWhicheverWatchLags(t *testing.T) {
	both := map[string]string{"team": "blue", "excluded": "true"}
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		exclusion := c.Connect()
		c.put("deleted", "1", both)
		c.put("missed", "2", both)
		r, _ := reasons(t, resolver.Except(c.source(), resolver.New(
			resolver.Namespaces(exclusion.Namespaces(), "excluded"),
			resolver.Namespaces(c.Connect().Namespaces(), "frozen"),
		)))

		c.Lag(true)
		c.delete("deleted")
		r.noted()
		exclusion.Lag(true)
		c.delete("missed")
		c.Compact()
		exclusion.Lag(false)
		time.Sleep(time.Minute)
		r.noted()
		c.Lag(false)
		time.Sleep(time.Minute)

		exclusion.Lag(true)
		c.put("created", "3", both)
		c.put("allowed", "4", blue)
		r.noted()
		exclusion.Lag(false)
		r.noted("start allowed 4")
	})
}

// logged is how a user's source wraps another.
func logged[K comparable](source lifecycle.Source[K]) lifecycle.Source[K] {
	return lifecycle.SourceFunc[K](func(ctx context.Context, sink lifecycle.Sink[K]) error { return source.Run(ctx, sink) })
}

func TestWrappingASourceChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var manual resolver.Manual[string]
		var sharded puppet
		r, lc := reasons(t, logged(resolver.New(logged[string](&manual), logged[string](&sharded))))
		assert.NoError(t, manual.Add("a"))
		r.noted("start a ")
		manual.Remove("a")
		r.noted("stop a : removed, deselected, gone false")
		sharded.elsewhere("b")
		assert.Equal(t, 1, lc.Health().Elsewhere)
	})
}

func TestASourceThatIsRunInPlaceOfAnotherTakesOverOnceItHasSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.put("a", "1", blue)
		c.put("b", "2", map[string]string{"team": "red"})
		c.put("c", "3", map[string]string{"team": "green"})
		r, _ := reasons(t, lifecycle.SourceFunc[string](func(ctx context.Context, sink lifecycle.Sink[string]) error {
			first, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			assert.NoError(t, resolver.Namespaces(c.Namespaces(), "team in (blue,red)").Run(first, sink))
			return resolver.Namespaces(c.Namespaces(), "team in (red,green)").Run(ctx, sink)
		}))
		r.noted("start a 1", "start b 2")
		time.Sleep(2 * time.Minute)
		r.noted("stop a 1: removed, deselected, gone false", "start c 3")
	})
}

func TestAnOuterKeysDeletionProvesNothingOfItsNestedKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub, member, closed := newCluster(), newCluster(), make(chan bool, 2)
		hub.put("east", "1", blue)
		member.put("a", "2", blue)
		r, _ := reasons(t, resolver.Nest(hub.source(), func(scope *lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			scope.Defer(func(ctx context.Context) error { closed <- lifecycle.Gone(ctx); return nil })
			return member.source(), nil
		}))
		r.noted("start east/a 2")
		hub.delete("east")
		r.noted("stop east/a 2: removed, deselected, gone false")
		assert.Equal(t, true, <-closed)
	})
}
