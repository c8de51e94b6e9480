package informerset_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

// A front stands before a server. A test may replace its functions before Run.
type front struct {
	list  func(client, context.Context, metav1.ListOptions) (*corev1.ConfigMapList, error)
	watch func(client, context.Context, metav1.ListOptions) (watch.Interface, error)
}

type frontClient struct {
	*front
	behind client
}

func (c frontClient) List(ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
	if c.behind.namespace == "" && opts.Limit == 1 { // ClusterWide asks only where to begin its watch
		return c.behind.List(ctx, opts)
	}
	return c.list(c.behind, ctx, opts)
}

func (c frontClient) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return c.watch(c.behind, ctx, opts)
}

// behindAFront runs test on each feed that makes its own requests.
func behindAFront(t *testing.T, test func(*world, *front)) {
	featuretesting.SetFeatureDuringTest(t, features.WatchListClient, true)
	for name, newFeed := range map[string]func(func(string) frontClient, feedOptions) feed{
		"Reflector":   informerset.Reflector[string, *object, *corev1.ConfigMapList, frontClient],
		"ClusterWide": informerset.ClusterWide[string, *object, *corev1.ConfigMapList, frontClient],
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(w *world) {
				f := &front{list: client.List, watch: client.Watch}
				w.feed = func(s *server, opts feedOptions) feed {
					return newFeed(func(namespace string) frontClient { return frontClient{f, s.client(namespace)} }, opts)
				}
				test(w, f)
			})
		})
	}
}

// listFromHistory reads resource versions as the API server does: "0" gets all
// that a cache holds, which is cached if that is not zero; any other version,
// with a limit and no match, gets exactly that version.
func listFromHistory(cached int) func(client, context.Context, metav1.ListOptions) (*corev1.ConfigMapList, error) {
	return func(c client, ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
		err := c.admit(ctx, opts)
		c.mu.Lock()
		defer c.mu.Unlock()
		version, offset := c.version(), 0
		switch {
		case err != nil:
		case opts.Continue != "":
			_, err = fmt.Sscan(opts.Continue, &version, &offset)
		case opts.ResourceVersion == "0":
			version, opts.Limit = cmp.Or(cached, version), 0
		case opts.ResourceVersion != "" && opts.ResourceVersionMatch == "" && opts.Limit > 0:
			version, err = strconv.Atoi(opts.ResourceVersion)
		}
		if err != nil {
			return nil, err
		}
		objects := map[string]*object{}
		for _, event := range c.history[:version-1] {
			obj := event.Object.(*object)
			if id := obj.Namespace + "/" + obj.Name; event.Type == watch.Deleted {
				delete(objects, id)
			} else if covers(c.namespace, obj.Namespace) {
				objects[id] = obj
			}
		}
		list := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(version)}}
		ids := slices.Sorted(maps.Keys(objects))[offset:]
		if limit := int(opts.Limit); limit > 0 && len(ids) > limit {
			ids, list.Continue = ids[:limit], fmt.Sprint(version, offset+limit)
		}
		for _, id := range ids {
			list.Items = append(list.Items, *objects[id].DeepCopy())
		}
		return list, nil
	}
}

func (s *server) putMany(namespace string, n int) {
	for i := range n {
		s.put(fmt.Sprint(namespace, "/object-", i), "1")
	}
}

// readsNow checks one object's value.
func (w *world) readsNow(v *view, key, name, want string) {
	w.Helper()
	synctest.Wait()
	obj, err := v.Get(key, name)
	w.ok(err)
	w.equal("the value of "+key+"/"+name, obj.Labels["value"], want)
}

func countTransforms(n *atomic.Int32) func(runtime.Object) (*object, error) {
	return func(obj runtime.Object) (*object, error) {
		n.Add(1)
		return obj.(*object), nil
	}
}

func TestARelistIsCurrentAlsoAfterANamespaceWasRecreated(t *testing.T) {
	behindAFront(t, func(w *world, f *front) {
		f.list = listFromHistory(0)
		w.maps.putMany("big", 600)
		w.maps.put("a/x", "1")
		v := w.watch(w.maps, feedOptions{})
		src := w.runSourced()
		src.Add("big", "1")
		src.Add("a", "1")
		src.Synced()
		time.Sleep(time.Minute)
		src.Add("a", "2")
		time.Sleep(time.Minute)
		w.maps.gap(func() { w.maps.put("big/object-7", "2") })
		time.Sleep(5 * time.Second)
		w.readsNow(v, "big", "object-7", "2")
		all, err := v.ListAll()
		w.ok(err)
		w.equal("objects", len(all), 601)
	})
}

func TestAKeyThatReturnsDoesNotGoBackInTime(t *testing.T) {
	behindAFront(t, func(w *world, f *front) {
		w.maps.put("a/x", "1")
		w.maps.put("a/gone", "1")
		f.list = listFromHistory(w.maps.version())
		f.watch = func(client, context.Context, metav1.ListOptions) (watch.Interface, error) {
			return watch.NewFake(), nil // a cache that lags has no news
		}
		w.maps.put("a/x", "2")
		w.maps.delete("a/gone")
		v := w.watch(w.maps, feedOptions{})
		w.run()
		for range 2 {
			w.add("a")
			w.holds(v, "a", "a/x=2")
			w.remove("a")
		}
	})
}

