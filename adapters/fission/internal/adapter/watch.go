// Package adapter has the plumbing that the Fission adapters share.
package adapter

import (
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/informerset"
)

// Watches declares kinds on a Set and collects the errors, so that a
// constructor checks once. Views are nil after an error.
type Watches struct {
	Set     *informerset.Set[string]
	cluster fission.Cluster
	err     error
}

// NewWatches returns Watches on a new Set. alias maps a tenant to the namespace that is watched for
// it, and is nil for the tenant's own.
func NewWatches(cluster fission.Cluster, alias func(string) string) *Watches {
	return &Watches{Set: informerset.New(informerset.Options[string]{Alias: alias}), cluster: cluster}
}

// Err returns what went wrong so far.
func (w *Watches) Err() error { return w.err }

// Functions declares a watch on Functions.
func (w *Watches) Functions() *informerset.View[string, *fission.Function] {
	setOriginal := func(fn *fission.Function, raw runtime.Object) { fn.Original = raw }
	return watch(w, crd("functions"), w.cluster.Functions, "", setOriginal)
}

// Environments declares a watch on Environments.
func (w *Watches) Environments() *informerset.View[string, *fission.Environment] {
	setOriginal := func(env *fission.Environment, raw runtime.Object) { env.Original = raw }
	return watch(w, crd("environments"), w.cluster.Environments, "", setOriginal)
}

// Packages declares a watch on Packages.
func (w *Watches) Packages() *informerset.View[string, *fission.Package] {
	setOriginal := func(pkg *fission.Package, raw runtime.Object) { pkg.Original = raw }
	return watch(w, crd("packages"), w.cluster.Packages, "", setOriginal)
}

// HTTPTriggers declares a watch on HTTPTriggers.
func (w *Watches) HTTPTriggers() *informerset.View[string, *fission.HTTPTrigger] {
	setOriginal := func(trigger *fission.HTTPTrigger, raw runtime.Object) { trigger.Original = raw }
	return watch(w, crd("httptriggers"), w.cluster.HTTPTriggers, "", setOriginal)
}

// Pods declares a watch on the Pods that a label selector matches.
func (w *Watches) Pods(selector string) *informerset.View[string, *corev1.Pod] {
	return watch(w, corev1.SchemeGroupVersion.WithResource("pods"), w.cluster.Pods, selector, nil)
}

// Services declares a watch on the Services that a label selector matches.
func (w *Watches) Services(selector string) *informerset.View[string, *corev1.Service] {
	return watch(w, corev1.SchemeGroupVersion.WithResource("services"), w.cluster.Services, selector, nil)
}

// Deployments declares a watch on the Deployments that a label selector matches.
func (w *Watches) Deployments(selector string) *informerset.View[string, *appsv1.Deployment] {
	return watch(w, appsv1.SchemeGroupVersion.WithResource("deployments"), w.cluster.Deployments, selector, nil)
}

// ReplicaSets declares a watch on the ReplicaSets that a label selector matches.
func (w *Watches) ReplicaSets(selector string) *informerset.View[string, *appsv1.ReplicaSet] {
	return watch(w, appsv1.SchemeGroupVersion.WithResource("replicasets"), w.cluster.ReplicaSets, selector, nil)
}

func crd(resource string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "fission.io", Version: "v1", Resource: resource}
}

// A pointer is an object type whose struct S is known, so that convert can allocate one.
type pointer[S any] interface {
	*S
	metav1.Object
}

// watch declares one kind on w.Set, through feed or, if that is nil, the Cluster's Client.
// setOriginal is nil for Kubernetes' own kinds.
func watch[S any, T pointer[S]](
	w *Watches, resource schema.GroupVersionResource, feed fission.Feed[T], selector string,
	setOriginal func(T, runtime.Object),
) *informerset.View[string, T] {
	name := resource.GroupResource().String()
	if feed == nil && w.cluster.Client == nil {
		w.err = errors.Join(w.err, fmt.Errorf("the Cluster has neither a Client nor a Feed for %s", name))
		return nil
	}
	if feed == nil {
		feed = func(opts informerset.FeedOptions[T]) informerset.Feed[string, T] {
			return informerset.Reflector(w.cluster.Client.Resource(resource).Namespace, opts)
		}
	}
	view, err := informerset.Watch(w.Set, name, feed(informerset.FeedOptions[T]{
		LabelSelector: selector,
		Transform:     func(raw runtime.Object) (T, error) { return convert(raw, setOriginal) },
	}))
	w.err = errors.Join(w.err, err)
	return view
}

// convert turns a watched object into a T. It goes through the JSON form, which is all that a
// fork's generated types and ours have in common.
func convert[S any, T pointer[S]](raw runtime.Object, setOriginal func(T, runtime.Object)) (T, error) {
	if same, ok := raw.(T); ok {
		return same, nil
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(raw)
	if err != nil {
		return nil, err
	}
	obj := T(new(S))
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, obj); err != nil {
		return nil, err
	}
	if setOriginal != nil {
		setOriginal(obj, raw)
	}
	return obj, nil
}
