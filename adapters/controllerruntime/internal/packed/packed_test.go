package packed_test

import (
	"reflect"
	"testing"
	"time"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/packed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func pod(edit func(*corev1.Pod)) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:         "a",
			Name:              "p",
			Labels:            map[string]string{"app": "web"},
			CreationTimestamp: metav1.Unix(1e9, 0),
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name:      "c",
			Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse("100m")}},
		}}},
	}
	edit(p)
	return p
}

func thing(spec any) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"name": "t"}, "spec": spec}}
}

func TestAnObjectComesBackTheSameOrIsNotPacked(t *testing.T) {
	deployment := metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}
	for name, c := range map[string]struct {
		obj      client.Object
		isPacked bool
	}{
		"a Pod": {pod(func(*corev1.Pod) {}), true},
		"with a volume's size": {pod(func(p *corev1.Pod) {
			emptyDir := &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("64Mi"))}
			p.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: emptyDir}}}
		}), true},
		"with its kind":            {pod(func(p *corev1.Pod) { p.APIVersion, p.Kind = "v1", "Pod" }), true},
		"with emptied annotations": {pod(func(p *corev1.Pod) { p.Annotations = map[string]string{} }), true},
		"with emptied labels":      {pod(func(p *corev1.Pod) { clear(p.Labels) }), true},
		"with emptied managers":    {pod(func(p *corev1.Pod) { p.ManagedFields = []metav1.ManagedFieldsEntry{} }), true},
		"with another empty map":   {pod(func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{} }), false},
		"with nanoseconds":         {pod(func(p *corev1.Pod) { p.CreationTimestamp.Time = time.Unix(1e9, 1) }), false},
		"metadata":                 {&metav1.PartialObjectMetadata{TypeMeta: deployment}, true},
		"unstructured":             {thing([]any{int64(1 << 62), 0.5, nil, "<é>", map[string]any{}, []any{}}), true},
		"with a whole float":       {thing(2.0), false},
		"with invalid text":        {thing("\xff"), false},
	} {
		empty := reflect.New(reflect.TypeOf(c.obj).Elem()).Interface().(client.Object)
		held := packed.New(empty, false).Pack(c.obj.DeepCopyObject().(client.Object))
		if isPacked := reflect.TypeOf(held) != reflect.TypeOf(c.obj); isPacked != c.isPacked {
			t.Errorf("%s: packed is %v", name, isPacked)
		}
		spoilt := packed.Copy(held)
		spoilt.SetName("spoilt")
		clear(spoilt.GetLabels())
		if !reflect.DeepEqual(packed.Copy(held), c.obj) || !reflect.DeepEqual(packed.Share(held), c.obj) {
			t.Errorf("%s: got %v", name, packed.Copy(held))
		}
	}
}

// typeMeta keeps the protobuf methods of a TypeMeta from clashing with those of an ObjectMeta.
type typeMeta struct{ metav1.TypeMeta }

// A custom has the protobuf methods of its ObjectMeta, which would lose its spec.
type custom struct {
	typeMeta
	metav1.ObjectMeta
	Spec string
}

func (c *custom) DeepCopyObject() runtime.Object { return new(*c) }

func TestTypedJSONKindsAndOtherTypesAreLeftAlone(t *testing.T) {
	obj := &custom{Spec: "kept"}
	for _, packer := range []*packed.Packer{packed.New(&custom{}, true), packed.New(&corev1.Pod{}, true)} {
		if held := packer.Pack(obj); held != obj {
			t.Errorf("it holds a %T", held)
		}
	}
}
