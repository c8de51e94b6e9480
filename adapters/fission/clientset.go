package fission

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset"
)

// ClusterOf fills a Cluster from a fork's typed clients. Go infers every type:
//
//	fission.ClusterOf(fissionClient.CoreV1(), kube.CoreV1(), kube.AppsV1())
//
// Each object's Original is then of the fork's own type.
func ClusterOf[
	FL, EL, PL, TL runtime.Object,
	F informerset.Client[FL], E informerset.Client[EL], P informerset.Client[PL], T informerset.Client[TL],
	Pods informerset.Client[*corev1.PodList], Services informerset.Client[*corev1.ServiceList],
	Deployments informerset.Client[*appsv1.DeploymentList], ReplicaSets informerset.Client[*appsv1.ReplicaSetList],
](
	crds interface {
		Functions(namespace string) F
		Environments(namespace string) E
		Packages(namespace string) P
		HTTPTriggers(namespace string) T
	},
	core interface {
		Pods(namespace string) Pods
		Services(namespace string) Services
	},
	apps interface {
		Deployments(namespace string) Deployments
		ReplicaSets(namespace string) ReplicaSets
	},
) (c Cluster) {
	// A nil client leaves its Feeds nil. The constructor of an adapter that needs one then fails.
	if crds != nil {
		c.Functions = reflector[*Function](crds.Functions)
		c.Environments = reflector[*Environment](crds.Environments)
		c.Packages = reflector[*Package](crds.Packages)
		c.HTTPTriggers = reflector[*HTTPTrigger](crds.HTTPTriggers)
	}
	if core != nil {
		c.Pods = reflector[*corev1.Pod](core.Pods)
		c.Services = reflector[*corev1.Service](core.Services)
	}
	if apps != nil {
		c.Deployments = reflector[*appsv1.Deployment](apps.Deployments)
		c.ReplicaSets = reflector[*appsv1.ReplicaSet](apps.ReplicaSets)
	}
	return c
}

// reflector returns a Feed that lists and watches each namespace through a typed client.
func reflector[T metav1.Object, L runtime.Object, C informerset.Client[L]](clientFor func(string) C) Feed[T] {
	return func(opts informerset.FeedOptions[T]) informerset.Feed[string, T] {
		return informerset.Reflector(clientFor, opts)
	}
}
