package resolver_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/internal/assert"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func listing(name, namespaces string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: name, Labels: blue}, Data: map[string]string{"namespaces": namespaces}}
}

func listed(obj *corev1.ConfigMap) ([]string, error) {
	if obj.Data["namespaces"] == "panic" {
		panic("boom")
	}
	return strings.Fields(obj.Data["namespaces"]), nil
}

func TestAKeyStaysWhileAnyObjectAsksForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.Put(listing("one", "a b b"))
		c.Put(listing("two", "b c"))
		r := run(t, lifecycle.DispatchRemove, resolver.FromObjects(c.ConfigMaps("system"), selector, listed))
		r.noted("start a", "start b", "start c")
		c.Put(listing("one", "a d"))
		r.noted("start d")

		for bad, want := range map[string]string{"a Not_Valid": `"Not_Valid"`, "panic": "boom"} {
			c.Put(listing("one", bad))
			r.noted()
			assert.ErrorContains(t, r.lc.Health().SourceErr, "object system/one")
			assert.ErrorContains(t, r.lc.Health().SourceErr, want)
			assert.Equal(t, lifecycle.Undesired, r.lc.Desire("other"))
		}
		c.Remove(listing("one", ""))
		r.noted("stop a: removed", "stop d: removed")
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}

func TestTheKeysOfAnObjectThatFailsAtBootAreUnknown(t *testing.T) {
	// Go 1.26's race detector crashes if two processors fire a bubble's timers at once.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		c := newCluster()
		c.Put(listing("one", "a"))
		c.Put(listing("two", "panic"))
		r := run(t, lifecycle.DispatchRemove, resolver.FromObjects(c.ConfigMaps("system"), "", listed))
		r.noted("start a")
		assert.Equal(t, []any{true, true, false, lifecycle.Unknown}, []any{r.lc.Health().Ready, r.lc.Health().Incomplete, r.Synced(), r.lc.Desire("b")})
		c.Remove(listing("two", ""))
		r.noted()
		assert.Equal(t, []any{false, true, lifecycle.Undesired}, []any{r.lc.Health().Incomplete, r.Synced(), r.lc.Desire("b")})
	})
}

func TestNamePatternsAsPeopleTypeThem(t *testing.T) {
	for _, list := range []string{
		"team-*,!team-old-*,db-?", " team-* ;\t!team-old-*\r\ndb-?\r\n", "\uFEFF- team-*\n- '!team-old-*' # retired\n- db-?\n", `["team-*", '!team-old-*', "db-?", "team-*"]`,
	} {
		synctest.Test(t, func(t *testing.T) {
			keep, err := resolver.NamePatterns(list)
			assert.NoError(t, err)
			r := run(t, lifecycle.DispatchRemove, resolver.Filter(resolver.Static("team-a", "team-old-b", "kube-system", "db-1", "db-10"), keep))
			r.live("team-a", "db-1")
		})
	}
	keep, err := resolver.NamePatterns("!kube-*")
	assert.NoError(t, err)
	assert.Equal(t, []bool{true, false}, []bool{keep("default"), keep("kube-system")})
	for list, want := range map[string]string{
		"team-[ab]x": "team-[ab]x", "Team-*": "Team-*", "a, !": `"!"`, "^team-.*$": "^team", " ": "blank", "null": "blank",
		`["", "default"]`: `write "*"`, `'', default`: `write "*"`, "- team-*\n- !team-old-*": "needs quotes", "[*-prod]": "needs quotes",
		"- team-*\n- ! team-old-*": "stands by itself", "“team-*”": `\u201c`,
	} {
		_, err := resolver.NamePatterns(list)
		assert.ErrorContains(t, err, want)
	}
}

func TestExceptAdmitsNothingThatMayBeExcluded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all, excluded := &puppet{}, &puppet{}
		r := run(t, lifecycle.DispatchRemove, resolver.Except[string](all, excluded))
		for _, key := range []string{"a", "b", "c"} {
			all.Add(key, "1")
		}
		all.Synced()
		excluded.Add("b", "")
		r.noted()
		assert.Equal(t, lifecycle.Unknown, r.lc.Desire("a"))

		excluded.Unsure(func(key string) bool { return key == "c" })
		excluded.Synced()
		r.noted("start a1")
		assert.Equal(t, []lifecycle.Desire{lifecycle.Undesired, lifecycle.Unknown}, []lifecycle.Desire{r.lc.Desire("b"), r.lc.Desire("c")})
		excluded.Unsure(nil)
		excluded.Remove("b", lifecycle.Deleted)
		excluded.elsewhere("a")
		r.noted("start b1", "start c1", "stop a1: removed")
		all.elsewhere("b")
		all.Remove("c", lifecycle.Deleted)
		r.noted("stop b1: handed over", "stop c1: removed")
		r.desires("b", lifecycle.HeldElsewhere, 1)
	})
}

