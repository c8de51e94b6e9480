package realistic

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SetRunning gives pod the status that a kubelet reports once all its containers are ready.
// It keeps what the server has set, such as the class of service.
func (g *Generator) SetRunning(pod *corev1.Pod) {
	started := metav1.NewTime(time.Date(2025, time.June, g.between(1, 30), 0, 0, g.between(0, 86399), 0, time.UTC))
	status := &pod.Status
	status.Phase = corev1.PodRunning
	status.ObservedGeneration = pod.Generation
	status.StartTime = &started
	status.HostIP = fmt.Sprintf("10.0.%d.%d", g.between(0, 15), g.between(2, 254))
	status.HostIPs = []corev1.HostIP{{IP: status.HostIP}}
	status.PodIP = fmt.Sprintf("10.244.%d.%d", g.between(0, 255), g.between(2, 254))
	status.PodIPs = []corev1.PodIP{{IP: status.PodIP}}
	conditions := []corev1.PodConditionType{
		corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled,
	}
	for _, condition := range conditions {
		status.Conditions = append(status.Conditions, corev1.PodCondition{
			Type:               condition,
			Status:             corev1.ConditionTrue,
			ObservedGeneration: pod.Generation,
			LastTransitionTime: started,
		})
	}
	for _, c := range pod.Spec.InitContainers {
		s := g.containerStatus(c)
		s.Started = new(false)
		s.State.Terminated = &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: started, FinishedAt: started, ContainerID: s.ContainerID}
		status.InitContainerStatuses = append(status.InitContainerStatuses, s)
	}
	for _, c := range pod.Spec.Containers {
		s := g.containerStatus(c)
		s.Started = new(true)
		s.State.Running = &corev1.ContainerStateRunning{StartedAt: started}
		if g.chance(10) {
			s.RestartCount = pick[int32](g, 1, 2, 7)
			s.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{
				Reason:      "OOMKilled",
				ExitCode:    137,
				StartedAt:   started,
				FinishedAt:  started,
				ContainerID: g.containerID(),
			}
		}
		status.ContainerStatuses = append(status.ContainerStatuses, s)
	}
}

func (g *Generator) containerStatus(c corev1.Container) corev1.ContainerStatus {
	repository, _, _ := strings.Cut(c.Image, ":")
	s := corev1.ContainerStatus{
		Name:               c.Name,
		Ready:              true,
		Image:              c.Image,
		ImageID:            fmt.Sprintf("%s@sha256:%x", repository, sha256.Sum256([]byte(c.Image))),
		ContainerID:        g.containerID(),
		AllocatedResources: c.Resources.Requests,
		Resources:          &c.Resources,
	}
	for _, mount := range c.VolumeMounts {
		mounted := corev1.VolumeMountStatus{Name: mount.Name, MountPath: mount.MountPath, ReadOnly: mount.ReadOnly}
		if mount.ReadOnly {
			mounted.RecursiveReadOnly = new(corev1.RecursiveReadOnlyDisabled)
		}
		s.VolumeMounts = append(s.VolumeMounts, mounted)
	}
	return s
}

func (g *Generator) containerID() string { return "containerd://" + g.hex(64) }
