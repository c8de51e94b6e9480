package controllerruntime_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/adapters/rights"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/resolver"
)

func TestNewRefusesBadOptions(t *testing.T) {
	for text, opts := range map[string]controllerruntime.Options{
		"set either":                  {},
		"Options.Selector":            {Selector: " "},
		"Options.Source":              {Selector: "a=b", Source: resolver.Static("a")},
		"unset value":                 {Selector: "null"},
		"never match":                 {Selector: "team=a,team=b"},
		"invalid label selector":      {Selector: "a in"},
		`Finalizers "a.io/x, a.io/y"`: {Selector: "a=b", Finalizers: []string{"a.io/x, a.io/y"}},
		`Finalizers ""`:               {Selector: "a=b", Finalizers: []string{""}},
		`Records.Name ""`:             {Selector: "a=b", Records: controllerruntime.Records{Namespace: "own"}},
		`Records.Namespace ""`:        {Selector: "a=b", Records: controllerruntime.Records{Name: "app"}},
		"negative":                    {Selector: "a=b", Finalizers: []string{"a.io/x"}, GracePeriod: -1},
		"DrainTimeout need":           {Selector: "a=b", DrainTimeout: time.Hour},
		"Rights needs":                {Selector: "a=b", Rights: rights.Options{Binding: "app", Finalizer: "a.io/rights"}},
		"Options.Binding":             {Selector: "a=b", Finalizers: []string{"a.io/x"}, Rights: rights.Options{Finalizer: "a.io/rights"}},
		"must not be one of":          {Selector: "a=b", Finalizers: []string{"a.io/x"}, Rights: rights.Options{Binding: "app", Finalizer: "a.io/x"}},
	} {
		_, err := controllerruntime.New(opts)
		wantError(t, err, text)
	}
}

func TestNewCacheRefusesOptionsByName(t *testing.T) {
	tenants, err := controllerruntime.New(controllerruntime.Options{Selector: "a=b"})
	must(t, err)
	config := stubServer{}.config()
	for name, opts := range map[string]cache.Options{
		"DefaultNamespaces": {DefaultNamespaces: map[string]cache.Config{"Not Valid": {}}},
		"NewInformer":       {NewInformer: toolscache.NewSharedIndexInformer},
		"ByObject:":         {Scheme: runtime.NewScheme(), ByObject: map[client.Object]cache.ByObject{&corev1.Pod{}: {}}},
	} {
		_, err := tenants.NewCache(config, opts)
		wantError(t, err, "cache.Options."+name)
	}
	_, err = tenants.NewCache(nil, cache.Options{})
	wantError(t, err, "nil")
	_, err = tenants.NewCache(config, cache.Options{})
	must(t, err) // a refusal does not use the Tenants up
}

func TestCacheRefusesBadInput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, controllerruntime.Options{}, cache.Options{})
		informer, key := f.run("a"), client.ObjectKey{Namespace: "a", Name: "settings"}
		wantError(t, f.Start(t.Context()), "twice")
		wantError(t, f.Get(t.Context(), key, (*corev1.ConfigMap)(nil)), "nil")
		wantError(t, f.Get(t.Context(), key, &corev1.Pod{}), "no matches for kind")
		wantError(t, f.IndexField(t.Context(), &corev1.ConfigMap{}, "x", nil), "function")
		wantError(t, informer.AddIndexers(toolscache.Indexers{"x": nil}), "function")
		wantError(t, informer.RemoveEventHandler(nil), "registration")
		_, err := informer.AddEventHandler(nil)
		wantError(t, err, "nil")
	})
}

func TestUnknownIsNotAbsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, controllerruntime.Options{}, cache.Options{})
		informer := f.run("a", "forbidden")
		must(t, f.wanted.Add("slow"))
		synctest.Wait()
		if err := f.tenants.Ready(nil); err != nil || !informer.HasSynced() || !f.WaitForCacheSync(t.Context()) {
			t.Errorf("a forbidden or new namespace holds up the cache: %v", err)
		}
		for namespace, want := range map[string]error{
			"forbidden": informerset.ErrNotSynced, "slow": informerset.ErrNotSynced, "other": informerset.ErrNotWatched,
		} {
			for _, err := range []error{
				f.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "settings"}, &corev1.ConfigMap{}),
				f.List(t.Context(), &corev1.ConfigMapList{}, client.InNamespace(namespace)),
			} {
				if !errors.Is(err, want) || apierrors.IsNotFound(err) {
					t.Errorf("%s: got %v, want %v", namespace, err, want)
				}
			}
		}
		var list corev1.ConfigMapList
		must(t, f.List(t.Context(), &list, &controllerruntime.Skipped{}))
		if len(list.Items) != 1 {
			t.Errorf("got %v, want the one object of a", list.Items)
		}
		wantError(t, f.List(t.Context(), &list, controllerruntime.Strict{}), "not synced")
		f.wanted.Remove("a")
		synctest.Wait()
		wantError(t, f.List(t.Context(), &list, &controllerruntime.Skipped{}), "not synced")
	})
}

func TestReadyWaitsForTheInitialNamespaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, controllerruntime.Options{}, cache.Options{})
		wantError(t, f.tenants.Ready(nil), "not running")
		informer := f.run("slow")
		wantError(t, f.tenants.Ready(nil), "still starting")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := f.GetInformer(ctx, &corev1.ConfigMap{}); !apierrors.IsTimeout(err) || informer.HasSynced() {
			t.Errorf("the informer did not wait: %v", err)
		}
		close(f.server.slow)
		synctest.Wait()
		must(t, f.tenants.Ready(nil))
	})
}