func TestNilArgumentsAreNamed(t *testing.T) {
	client := newCluster().ConfigMaps("system")
	for want, source := range map[string]lifecycle.Source[string]{
		"Filter": resolver.Filter(resolver.Static("a"), nil), "Except": resolver.Except(resolver.Static("a"), nil),
		"FromObjects": resolver.FromObjects[string, *corev1.ConfigMap](client, "", nil), `"a in b"`: resolver.FromObjects(client, "a in b", listed),
	} {
		assert.ErrorContains(t, lifecycle.New[string](lifecycle.Options{}).Run(t.Context(), source), want)
	}
	nest := resolver.Nest[string, string](resolver.Static("a"), nil)
	assert.ErrorContains(t, lifecycle.New[nested](lifecycle.Options{}).Run(t.Context(), nest), "Nest")
	assert.ErrorContains(t, resolver.Static("a").Run(t.Context(), lifecycle.Sink[string]{}), "give the source to Lifecycle.Run")
}

func TestADeadClusterDelaysNoOtherAndItsNamespacesAreUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type tenant = resolver.Nested[string, string]
		outer, late, journal := &puppet{}, make(chan struct{}), &rig{t: t}
		lc := lifecycle.New[tenant](lifecycle.Options{Removal: lifecycle.TrackOnly})
		assert.NoError(t, lc.Register("app", lifecycle.StartFunc[tenant](func(_ context.Context, s *lifecycle.Scope[tenant]) error {
			journal.note("start %v", s.Key())
			s.Defer(func(ctx context.Context) error {
				time.Sleep(time.Second)
				journal.note("stop %v: %v", s.Key(), lifecycle.CauseOf(ctx))
				return nil
			})
			return nil
		})))

		source := resolver.Nest(outer, func(scope *lifecycle.Scope[string]) (lifecycle.Source[string], error) {
			if scope.Key() == "broken" {
				return nil, lifecycle.Permanent(errBoom)
			}
			if scope.Key() == "mute" {
				<-late
			}
			scope.Defer(func(context.Context) error {
				if _, running := lc.Status(tenant{scope.Key(), "a"}); running {
					t.Errorf("%s closes before its tenants", scope.Key())
				}
				return nil
			})
			return lifecycle.SourceFunc[string](func(ctx context.Context, sink lifecycle.Sink[string]) error {
				if strings.HasPrefix(scope.Key(), "dead") || scope.Version() == "2" {
					select {
					case <-late:
					case <-ctx.Done():
						return nil
					}
				}
				if scope.Key() == "east" {
					sink.Add("a", "")
				}
				return nil
			}), nil
		})
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- lc.Run(ctx, resolver.New(source)) }()
		synctest.Wait()
		outer.Add("east", "1")
		outer.Add("broken", "")
		outer.Add("mute", "")
		for i := range 1000 {
			outer.Add(fmt.Sprint("dead", i), "")
		}
		outer.Synced()
		journal.noted("start east/a")
		time.Sleep(5 * time.Second)
		synctest.Wait()
		assert.Equal(t, true, lc.Health().Ready)
		assert.ErrorContains(t, lc.Health().SourceErr, "broken: boom")
		desires := func(clusters ...string) (all []lifecycle.Desire) {
			synctest.Wait()
			for _, cluster := range clusters {
				all = append(all, lc.Desire(tenant{cluster, "x"}))
			}
			return all
		}
		assert.Equal(t, []lifecycle.Desire{lifecycle.Undesired, lifecycle.Unknown, lifecycle.Unknown, lifecycle.Undesired}, desires("east", "dead0", "broken", "other"))

		outer.Add("east", "2")
		time.Sleep(time.Minute)
		journal.noted("stop east/a: restarted")
		assert.Equal(t, []lifecycle.Desire{lifecycle.Unknown}, desires("east"))
		close(late)
		outer.Remove("broken", lifecycle.Deselected)
		journal.noted("start east/a")
		assert.Equal(t, []any{false, nil}, []any{lc.Health().Incomplete, lc.Health().SourceErr})

		<-outer.Remove("east", lifecycle.Deselected)
		journal.noted("stop east/a: removed")
		cancel()
		assert.NoError(t, <-done)
	})
}

func TestATemplatesUnsetListEvictsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		list := newTenantList(t, "a")
		r := list.run()
		r.noted("start a")
		for _, text := range []string{"null", "map[]", "\uFEFFnull\r\n", "---\nnull # none\n", "null,map[]", "[null]", "- null", "<no value>", "<nil>", "~"} {
			list.write(text)
			r.noted()
			if r.lc.Health().SourceErr == nil {
				t.Errorf("%q is no error", text)
			}
		}
		list.write(`a, "null"`)
		r.noted("start null")
		list.write(`"null"`)
		r.noted("stop a: removed")
		var invalid strings.Builder
		for i := range 10_000 {
			fmt.Fprintf(&invalid, "Bad_%d,", i)
		}
		list.write(invalid.String())
		r.noted()
		assert.Equal(t, true, len(r.lc.Health().SourceErr.Error()) < 10_000)
	})
}

func TestAPredicateThatPanicsLeavesOutOnlyItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := &puppet{}
		r := run(t, lifecycle.DispatchRemove, resolver.Filter(all, func(name string) bool { return name[:5] == "team-" }))
		all.Add("db", "")
		all.Add("team-a", "")
		r.noted("start team-a")
		assert.ErrorContains(t, r.lc.Health().SourceErr, "filtering db")
		all.Remove("db", lifecycle.Deleted)
		assert.NoError(t, r.lc.Health().SourceErr)
	})
}
