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
	"github.com/tenure/tenure/resolver/internal/sourcetest"
)

// runWithDepartures runs source until the test ends, and returns the Departures that its cleanups receive.
func runWithDepartures(
	t *testing.T, removal lifecycle.RemovalStrategy, source lifecycle.Source[string],
) <-chan lifecycle.Departure {
	t.Helper()
	received := make(chan lifecycle.Departure, 10)
	lc := lifecycle.New[string](lifecycle.Options{Removal: removal})
	register(t, lc, func(s *lifecycle.Scope[string]) {
		s.Defer(func(ctx context.Context) error {
			received <- lifecycle.DepartureOf(ctx)
			return nil
		})
	})
	sourcetest.Run(t, lc, source)
	return received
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
					received := runWithDepartures(t, removal, src)
					manual.Remove("a")
					assert.Equal(t, lifecycle.Deselected, <-received)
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
		received := runWithDepartures(t, lifecycle.DispatchRemove, resolver.New(c.source()))
		c.put("a", "1", nil)
		assert.Equal(t, lifecycle.Deselected, <-received)

		// As on a real server, it is Terminating first.
		c.terminate("b", "2", blue)
		c.delete("b")
		assert.Equal(t, lifecycle.Deleted, <-received)
	})
}

func TestAWatchThatLagsBringsNoDeletedNamespaceBack(t *testing.T) {
	for name, successor := range map[string]map[string]string{"a successor": blue, "a stranger": nil} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster()
				slow := c.Connect()
				r, _ := runWithReasons(t, resolver.New(c.source(), resolver.Namespaces(slow.Namespaces(), selector)))
				slow.Lag(true)
				c.put("a", "1", blue)
				r.expect("start a 1")
				c.delete("a")
				r.expect("stop a 1: removed, deleted, gone true")
				c.put("a", "2", successor)
				time.Sleep(5 * time.Minute)
				if successor != nil {
					r.expect("start a 2")
				}
				slow.Lag(false)
				r.expect()
			})
		})
	}
}

func TestAProofStopsAKeyThatAnotherSourceStillNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var prompt, lagging sourcetest.Stub
		r, _ := runWithReasons(t, resolver.New[string](&prompt, &lagging))
		prompt.Add("a", "1")
		lagging.Add("a", "1")
		prompt.Synced()
		lagging.Synced()
		r.expect("start a 1")
		prompt.Add("a", "2")
		r.expect("stop a 1: replaced, replaced, gone true", "start a 2")
		lagging.Remove("a", lifecycle.Deleted)
		r.expect()
	})
}

func TestOnlyTheSourceThatNamedAHolderCanSayThatItIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		directory := &sourcetest.Stub{}
		c.put("a", "1", blue)
		r, _ := runWithReasons(t, resolver.New(c.source(), directory))
		r.expect("start a 1")
		directory.Add("a", "row-17")
		directory.Add("a", "row-18")
		directory.Remove("a", lifecycle.Deleted)
		directory.Remove("a", lifecycle.Deleted)
		r.expect()

		directory.Add("b", "row-19")
		c.put("b", "2", nil)
		c.delete("b")
		r.expect("start b row-19")
	})
}

func TestADeletedNamespaceThatIsAlsoPinnedStartsAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		pinned := &sourcetest.Stub{}
		c.put("a", "1", blue)
		r, _ := runWithReasons(t, resolver.New(c.source(), pinned))
		pinned.Add("a", "")
		r.expect("start a 1")
		c.delete("a")
		r.expect("stop a 1: removed, deleted, gone true", "start a ")
	})
}

func TestAListAloneProvesNothing(t *testing.T) {
	for name, lose := range map[string]func(cluster){
		"in the same cluster": func(c cluster) {
			c.delete("a")
			c.delete("b")
			c.Compact()
		},
		"in a new cluster": cluster.Rebuild,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster()
				c.put("a", "1", blue)
				c.put("b", "2", blue)
				r, _ := runWithReasons(t, c.source())
				r.expect("start a 1", "start b 2")
				c.Lag(true)
				lose(c)
				c.put("a", "3", blue)
				c.Lag(false)
				time.Sleep(time.Minute)
				r.expect("stop a 1: restarted, none, gone false", "start a 3", "stop b 2: removed, deselected, gone false")
			})
		})
	}
}

func TestATerminatingNamespaceIsServedUntilItIsGone(t *testing.T) {
	for _, missesTheEnd := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster()
			c.put("a", "1", blue)
			r, _ := runWithReasons(t, resolver.Except(c.source(), resolver.Namespaces(c.Namespaces(), "excluded")))
			c.terminate("a", "1", blue)
			synctest.Wait()
			c.terminate("a", "1", map[string]string{"excluded": "true"})
			r.expect("start a 1")
			c.Lag(true)
			c.delete("a")
			if missesTheEnd {
				c.Compact()
			}
			c.Lag(false)
			time.Sleep(time.Minute)
			r.expect("stop a 1: removed, deleted, gone true")
		})
	}
}

func TestAnOuterKeysDeletionProvesNothingOfItsNestedKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := newCluster()
		member := newCluster()
		closed := make(chan bool, 2)
		hub.put("east", "1", blue)
		member.put("a", "2", blue)
		open := func(scope *lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			scope.Defer(func(ctx context.Context) error {
				closed <- lifecycle.Gone(ctx)
				return nil
			})
			return member.source(), nil
		}
		r, _ := runWithReasons(t, resolver.Nest(hub.source(), open))
		r.expect("start east/a 2")
		hub.delete("east")
		r.expect("stop east/a 2: removed, deselected, gone false")
		assert.Equal(t, true, <-closed)
	})
}