func TestStrictListFailsWhileATransformRefusesAnObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, controllerruntime.Options{}, cache.Options{DefaultTransform: func(obj any) (any, error) {
			if obj.(client.Object).GetNamespace() == "b" {
				return nil, errors.New("unreadable")
			}
			return obj, nil
		}})
		f.run("a")
		must(t, f.List(t.Context(), &corev1.ConfigMapList{}))
		must(t, f.wanted.Add("b"))
		synctest.Wait()
		must(t, f.List(t.Context(), &corev1.ConfigMapList{}))
		wantError(t, f.List(t.Context(), &corev1.ConfigMapList{}, controllerruntime.Strict{}), "cannot be read in full")
		status, _ := f.tenants.Lifecycle().Status("b")
		wantError(t, status.Err, "unreadable")
	})
}

func TestHandlersFollowNamespacesAndHearNoDeleteWhenOneLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, controllerruntime.Options{}, cache.Options{SyncPeriod: ptr.To(time.Hour)})
		var adds, updates, deletes, rare atomic.Int32
		informer := f.run()
		_, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { adds.Add(1) },
			UpdateFunc: func(_, _ any) { updates.Add(1) },
			DeleteFunc: func(any) { deletes.Add(1) },
		})
		must(t, err)
		for _, never := range []time.Duration{0, math.MaxInt64} {
			for range 20 { // the jitter is random
				_, err = informer.AddEventHandlerWithResyncPeriod(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { rare.Add(1) }}, never)
				must(t, err)
			}
		}
		must(t, f.wanted.Add("a"))
		time.Sleep(90 * time.Minute)
		f.wanted.Remove("a")
		synctest.Wait()
		must(t, f.wanted.Add("a"))
		synctest.Wait()
		if diff := cmp.Diff([]int32{2, 1, 0, 0}, []int32{adds.Load(), updates.Load(), deletes.Load(), rare.Load()}); diff != "" {
			t.Errorf("adds, resyncs, deletes and unwanted resyncs (-want +got):\n%s", diff)
		}
	})
}

func TestCacheSyncsWithoutBookmarks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, controllerruntime.Options{}, cache.Options{DefaultEnableWatchBookmarks: ptr.To(false)})
		f.run("a")
		must(t, f.Get(t.Context(), client.ObjectKey{Namespace: "a", Name: "settings"}, &corev1.ConfigMap{}))
	})
}

func TestStrictListOfAClusterScopedKindFailsWhileATransformRefusesAnObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mapper := meta.NewDefaultRESTMapper(nil)
		mapper.Add(corev1.SchemeGroupVersion.WithKind("ConfigMap"), meta.RESTScopeRoot)
		f := newFixture(t, controllerruntime.Options{}, cache.Options{
			Mapper: mapper, DefaultTransform: func(any) (any, error) { return nil, errors.New("unreadable") },
		})
		f.run()
		must(t, f.List(t.Context(), &corev1.ConfigMapList{}))
		wantError(t, f.List(t.Context(), &corev1.ConfigMapList{}, controllerruntime.Strict{}), "unreadable")
	})
}

func TestNamespacesDoNotShareARateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, controllerruntime.Options{}, cache.Options{DefaultEnableWatchBookmarks: ptr.To(false)}, func(config *rest.Config) {
			config.QPS = 0 // client-go's default of 5, which holds up lists but no watch-list
		})
		for i := range 100 {
			must(t, f.wanted.Add(fmt.Sprint("tenant", i)))
		}
		began := time.Now()
		f.run()
		if !f.WaitForCacheSync(t.Context()) || time.Since(began) > time.Second {
			t.Errorf("the cache took %v to sync", time.Since(began))
		}
	})
}

func TestGetInformerForKindFollowsTheSchemesType(t *testing.T) {
	scheme, gvk, obj := runtime.NewScheme(), corev1.SchemeGroupVersion.WithKind("ConfigMap"), &unstructured.Unstructured{}
	obj.SetGroupVersionKind(gvk)
	scheme.AddKnownTypeWithName(gvk, obj)
	f := newFixture(t, controllerruntime.Options{}, cache.Options{Scheme: scheme})
	byKind, err := f.GetInformerForKind(t.Context(), gvk)
	must(t, err)
	byObject, err := f.GetInformer(t.Context(), obj)
	must(t, err)
	if byKind != byObject {
		t.Error("the kind has two informers")
	}
}

func TestASubscriberDoesNotWaitForTheSyncThatWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, controllerruntime.Options{}, cache.Options{})
		must(t, f.tenants.Lifecycle().Register("waiter", lifecycle.Funcs[string]{Add: func(ctx context.Context, _ string) error {
			if !f.WaitForCacheSync(ctx) {
				return errors.New("not synced")
			}
			return nil
		}}, controllerruntime.CacheSubscriber))
		f.run("a")
		time.Sleep(time.Second)
		must(t, f.tenants.Ready(nil))
		if status, _ := f.tenants.Lifecycle().Status("a"); status.Phase != lifecycle.Active {
			t.Errorf("a is %v (%v)", status.Phase, status.Err)
		}
	})
}

func TestAFailedStartReleasesTheManager(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, controllerruntime.Options{Lifecycle: lifecycle.Options{StartTimeout: -1}}, cache.Options{})
		wantError(t, f.Start(t.Context()), "StartTimeout")
		if !f.WaitForCacheSync(t.Context()) {
			t.Error("a manager would never read Start's error")
		}
		wantError(t, f.tenants.Ready(nil), "not running")
		wantError(t, f.List(t.Context(), &corev1.ConfigMapList{}), "not synced")
	})
}

func TestACacheThatIsStoppedEarlyHasNotSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, controllerruntime.Options{}, cache.Options{})
		t.Cleanup(func() { // after the cache has stopped
			if f.WaitForCacheSync(context.Background()) {
				t.Error("WaitForCacheSync is true")
			}
		})
		f.run("slow")
	})
}
