package informerset_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func withClusterWide(t *testing.T, test func(*world)) {
	inWorld(t, feedRow{name: "ClusterWide", newFeeds: clusterWideFeeds}, test)
}

func tenantKeys(n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprintf("tenant-%03d", i))
	}
	return keys
}

// bootWith runs the Set for keys, after the subscribers that are given.
func (w *world) bootWith(keys []string, before ...lifecycle.StartFunc[string]) {
	w.Helper()
	var names []string
	for i, subscriber := range before {
		names = append(names, fmt.Sprint("before", i))
		w.ok(w.lc.Register(names[i], subscriber))
	}
	w.ok(w.lc.Register("informers", w.set, names...))
	w.runWith(resolver.Static(keys...))
	w.ok(w.lc.WaitSettled(w.Context()))
}

func takesASecond(context.Context, *scope) error {
	time.Sleep(time.Second)
	return nil
}

// behind gives ClusterWide a front of its own, which sees every request.
func (w *world) behind(list func(client, context.Context, metav1.ListOptions) (*corev1.ConfigMapList, error)) {
	w.feed = func(s *server, opts feedOptions) feed {
		return informerset.ClusterWide(func(namespace string) ownFront { return ownFront{s.client(namespace), list} }, opts)
	}
}

type ownFront struct {
	behind client
	list   func(client, context.Context, metav1.ListOptions) (*corev1.ConfigMapList, error)
}

func (f ownFront) List(ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
	return f.list(f.behind, ctx, opts)
}

func (f ownFront) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return f.behind.Watch(ctx, opts)
}

func TestClusterWideHoldsOnlyItsKeys(t *testing.T) {
	withClusterWide(t, func(w *world) {
		w.maps.put("stranger/x", "1")
		w.maps.put("b/x", "1")
		seen, held := &recorder{}, &tracker{}
		v := w.watch(w.maps, feedOptions{Transform: func(raw runtime.Object) (*object, error) {
			seen.note(describe(raw.(*object)))
			return held.track(raw.(*object).DeepCopy()), nil
		}})
		w.run()
		w.add("a")
		w.maps.put("stranger/x", "2")
		w.maps.put("b/x", "2")
		w.heard(seen)

		w.add("b")
		w.holds(v, "b", "b/x=2")
		w.equal("lists", w.maps.listed(), []string{"a", "b"})
		w.equal("watches", w.maps.watching(""), 1)
		w.equal("objects in memory", held.alive(), 1)

		w.remove("b")
		w.maps.put("b/x", "3")
		w.heard(seen, "b/x=2")
		w.equal("objects in memory after the key has left", held.alive(), 0)
	})
}

func TestAJoinMissesNoEventThatOverlapsItsList(t *testing.T) {
	withClusterWide(t, func(w *world) {
		w.maps.put("b/gone", "1")
		v := w.watch(w.maps, feedOptions{})
		src := w.runSourced()
		src.Add("a", "")
		w.ok(w.reaches("a", lifecycle.Active))
		w.maps.slowDown(2 * time.Second)
		src.Add("b", "")
		time.Sleep(time.Second)
		w.maps.delete("b/gone")
		w.maps.put("b/new", "1")
		w.maps.put("a/x", "1")
		w.holds(v, "a", "a/x=1")
		w.ok(w.reaches("b", lifecycle.Active))
		w.holds(v, "b", "b/new=1")
	})
}

func TestAJoinNeverGoesBackBehindAWatchThatLags(t *testing.T) {
	withClusterWide(t, func(w *world) {
		v := w.watch(w.maps, feedOptions{})
		events := record(v)
		w.run()
		w.add("a")
		w.maps.lag(0)
		w.maps.put("b/gone", "1")
		w.maps.put("b/x", "1")
		w.maps.put("b/x", "2")
		w.maps.delete("b/gone")
		w.add("b")
		w.maps.put("b/x", "3")
		w.maps.heal()
		w.heard(events, "Added b/x=2 initial", "Updated b/x=3 was 2")
	})
}

func TestKeysShareOneListIfThatIsCheaper(t *testing.T) {
	keys := tenantKeys(40)
	for name, c := range map[string]struct {
		strangers int
		want      []string
	}{
		"among few strangers":  {100, []string{"*"}},
		"among many strangers": {5000, keys},
	} {
		t.Run(name, func(t *testing.T) {
			withClusterWide(t, func(w *world) {
				w.maps.putMany("stranger", c.strangers)
				for _, key := range keys {
					w.maps.put(key+"/x", "1")
				}
				v := w.watch(w.maps, feedOptions{})
				w.bootWith(keys, takesASecond) // so that most keys start after the list
				w.equal("lists at boot", w.maps.listed(), c.want)

				w.maps.gap(func() { w.maps.put(keys[7]+"/x", "2") })
				time.Sleep(10 * time.Second)
				w.equal("lists after a gap", w.maps.listed(), c.want)
				w.holds(v, keys[7], keys[7]+"/x=2")
				all, err := v.ListAll()
				w.ok(err)
				w.equal("objects", len(all), len(keys))
			})
		})
	}
}

