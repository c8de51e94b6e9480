package controllerruntime_test

import (
	"fmt"
	goruntime "runtime"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime"
)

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
	scheme := runtime.NewScheme()
	scheme.AddKnownTypeWithName(corev1.SchemeGroupVersion.WithKind("ConfigMap"), &counted{})
	scheme.AddKnownTypeWithName(corev1.SchemeGroupVersion.WithKind("ConfigMapList"), &countedList{})
	labelWithName := func(raw any) (any, error) {
		obj := raw.(*counted)
		obj.Labels = map[string]string{"name": obj.Name}
		return obj, nil
	}
	opts := rigOptions{
		tenants: controllerruntime.Options{Compact: true},
		cache:   cache.Options{Scheme: scheme, DefaultTransform: labelWithName},
	}
	withCache(t, opts, func(t *testing.T, r *rig) {
		for i := range 100 {
			r.create("a", fmt.Sprint("object-", i))
		}
		must(t, r.cache.IndexField(t.Context(), &counted{}, "name", byName))
		must(t, r.cache.IndexField(t.Context(), &counted{}, "namespace", byNamespace))
		r.start("a")
		both := client.MatchingFields{"namespace": "a", "name": "object-7"}
		must(t, r.cache.List(t.Context(), &countedList{}, both)) // this builds the indexes
		for _, opt := range []client.ListOption{both, client.MatchingLabels{"name": "object-7"}, client.Limit(1)} {
			goruntime.GC() // so that nothing decoded is at hand
			decodings.Store(0)
			var list countedList
			must(t, r.cache.List(t.Context(), &list, opt))
			if len(list.Items) != 1 || decodings.Load() != 1 {
				t.Errorf("%v found %d objects, and decoded %d", opt, len(list.Items), decodings.Load())
			}
		}
	})
}