func TestListsAreConsistentAndTransformedPageByPage(t *testing.T) {
	behindAFront(t, func(w *world, f *front) {
		w.maps.putMany("a", 1100)
		var transformed atomic.Int32
		pages := &recorder{}
		f.list = func(c client, ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
			pages.note(fmt.Sprintf("%d at %q after %d", opts.Limit, opts.ResourceVersion, transformed.Load()))
			return listFromHistory(0)(c, ctx, opts)
		}
		w.watch(w.maps, feedOptions{Transform: countTransforms(&transformed)})
		w.run()
		w.add("a")
		want := []string{`24 at "" after 0`, `192 at "" after 24`, `500 at "" after 216`, `500 at "" after 716`}
		w.heard(pages, want...)
		transformed.Store(0)
		w.maps.gap(func() {})
		time.Sleep(5 * time.Second)
		w.heard(pages, want...)
	})
}

func TestAWholeListIsTheLastResortWhenContinueTokensExpire(t *testing.T) {
	behindAFront(t, func(w *world, f *front) {
		w.maps.putMany("a", 600)
		deleteOnce := sync.OnceFunc(func() { w.maps.delete("a/object-0") }) // it was on the first page
		pages := &recorder{}
		f.list = func(c client, ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
			pages.note(fmt.Sprintf("%d at %q", opts.Limit, opts.ResourceVersion))
			if opts.Continue != "" {
				deleteOnce()
				return nil, apierrors.NewResourceExpired("the continue token is too old")
			}
			return listFromHistory(0)(c, ctx, opts)
		}
		v := w.watch(w.maps, feedOptions{})
		w.run()
		w.add("a")
		w.heard(pages, append(slices.Repeat([]string{`24 at ""`, `192 at ""`}, 3), `0 at ""`)...)
		objs, err := v.List("a")
		w.ok(err)
		w.equal("objects", len(objs), 599)
	})
}

func TestARelistWithoutAnAnswerIsGivenUpAndRetriedWithMorePatience(t *testing.T) {
	for name, c := range map[string]struct {
		takes  []time.Duration // each list in turn
		healed time.Duration
	}{
		"never answered": {[]time.Duration{0, 1000 * time.Hour, 0}, 95 * time.Second},
		"then slow":      {[]time.Duration{0, 1000 * time.Hour, 150 * time.Second}, 245 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			behindAFront(t, func(w *world, f *front) {
				var lists atomic.Int32
				f.list = func(behind client, ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
					select {
					case <-time.After(c.takes[min(lists.Add(1), 3)-1]):
						return behind.List(ctx, opts)
					case <-ctx.Done():
						return nil, ctx.Err()
					}
				}
				w.maps.put("a/x", "1")
				v := w.watch(w.maps, feedOptions{})
				w.run()
				w.add("a")
				time.Sleep(time.Minute)
				w.maps.gap(func() { w.maps.put("a/x", "2") })
				w.reachesWithin(10*time.Second, "a", lifecycle.Degraded, "no answer")
				w.holds(v, "a", "a/x=1")
				w.reachesWithin(c.healed, "a", lifecycle.Active)
				w.holds(v, "a", "a/x=2")
				w.equal("lists", lists.Load(), int32(3))
			})
		})
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	behindAFront(t, func(w *world, _ *front) {
		w.watch(w.maps, feedOptions{})
		w.run()
		w.add("a")
		time.Sleep(time.Minute)
		w.maps.fail("", apierrors.NewTooManyRequests("slow down", 20))
		w.reachesWithin(5*time.Second, "a", lifecycle.Degraded, "slow down")
		w.maps.heal()
		before := len(w.maps.seen())
		time.Sleep(19 * time.Second)
		w.equal("requests that came too soon", len(w.maps.seen())-before, 0)
		w.reachesWithin(10*time.Second, "a", lifecycle.Active)
	})
}

func TestARelistTakesContentThatChangedUnderTheSameVersion(t *testing.T) {
	behindAFront(t, func(w *world, f *front) {
		w.maps.put("a/defaulted", "1")
		w.maps.put("a/untouched", "1")
		var hasDefault atomic.Bool
		f.list = func(c client, ctx context.Context, opts metav1.ListOptions) (*corev1.ConfigMapList, error) {
			list, err := c.List(ctx, opts)
			for i := range list.Items {
				if obj := &list.Items[i]; hasDefault.Load() {
					obj.Kind = "ConfigMap" // as in a list of custom resources, but not in a watch
					if obj.Name == "defaulted" {
						obj.Labels["value"] = "default"
					}
				}
			}
			return list, err
		}
		r := record(w.watch(w.maps, feedOptions{}))
		w.run()
		w.add("a")
		synctest.Wait()
		r.take()
		hasDefault.Store(true)
		w.maps.gap(func() {})
		time.Sleep(5 * time.Second)
		w.heard(r, "Updated a/defaulted=default was 1")
	})
}
