package controllerruntime_test

import (
	"errors"
	goruntime "runtime"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
)

func byName(obj client.Object) []string { return []string{obj.GetName()} }

func byNamespace(obj client.Object) []string { return []string{obj.GetNamespace()} }

func TestAnIndexedListOverAllNamespacesFollowsObjectsAndTenants(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		must(t, r.cache.IndexField(t.Context(), &corev1.ConfigMap{}, "name", byName))
		finds := func(want ...string) {
			t.Helper()
			synctest.Wait()
			var list corev1.ConfigMapList
			must(t, r.cache.List(t.Context(), &list, client.MatchingFields{"name": "x"}))
			var got []string
			for _, item := range list.Items {
				got = append(got, item.Namespace)
			}
			slices.Sort(got)
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("namespaces (-want +got):\n%s", diff)
			}
		}
		r.create("a", "x")
		r.create("later", "x")
		r.start("a", "b")
		finds("a")
		r.create("b", "x")
		r.delete("a", "x")
		finds("b")
		r.addTenant("later")
		finds("b", "later")
		r.deselect("b")
		finds("later")
	})
}

func TestAnIndexedListStillFailsWithoutATenantThatHasBeenServed(t *testing.T) {
	withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
		must(t, r.cache.IndexField(t.Context(), &corev1.ConfigMap{}, "name", byName))
		r.server.fail("b", 500)
		r.start("a", "b")
		err := r.cache.List(t.Context(), &corev1.ConfigMapList{}, client.MatchingFields{"name": "x"})
		if !errors.Is(err, informerset.ErrNotSynced) {
			t.Errorf("got %v", err)
		}
		var skipped controllerruntime.Skipped
		must(t, r.cache.List(t.Context(), &corev1.ConfigMapList{}, client.MatchingFields{"name": "x"}, &skipped))
		if !slices.Equal(skipped.Namespaces, []string{"b"}) {
			t.Errorf("it skipped %v", skipped.Namespaces)
		}
	})
}

func TestAnIndexedListDoesNoWorkForOtherTenants(t *testing.T) {
	allocations := func(tenants int) (n float64) {
		withCache(t, rigOptions{}, func(t *testing.T, r *rig) {
			must(t, r.cache.IndexField(t.Context(), &corev1.ConfigMap{}, "namespace", byNamespace))
			namespaces := tenantNames(tenants)
			for _, namespace := range namespaces {
				r.server.putConfigMap(namespace, "x")
			}
			r.start(namespaces...)
			must(t, r.tenants.Lifecycle().WaitSettled(t.Context()))
			list := func() {
				must(t, r.cache.List(t.Context(), &corev1.ConfigMapList{}, client.MatchingFields{"namespace": "tenant-1"}))
			}
			list()
			var before, after goruntime.MemStats
			goruntime.ReadMemStats(&before)
			for range 100 {
				list()
			}
			goruntime.ReadMemStats(&after)
			n = float64(after.TotalAlloc - before.TotalAlloc)
		})
		return n
	}
	if few, many := allocations(2), allocations(500); many > 1.5*few {
		t.Errorf("it allocates %v bytes among 2 tenants, and %v among 500", few, many)
	}
}
