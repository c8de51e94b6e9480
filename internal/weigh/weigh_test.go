package weigh_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenure/tenure/internal/weigh"
)

// A custom has the Size method of its ObjectMeta, which leaves out the rest.
type custom struct {
	metav1.ObjectMeta
	Spec   map[string][]*string
	hidden map[string][]byte
	raw    *corev1.Secret
	Next   *custom
}

func TestEverySortOfObjectWeighsAboutWhatItHolds(t *testing.T) {
	const size = 1 << 20
	data := strings.Repeat("x", size)
	for name, obj := range map[string]any{
		"built in":     &corev1.ConfigMap{Data: map[string]string{"a": data}},
		"unstructured": &unstructured.Unstructured{Object: map[string]any{"spec": []any{map[string]any{"a": data}}}},
		"custom":       &custom{Spec: map[string][]*string{"a": {nil, &data}}},
		"unexported":   &custom{hidden: map[string][]byte{"a": []byte(data)}},
		"wrapped":      &custom{raw: &corev1.Secret{StringData: map[string]string{"a": data}}},
	} {
		if got := weigh.Of(obj); got < size || got > size+4096 {
			t.Errorf("%s weighs %d", name, got)
		}
	}
}

func TestACycleCountsOnce(t *testing.T) {
	cycle := &custom{}
	cycle.Next = cycle
	if got := weigh.Of(cycle); got <= 0 || got > 1024 {
		t.Errorf("it weighs %d", got)
	}
}
