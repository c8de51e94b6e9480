package controllerruntime

import (
	"slices"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Kinds is a list of kinds for [Options], which a slice would make incomparable. The
// zero value is empty.
type Kinds struct{ objects *[]client.Object }

// KindsOf returns the kinds of objects, as in KindsOf(&corev1.Secret{}).
func KindsOf(objects ...client.Object) Kinds { return Kinds{new(slices.Clone(objects))} }

func (k Kinds) all() []client.Object { return ptr.Deref(k.objects, nil) }
