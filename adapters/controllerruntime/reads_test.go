package controllerruntime_test

import (
	"errors"
	"fmt"
	goruntime "runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
)

func newLiveFixture(t *testing.T, opts controllerruntime.Options, cacheOpts cache.Options) liveFixture {
	server := newLiveServer()
	cacheOpts.Mapper = liveMapper()
	return liveFixture{newFixture(t, opts, cacheOpts, func(config *rest.Config) { config.Transport = server }), server}
}

func byName(obj client.Object) []string      { return []string{obj.GetName()} }
func byNamespace(obj client.Object) []string { return []string{obj.GetNamespace()} }

// decodings is global because a Scheme makes objects from their type alone.
var decodings atomic.Int64

// A counted is a ConfigMap that counts how often it is decoded from protobuf.
type counted struct{ corev1.ConfigMap }

func (c *counted) Unmarshal(data []byte) error {
	decodings.Add(1)
	return c.ConfigMap.Unmarshal(data)
}

func (c *counted) DeepCopyObject() runtime.Object { return &counted{*c.DeepCopy()} }

type countedList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []counted `json:"items"`
}

func (l *countedList) DeepCopyObject() runtime.Object {
	return &countedList{l.TypeMeta, l.ListMeta, slices.Clone(l.Items)}
}

func TestCompactDecodesOnlyWhatItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		scheme := runtime.NewScheme()
		scheme.AddKnownTypeWithName(corev1.SchemeGroupVersion.WithKind("ConfigMap"), &counted{})
		scheme.AddKnownTypeWithName(corev1.SchemeGroupVersion.WithKind("ConfigMapList"), &countedList{})
		f := newLiveFixture(t, controllerruntime.Options{Compact: true}, cache.Options{Scheme: scheme, DefaultTransform: func(raw any) (any, error) {
			raw.(*counted).Labels = map[string]string{"name": raw.(*counted).Name}
			return raw, nil
		}})
		for i := range 100 {
			f.change("ADDED", "a", fmt.Sprint("object-", i))
		}
		must(t, f.IndexField(t.Context(), &counted{}, "name", byName))
		must(t, f.IndexField(t.Context(), &counted{}, "namespace", byNamespace))
		f.start("a")
		both := client.MatchingFields{"namespace": "a", "name": "object-7"}
		must(t, f.List(t.Context(), &countedList{}, both)) // this builds the indexes
		for _, opt := range []client.ListOption{both, client.MatchingLabels{"name": "object-7"}, client.Limit(1)} {
			goruntime.GC() // so that nothing decoded is at hand
			decodings.Store(0)
			var list countedList
			must(t, f.List(t.Context(), &list, opt))
			if len(list.Items) != 1 || decodings.Load() != 1 {
				t.Errorf("%v found %d objects, and decoded %d", opt, len(list.Items), decodings.Load())
			}
		}
	})
}

func TestAnIndexedListOverAllNamespacesFollowsObjectsAndTenants(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newLiveFixture(t, controllerruntime.Options{}, cache.Options{})
		must(t, f.IndexField(t.Context(), &corev1.ConfigMap{}, "name", byName))
		finds := func(want ...string) {
			t.Helper()
			synctest.Wait()
			var list corev1.ConfigMapList
			must(t, f.List(t.Context(), &list, client.MatchingFields{"name": "x"}))
			var got []string
			for _, item := range list.Items {
				got = append(got, item.Namespace)
			}
			slices.Sort(got)
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("namespaces (-want +got):\n%s", diff)
			}
		}
		f.change("ADDED", "a", "x")
		f.change("ADDED", "later", "x")
		f.start("a", "b")
		finds("a")
		f.change("ADDED", "b", "x")
		f.change("DELETED", "a", "x")
		finds("b")
		must(t, f.wanted.Add("later"))
		finds("b", "later")
		f.wanted.Remove("b")
		finds("later")
	})
}

func TestAnIndexedListStillFailsWithoutATenantThatHasBeenServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newLiveFixture(t, controllerruntime.Options{}, cache.Options{})
		must(t, f.IndexField(t.Context(), &corev1.ConfigMap{}, "name", byName))
		f.fail("b", 500)
		f.start("a", "b")
		err := f.List(t.Context(), &corev1.ConfigMapList{}, client.MatchingFields{"name": "x"})
		if !errors.Is(err, informerset.ErrNotSynced) {
			t.Errorf("got %v", err)
		}
		var skipped controllerruntime.Skipped
		must(t, f.List(t.Context(), &corev1.ConfigMapList{}, client.MatchingFields{"name": "x"}, &skipped))
		if !slices.Equal(skipped.Namespaces, []string{"b"}) {
			t.Errorf("it skipped %v", skipped.Namespaces)
		}
	})
}

func TestAnIndexedListDoesNoWorkForOtherTenants(t *testing.T) {
	allocations := func(tenants int) (n float64) {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, controllerruntime.Options{}, cache.Options{})
			must(t, f.IndexField(t.Context(), &corev1.ConfigMap{}, "namespace", byNamespace))
			var namespaces []string
			for i := range tenants {
				namespaces = append(namespaces, fmt.Sprint("tenant-", i))
			}
			f.start(namespaces...)
			must(t, f.tenants.Lifecycle().WaitSettled(t.Context()))
			list := func() {
				must(t, f.List(t.Context(), &corev1.ConfigMapList{}, client.MatchingFields{"namespace": "tenant-1"}))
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

func TestATenantOverItsLimitFailsAloneAndIsNeverListedInPart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newLiveFixture(t, controllerruntime.Options{MaxBytesPerKey: 8 << 10}, cache.Options{})
		f.change("ADDED", "small", "x")
		f.run("big", "small")
		for i := range 30 {
			f.change("ADDED", "big", fmt.Sprint("object-", i))
		}
		var tooLarge *informerset.TooLargeError
		if status := f.reaches("big", lifecycle.Failed); !errors.As(status.Err, &tooLarge) || tooLarge.Resource != "configmaps" {
			t.Fatalf("it has failed with %v", status.Err)
		}
		for _, namespace := range []string{"big", ""} {
			if err := f.List(t.Context(), &corev1.ConfigMapList{}, client.InNamespace(namespace)); !errors.Is(err, informerset.ErrNotSynced) {
				t.Errorf("a List in %q returned %v", namespace, err)
			}
		}
		f.lists(client.InNamespace("small"), "x")
		for i := range 29 {
			f.change("DELETED", "big", fmt.Sprint("object-", i))
		}
		f.reaches("big", lifecycle.Active)
		f.lists(client.InNamespace(""), "object-29", "x")
	})
}
