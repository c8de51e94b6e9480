package realistic

import corev1 "k8s.io/api/core/v1"

// volumes returns one to three volumes, of different sorts.
func (g *Generator) volumes(app string) []corev1.Volume {
	config := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: app + "-config"}}
	claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: app + "-data"}
	return some(g, g.between(1, 3),
		corev1.Volume{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: config}},
		corev1.Volume{Name: "certificates", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: app + "-tls"}}},
		corev1.Volume{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
		corev1.Volume{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}},
	)
}

// mountToken does the work of the ServiceAccount admission plugin, which the test server has off.
func (g *Generator) mountToken(spec *corev1.PodSpec) {
	name := "kube-api-access-" + g.suffix(5)
	token := &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(3607))}
	authority := &corev1.ConfigMapProjection{
		LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"},
		Items:                []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}},
	}
	namespace := &corev1.DownwardAPIProjection{
		Items: []corev1.DownwardAPIVolumeFile{{Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.namespace"}}},
	}
	projected := &corev1.ProjectedVolumeSource{
		Sources: []corev1.VolumeProjection{{ServiceAccountToken: token}, {ConfigMap: authority}, {DownwardAPI: namespace}},
	}
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Projected: projected}})

	mount := corev1.VolumeMount{Name: name, MountPath: "/var/run/secrets/kubernetes.io/serviceaccount", ReadOnly: true}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			containers[i].VolumeMounts = append(containers[i].VolumeMounts, mount)
		}
	}
}
