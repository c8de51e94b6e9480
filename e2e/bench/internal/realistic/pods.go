package realistic

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const nameLabel = "app.kubernetes.io/name"

// Pods returns n scheduled Pods without a status, of applications with one to six replicas each.
func (g *Generator) Pods(n int) []*corev1.Pod {
	var pods []*corev1.Pod
	for len(pods) < n {
		template := g.template()
		replicas := min(g.between(1, 6), n-len(pods))
		for range replicas {
			pods = append(pods, g.replica(template))
		}
	}
	return pods
}

func (g *Generator) template() *corev1.Pod {
	app := g.service()
	pod := &corev1.Pod{ObjectMeta: g.metadata(app)}
	spec := &pod.Spec
	spec.ServiceAccountName = app
	spec.Volumes = g.volumes(app)
	spec.Containers = []corev1.Container{g.application(app, spec.Volumes)}
	sidecars := pick(g, 0, 0, 0, 0, 0, 0, 0, 1, 1, 2)
	for _, name := range some(g, sidecars, "envoy", "fluent-bit", "metrics-exporter", "oauth2-proxy") {
		spec.Containers = append(spec.Containers, g.helper(name, spec.Volumes))
	}
	if g.chance(20) {
		spec.InitContainers = []corev1.Container{g.helper(pick(g, "migrate", "wait-for-database"), spec.Volumes)}
	}
	if g.chance(50) {
		spec.SecurityContext = &corev1.PodSecurityContext{RunAsNonRoot: new(true), FSGroup: new(pick[int64](g, 1000, 65532))}
	}
	if g.chance(30) {
		spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "registry-credentials"}}
	}
	g.place(spec, app)
	return pod
}

// metadata has four to eight labels, one to four annotations and an owner.
func (g *Generator) metadata(app string) metav1.ObjectMeta {
	type entry struct{ key, value string }
	hash := g.suffix(10)
	kind := pick(g, "ReplicaSet", "ReplicaSet", "ReplicaSet", "StatefulSet", "DaemonSet")
	hashLabel := "controller-revision-hash"
	if kind == "ReplicaSet" {
		hashLabel = "pod-template-hash"
	}
	owner := app + "-" + hash
	meta := metav1.ObjectMeta{
		GenerateName: owner + "-",
		Labels:       map[string]string{nameLabel: app, hashLabel: hash},
		Annotations:  map[string]string{},
		OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: kind, Name: owner, UID: g.uid(), Controller: new(true), BlockOwnerDeletion: new(true)},
		},
	}
	labels := []entry{
		{"app.kubernetes.io/instance", app + pick(g, "-blue", "-green", "-main")},
		{"app.kubernetes.io/version", g.version()},
		{"app.kubernetes.io/component", pick(g, "backend", "frontend", "storage")},
		{"app.kubernetes.io/managed-by", pick(g, "Helm", "kustomize")},
		{"helm.sh/chart", app + "-" + g.version()},
		{"environment", pick(g, "development", "staging", "production")},
		{"team", pick(g, "data", "growth", "payments", "platform")},
	}
	for _, label := range some(g, g.between(2, 6), labels...) {
		meta.Labels[label.key] = label.value
	}
	annotations := []entry{
		{"checksum/config", g.hex(64)},
		{"example.com/commit", g.hex(40)},
		{"prometheus.io/scrape", "true"},
		{"prometheus.io/port", fmt.Sprint(g.between(9000, 9999))},
		{"cluster-autoscaler.kubernetes.io/safe-to-evict", pick(g, "true", "false")},
	}
	for _, annotation := range some(g, g.between(1, 4), annotations...) {
		meta.Annotations[annotation.key] = annotation.value
	}
	return meta
}

// place gives some applications tolerations and affinities. The server adds two tolerations to all.
func (g *Generator) place(spec *corev1.PodSpec, app string) {
	if g.chance(35) {
		pool := pick(g, "general", "high-memory", "spot")
		spec.NodeSelector = map[string]string{"example.com/pool": pool}
		spec.Tolerations = []corev1.Toleration{{Key: "example.com/pool", Value: pool, Effect: corev1.TaintEffectNoSchedule}}
	}
	var affinity corev1.Affinity
	if g.chance(35) {
		replicas := corev1.PodAffinityTerm{
			LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{nameLabel: app}},
			TopologyKey:   corev1.LabelHostname,
		}
		affinity.PodAntiAffinity = &corev1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: replicas}},
		}
	}
	if g.chance(20) {
		zones := corev1.NodeSelectorRequirement{
			Key:      corev1.LabelTopologyZone,
			Operator: corev1.NodeSelectorOpIn,
			Values:   some(g, 2, "europe-west1-b", "europe-west1-c", "europe-west1-d"),
		}
		term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{zones}}
		affinity.NodeAffinity = &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}},
		}
	}
	if affinity != (corev1.Affinity{}) {
		spec.Affinity = &affinity
	}
}

// replica adds what differs between the Pods of one template.
func (g *Generator) replica(template *corev1.Pod) *corev1.Pod {
	pod := template.DeepCopy()
	pod.Name = pod.GenerateName + g.suffix(5)
	pod.Spec.NodeName = fmt.Sprintf("node-%d.europe-west1.example.com", g.between(1, 200))
	g.mountToken(&pod.Spec)
	return pod
}
