// Package packed keeps objects encoded. A packed object is a client.Object that has only the
// metadata which the cache itself reads, so it must be unpacked before a user sees it.
package packed

import (
	"fmt"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// An object is a packed object: its encoding, and the metadata that the cache reads. It never changes.
type object struct {
	metav1.PartialObjectMetadata
	data   []byte
	packer *Packer
}

// A Packer packs the objects of one kind. A nil one leaves them as they are.
type Packer struct {
	of       reflect.Type
	format   format
	verifies bool // Pack decodes each object, to check that nothing is lost
	recent   recent
}

// New returns a Packer for objects like empty, or nil unless they are unstructured or have an encoding
// in protobuf. isExact says that they come straight from that same encoding. Otherwise Pack decodes
// each once, to see whether anything would be lost, such as a fraction of a second.
func New(empty client.Object, isExact bool) *Packer {
	format, ok := formatOf(empty, !isExact)
	if !ok {
		return nil
	}
	return &Packer{of: reflect.TypeOf(empty), format: format, verifies: !isExact}
}

// Pack returns obj packed, or obj itself if it would not be the same when unpacked. The caller must
// not change obj afterwards.
func (p *Packer) Pack(obj client.Object) client.Object {
	if p == nil || reflect.TypeOf(obj) != p.of {
		return obj
	}
	data, err := p.format.encode(obj)
	if err != nil {
		return obj
	}
	packed := &object{data: data, packer: p}
	packed.ObjectMeta = metav1.ObjectMeta{
		Namespace:         obj.GetNamespace(),
		Name:              obj.GetName(),
		UID:               obj.GetUID(),
		ResourceVersion:   obj.GetResourceVersion(),
		Labels:            obj.GetLabels(),
		Finalizers:        obj.GetFinalizers(),
		DeletionTimestamp: obj.GetDeletionTimestamp(),
	}
	p.format.keepRest(packed, obj)
	if !p.verifies {
		return packed
	}
	if decoded, err := p.format.decode(packed); err != nil || !reflect.DeepEqual(decoded, obj) {
		return obj
	}
	p.recent.put(packed, obj)
	return packed
}

// Copy returns the whole object, for the caller to own. obj need not be packed.
func Copy(obj client.Object) client.Object {
	packed, isPacked := obj.(*object)
	if !isPacked {
		return obj.DeepCopyObject().(client.Object)
	}
	decoded, err := packed.packer.format.decode(packed)
	if err != nil {
		panic(fmt.Errorf("the cache cannot decode what it has encoded: %w", err))
	}
	return decoded
}

// Share returns the whole object, which must not be changed. obj need not be packed, and may be nil.
func Share(obj client.Object) client.Object {
	packed, isPacked := obj.(*object)
	if !isPacked {
		return obj
	}
	recent := &packed.packer.recent
	shared := recent.get(packed)
	if shared == nil {
		shared = Copy(packed)
		recent.put(packed, shared)
	}
	return shared
}
