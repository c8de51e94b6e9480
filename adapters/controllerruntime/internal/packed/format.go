package packed

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A format is an encoding that objects are kept in.
type format interface {
	encode(obj client.Object) ([]byte, error)
	// keepRest puts into packed what the encoding leaves out.
	keepRest(packed *object, obj client.Object)
	decode(packed *object) (client.Object, error)
}

// A message is an object that has protobuf methods.
type message interface {
	client.Object
	Size() int
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// formatOf returns the format for objects like empty, and reports false if they have none. areKept
// says that the objects are still used once they are encoded.
func formatOf(empty client.Object, areKept bool) (format, bool) {
	switch empty := empty.(type) {
	case *unstructured.Unstructured:
		return jsonFormat{}, true
	case message:
		// A type may have these methods only because it embeds an ObjectMeta. They would encode nothing
		// else of it.
		areItsOwn := empty.Size() > new(metav1.ObjectMeta).Size()
		return protobufFormat{of: reflect.TypeOf(empty).Elem(), areKept: areKept}, areItsOwn
	}
	return nil, false
}

type protobufFormat struct {
	of      reflect.Type
	areKept bool
}

func (f protobufFormat) encode(obj client.Object) ([]byte, error) {
	if f.areKept {
		// Marshal caches the text of each Quantity in it, which reflect.DeepEqual would see as a
		// change.
		return obj.DeepCopyObject().(message).Marshal()
	}
	return obj.(message).Marshal()
}

// keepRest keeps the kind. It also keeps the metadata that Transforms often leave empty, which
// would come back as nil.
func (protobufFormat) keepRest(packed *object, obj client.Object) {
	packed.SetGroupVersionKind(obj.GetObjectKind().GroupVersionKind())
	if annotations := obj.GetAnnotations(); annotations != nil && len(annotations) == 0 {
		packed.Annotations = map[string]string{}
	}
	if fields := obj.GetManagedFields(); fields != nil && len(fields) == 0 {
		packed.ManagedFields = []metav1.ManagedFieldsEntry{}
	}
}

func (f protobufFormat) decode(packed *object) (client.Object, error) {
	obj := reflect.New(f.of).Interface().(message)
	if err := obj.Unmarshal(packed.data); err != nil {
		return nil, err
	}
	obj.GetObjectKind().SetGroupVersionKind(packed.GroupVersionKind())
	if packed.Labels != nil && len(packed.Labels) == 0 {
		obj.SetLabels(map[string]string{})
	}
	if packed.Annotations != nil {
		obj.SetAnnotations(map[string]string{})
	}
	if packed.ManagedFields != nil {
		obj.SetManagedFields([]metav1.ManagedFieldsEntry{})
	}
	return obj, nil
}

type jsonFormat struct{}

func (jsonFormat) encode(obj client.Object) ([]byte, error) {
	return json.Marshal(obj.(*unstructured.Unstructured).Object)
}

func (jsonFormat) keepRest(*object, client.Object) {}

func (jsonFormat) decode(packed *object) (client.Object, error) {
	obj := &unstructured.Unstructured{}
	return obj, json.Unmarshal(packed.data, &obj.Object)
}