func TestASharedListOfUnknownLengthIsGivenUpAmongTooManyStrangers(t *testing.T) {
	withClusterWide(t, func(w *world) {
		var read atomic.Int64
		w.behind(func(c client, ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
			list, err := listFromHistory(0)(c, ctx, opts)
			if err == nil {
				read.Add(int64(len(list.Items)))
			}
			return list, err
		})
		w.maps.putMany("stranger", 5000)
		w.maps.put("tenant-001/x", "1")
		v := w.watch(w.maps, feedOptions{})
		w.bootWith(tenantKeys(4))
		w.holds(v, "tenant-001", "tenant-001/x=1")
		if read.Load() > 1000 {
			t.Errorf("it read %d objects", read.Load())
		}
	})
}

func TestAStrangersUnreadableObjectFailsNoKey(t *testing.T) {
	withClusterWide(t, func(w *world) {
		w.behind(func(c client, ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
			if c.namespace == "" && opts.FieldSelector == "" { // it comes first, so even a page of one has it
				return nil, apierrors.NewInternalError(errors.New("conversion of stranger/x failed"))
			}
			return c.List(ctx, opts)
		})
		w.watch(w.maps, feedOptions{})
		w.bootWith(tenantKeys(3))
		for status := range w.lc.All() {
			w.equal("state of "+status.Key, fmt.Sprint(status.Phase, status.Failures), "Active 0")
		}
	})
}

func TestACrowdThatJoinsLaterSharesAList(t *testing.T) {
	withClusterWide(t, func(w *world) {
		w.watch(w.maps, feedOptions{})
		src := w.runSourced()
		src.Add("first", "")
		src.Synced()
		w.ok(w.reaches("first", lifecycle.Active))
		w.maps.slowDown(10 * time.Millisecond)
		for _, key := range tenantKeys(500) {
			src.Add(key, "")
		}
		w.ok(w.lc.WaitSettled(w.Context()))
		if lists := w.maps.listed(); len(lists) > 50 || !slices.Contains(lists, "*") {
			t.Errorf("500 keys made %d lists", len(lists))
		}
	})
}

func TestObjectsAreNotHeldForAKeyThatNeverStarts(t *testing.T) {
	withClusterWide(t, func(w *world) {
		w.maps.put("b/x", "1")
		held := &tracker{}
		w.watch(w.maps, feedOptions{Transform: func(raw runtime.Object) (*object, error) { return held.track(raw.(*object).DeepCopy()), nil }})
		w.bootWith([]string{"a", "b"}, func(_ context.Context, s *scope) error {
			if s.Key() == "b" {
				return lifecycle.Permanent(errors.New("never"))
			}
			return nil
		})
		w.equal("objects reserved", held.alive(), 1)
		time.Sleep(31 * time.Second)
		w.equal("objects in the end", held.alive(), 0)
	})
}

func TestANamespaceThatIsRecreatedBeforeItStartsInheritsNothing(t *testing.T) {
	withClusterWide(t, func(w *world) {
		w.maps.put("b/old", "1")
		v := w.watch(w.maps, feedOptions{})
		w.ok(w.lc.Register("before", lifecycle.StartFunc[string](func(ctx context.Context, s *scope) error {
			if s.Key() == "b" && s.Version() == "1" {
				<-ctx.Done()
			}
			return ctx.Err()
		})))
		w.ok(w.lc.Register("informers", w.set, "before"))
		src := &manualSource{}
		w.runWith(src)
		src.Add("b", "1")
		src.Add("a", "1")
		src.Synced()
		w.ok(w.reaches("a", lifecycle.Active))
		w.equal("lists", w.maps.listed(), []string{"*"})

		w.maps.lag(0)
		w.maps.delete("b/old")
		src.Add("b", "2")
		w.ok(w.reaches("b", lifecycle.Active))
		w.holds(v, "b")
	})
}

func TestAllNamespacesAreNeverAskedForAtOnce(t *testing.T) {
	withClusterWide(t, func(w *world) {
		w.behind(func(c client, ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
			if c.namespace == "" && opts.Limit == 0 {
				w.Error("it has asked for all objects")
			}
			if opts.Continue != "" {
				return nil, apierrors.NewResourceExpired("the continue token is too old")
			}
			return listFromHistory(0)(c, ctx, opts)
		})
		w.maps.putMany("stranger", 30)
		w.watch(w.maps, feedOptions{})
		w.bootWith(tenantKeys(3))
		w.isNow("tenant-000", lifecycle.Active)
	})
}
