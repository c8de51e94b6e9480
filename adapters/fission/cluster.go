package fission

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset"
)

// Cluster says where the adapters' objects come from. Client alone is enough.
type Cluster struct {
	// Client watches each kind that has no Feed below, with an
	// informerset.Reflector per namespace.
	Client dynamic.Interface

	Functions    Feed[*Function]
	Environments Feed[*Environment]
	Packages     Feed[*Package]
	HTTPTriggers Feed[*HTTPTrigger]

	Pods        Feed[*corev1.Pod]
	Services    Feed[*corev1.Service]
	Deployments Feed[*appsv1.Deployment]
	ReplicaSets Feed[*appsv1.ReplicaSet]
}

// A Feed chooses how one kind is watched. The adapter passes the selector and
// the Transform that it needs, which takes any type with the kind's JSON form.
type Feed[T metav1.Object] func(informerset.FeedOptions[T]) informerset.Feed[string, T]

// FromFactory returns a Feed on your own informer factories, such as a fork's
// generated ones. Name T, as in FromFactory[*fission.Function](factories, pick).
func FromFactory[T metav1.Object, F informerset.Factory](
	factories *informerset.Factories[string, F], pick func(F) cache.SharedIndexInformer,
) Feed[T] {
	return func(opts informerset.FeedOptions[T]) informerset.Feed[string, T] {
		return informerset.FromFactory(factories, pick, opts)
	}
}
