package realistic

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// application returns a Pod's main container, which mounts all its volumes.
func (g *Generator) application(name string, volumes []corev1.Volume) corev1.Container {
	c := g.container(name, volumes)
	c.Env = g.environment(g.between(2, 8))
	c.Ports = []corev1.ContainerPort{{Name: "http", ContainerPort: pick[int32](g, 3000, 8000, 8080, 8443)}}
	if g.chance(40) {
		c.Ports = append(c.Ports, corev1.ContainerPort{Name: "metrics", ContainerPort: 9090})
	}
	if g.chance(85) {
		c.ReadinessProbe = g.probe("/readyz")
	}
	if g.chance(65) {
		c.LivenessProbe = g.probe("/healthz")
	}
	if g.chance(15) {
		c.StartupProbe = g.probe("/healthz")
	}
	return c
}

// helper returns a sidecar or an init container.
func (g *Generator) helper(name string, volumes []corev1.Volume) corev1.Container {
	c := g.container(name, some(g, g.between(0, 1), volumes...))
	c.Command = []string{"/usr/local/bin/" + name}
	c.Env = g.environment(g.between(0, 3))
	return c
}

func (g *Generator) container(name string, volumes []corev1.Volume) corev1.Container {
	c := corev1.Container{
		Name:      name,
		Image:     fmt.Sprintf("registry.example.com/%s/%s:v%s", pick(g, "apps", "platform", "mirror"), name, g.version()),
		Resources: g.resources(),
	}
	for range g.between(0, 3) {
		name, value := g.setting()
		c.Args = append(c.Args, "--"+name+"="+value)
	}
	for _, volume := range volumes {
		c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: "/mnt/" + volume.Name})
	}
	if g.chance(40) {
		c.SecurityContext = &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(g.chance(70)),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		}
	}
	return c
}

// environment returns n variables. Most are literal, and some refer to a Secret or to the Pod.
func (g *Generator) environment(n int) []corev1.EnvVar {
	var env []corev1.EnvVar
	for len(env) < n {
		name, value := g.setting()
		variable := corev1.EnvVar{Name: strings.ToUpper(name)}
		switch g.between(1, 10) {
		case 1:
			secret := corev1.LocalObjectReference{Name: g.service() + "-credentials"}
			variable.ValueFrom = &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: secret, Key: name}}
		case 2:
			field := pick(g, "name", "namespace", "uid")
			variable.Name = "POD_" + strings.ToUpper(field)
			variable.ValueFrom = &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata." + field}}
		default:
			variable.Value = value
		}
		isTaken := slices.ContainsFunc(env, func(other corev1.EnvVar) bool { return other.Name == variable.Name })
		if !isTaken {
			env = append(env, variable)
		}
	}
	return env
}

func (g *Generator) resources() corev1.ResourceRequirements {
	var r corev1.ResourceRequirements
	if g.chance(15) {
		return r
	}
	r.Requests = corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse(pick(g, "10m", "50m", "100m", "250m", "500m")),
		corev1.ResourceMemory: resource.MustParse(pick(g, "32Mi", "64Mi", "128Mi", "256Mi", "512Mi")),
	}
	if g.chance(80) {
		r.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(pick(g, "512Mi", "1Gi", "2Gi"))}
		if g.chance(50) {
			r.Limits[corev1.ResourceCPU] = resource.MustParse(pick(g, "500m", "1", "2"))
		}
	}
	return r
}

func (g *Generator) probe(path string) *corev1.Probe {
	probe := &corev1.Probe{InitialDelaySeconds: pick[int32](g, 0, 5, 10, 30), PeriodSeconds: pick[int32](g, 5, 10, 30)}
	port := intstr.FromString("http")
	if g.chance(80) {
		probe.HTTPGet = &corev1.HTTPGetAction{Path: path, Port: port}
	} else {
		probe.TCPSocket = &corev1.TCPSocketAction{Port: port}
	}
	return probe
}
