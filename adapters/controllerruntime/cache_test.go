package controllerruntime_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
)

func TestCacheRefusesBadInput(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		informer := r.startWithInformer("a")
		key := client.ObjectKey{Namespace: "a", Name: "settings"}
		wantError(t, r.cache.Start(t.Context()), "twice")
		wantError(t, r.cache.Get(t.Context(), key, (*corev1.ConfigMap)(nil)), "nil")
		wantError(t, r.cache.Get(t.Context(), key, &corev1.Pod{}), "no matches for kind")
		wantError(t, r.cache.IndexField(t.Context(), &corev1.ConfigMap{}, "x", nil), "function")
		wantError(t, informer.AddIndexers(toolscache.Indexers{"x": nil}), "function")
		wantError(t, informer.RemoveEventHandler(nil), "registration")
		_, err := informer.AddEventHandler(nil)
		wantError(t, err, "nil")
	})
}

func TestUnknownIsNotAbsent(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		for _, namespace := range []string{"a", "forbidden", "slow", "other"} {
			r.create(namespace, "settings")
		}
		r.server.fail("forbidden", http.StatusForbidden)
		informer := r.startWithInformer("a", "forbidden")
		r.addTenant("slow")
		synctest.Wait()
		if err := r.tenants.Ready(nil); err != nil || !informer.HasSynced() || !r.cache.WaitForCacheSync(t.Context()) {
			t.Errorf("a forbidden or new namespace holds up the cache: %v", err)
		}
		for namespace, want := range map[string]error{
			"forbidden": informerset.ErrNotSynced,
			"slow":      informerset.ErrNotSynced,
			"other":     informerset.ErrNotWatched,
		} {
			for _, err := range []error{
				r.cache.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "settings"}, &corev1.ConfigMap{}),
				r.cache.List(t.Context(), &corev1.ConfigMapList{}, client.InNamespace(namespace)),
			} {
				if !errors.Is(err, want) || apierrors.IsNotFound(err) {
					t.Errorf("%s: got %v, want %v", namespace, err, want)
				}
			}
		}
		var list corev1.ConfigMapList
		must(t, r.cache.List(t.Context(), &list, &controllerruntime.Skipped{}))
		if len(list.Items) != 1 {
			t.Errorf("got %v, want the one object of a", list.Items)
		}
		wantError(t, r.cache.List(t.Context(), &list, controllerruntime.Strict{}), "not synced")
		r.deselect("a")
		synctest.Wait()
		wantError(t, r.cache.List(t.Context(), &list, &controllerruntime.Skipped{}), "not synced")
	})
}

func TestCacheSyncsWithoutBookmarks(t *testing.T) {
	opts := rigOptions{cache: cache.Options{DefaultEnableWatchBookmarks: new(false)}}
	withCache(t, opts, func(t *testing.T, r *rig) {
		r.create("a", "settings")
		r.startWithInformer("a")
		must(t, r.cache.Get(t.Context(), client.ObjectKey{Namespace: "a", Name: "settings"}, &corev1.ConfigMap{}))
	})
}

func TestGetInformerForKindFollowsTheSchemesType(t *testing.T) {
	gvk := corev1.SchemeGroupVersion.WithKind("ConfigMap")
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(gvk)
	scheme := runtime.NewScheme()
	scheme.AddKnownTypeWithName(gvk, obj)
	withCache(t, rigOptions{cache: cache.Options{Scheme: scheme}}, func(t *testing.T, r *rig) {
		byKind, err := r.cache.GetInformerForKind(t.Context(), gvk)
		must(t, err)
		byObject, err := r.cache.GetInformer(t.Context(), obj)
		must(t, err)
		if byKind != byObject {
			t.Error("the kind has two informers")
		}
	})
}

func TestAReadThatGivesUpIsATimeoutAndOneOfAHungKindFailsByItself(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.startWithoutInformer()
		key := client.ObjectKey{Namespace: "hung", Name: "x"}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for _, err := range []error{
			r.cache.Get(ctx, key, &corev1.ConfigMap{}),
			r.cache.List(ctx, &corev1.ConfigMapList{}, client.InNamespace("hung")),
		} {
			if !apierrors.IsTimeout(err) || !errors.Is(err, informerset.ErrNotSynced) {
				t.Errorf("got %v, want a timeout and ErrNotSynced", err)
			}
		}
		began := time.Now()
		wantError(t, r.cache.Get(t.Context(), key, &corev1.ConfigMap{}), "no answer")
		if took := time.Since(began); took > 5*time.Second {
			t.Errorf("the read took %v", took)
		}
	})
}

func TestAReadInAHungNamespaceFailsAndFreesItsWorker(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		r.start("a", "hung")
		began := time.Now()
		for range 100 {
			err := r.cache.Get(t.Context(), request("hung").NamespacedName, &corev1.ConfigMap{})
			if !errors.Is(err, informerset.ErrNotSynced) {
				t.Fatalf("got %v", err)
			}
		}
		if took := time.Since(began); took > 5*time.Second {
			t.Errorf("the reads took %v", took)
		}
	})
}

func TestTheCacheAsksForProtobufWhereControllerRuntimeDoes(t *testing.T) {
	register := func(gvk schema.GroupVersionKind, scheme *runtime.Scheme) {
		scheme.AddKnownTypeWithName(gvk, &corev1.ConfigMap{})
		scheme.AddKnownTypeWithName(gvk.GroupVersion().WithKind(gvk.Kind+"List"), &corev1.ConfigMapList{})
	}
	kindIn := func(group string) schema.GroupVersionKind {
		return schema.GroupVersionKind{Group: group, Version: "v1", Kind: "ConfigMap"}
	}
	must(t, apiutil.AddToProtobufScheme(func(scheme *runtime.Scheme) error {
		register(kindIn("aggregated.example.com"), scheme)
		return nil
	}))
	for name, test := range map[string]struct{ group, contentType, accept, want string }{
		"built in":                 {group: "", want: runtime.ContentTypeProtobuf},
		"with JSON in the config":  {group: "", contentType: runtime.ContentTypeJSON, want: runtime.ContentTypeJSON},
		"with JSON to accept":      {group: "", accept: runtime.ContentTypeJSON, want: runtime.ContentTypeJSON},
		"custom":                   {group: "example.com", want: runtime.ContentTypeJSON},
		"custom, under k8s.io":     {group: "gateway.networking.k8s.io", want: runtime.ContentTypeJSON},
		"from AddToProtobufScheme": {group: "aggregated.example.com", want: runtime.ContentTypeProtobuf},
	} {
		t.Run(name, func(t *testing.T) {
			scheme := runtime.NewScheme()
			register(kindIn(test.group), scheme)
			mapper := meta.NewDefaultRESTMapper(nil)
			mapper.Add(kindIn(test.group), meta.RESTScopeNamespace)
			opts := rigOptions{
				cache: cache.Options{Scheme: scheme, Mapper: mapper},
				editConfig: func(config *rest.Config) {
					config.ContentType = test.contentType
					config.AcceptContentTypes = test.accept
				},
			}
			withCache(t, opts, func(t *testing.T, r *rig) {
				r.server.onRequest = func(req *http.Request) {
					preferred, _, _ := strings.Cut(req.Header.Get("Accept"), ",")
					r.log(preferred)
				}
				r.startWithInformer("a")
				r.wantLogged(test.want)
			})
		})
	}
}
