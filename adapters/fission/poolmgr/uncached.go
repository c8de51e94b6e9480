package poolmgr

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/adapters/fission/internal/adapter"
)

// This file deletes the specialized pods that no address cache holds, and that no reaper would
// therefore find: those of an earlier run, and those whose cold start was given up.

const (
	// shortestIdleTimeout gives a host time to adopt an earlier run's pods, however short their
	// function's own timeout is.
	shortestIdleTimeout = 5 * time.Second
	// shortestColdStartTimeout is the least time that Fission gives a cold start.
	shortestColdStartTimeout = 2 * time.Minute
	// coldStartMargin is added because Fission waits a little longer than the timeout says.
	coldStartMargin = 30 * time.Second
	// longestTimeout keeps a tenant's number of seconds from overflowing a Duration.
	longestTimeout = 1 << 31
)

// scheduleCacheCheck arranges to check later whether a cache holds a specialized pod. A pod of
// this run is left to the host, unless the host is a PodTracker or uses the Manager's Cache.
func (t *tenant) scheduleCacheCheck(pod *corev1.Pod, isOfEarlierRun bool) {
	_, isTracker := t.manager.host.(PodTracker)
	switch {
	case isOfEarlierRun:
		idle, _ := t.timeoutsOf(pod)
		t.cacheChecks.AddAfter(pod.Name, idle)
	case isTracker || adapter.PrivateOf(t.manager.cache).HasColdStarted(t.scope.Key()):
		t.cacheChecks.AddAfter(pod.Name, t.cacheCheckDelay(pod))
	}
}

// scheduleChecksOfUncachedPods schedules a check for each specialized pod that the Manager's Cache
// lacks. ReapIdle calls it, because a host that calls ReapIdle keeps its pods in that Cache.
func (t *tenant) scheduleChecksOfUncachedPods() {
	// The lookup fails only once the watch has stopped.
	pods, _ := t.manager.pods.List(t.podNamespace)
	for _, pod := range pods {
		if t.isSpecialized(pod) && !t.isCached(pod) {
			t.cacheChecks.AddAfter(pod.Name, t.cacheCheckDelay(pod))
		}
	}
}

// cacheCheckDelay returns how long a pod of this run may go uncached. That is its function's idle
// timeout, or longer if its cold start may take longer.
func (t *tenant) cacheCheckDelay(pod *corev1.Pod) time.Duration {
	idle, coldStart := t.timeoutsOf(pod)
	return max(idle, coldStart)
}

// timeoutsOf returns the timeouts of pod's function, or the defaults if that is gone.
func (t *tenant) timeoutsOf(pod *corev1.Pod) (idle, coldStart time.Duration) {
	fn, isFound := adapter.ByUID(t.manager.shared.Functions(), t.scope.Key(), pod.Labels[adapter.LabelFunctionUID])
	if !isFound {
		return defaultIdleTimeout, shortestColdStartTimeout + coldStartMargin
	}
	idle = defaultIdleTimeout
	if fn.Spec.IdleTimeout != nil {
		idle = max(seconds(*fn.Spec.IdleTimeout), shortestIdleTimeout)
	}
	coldStart = max(seconds(fn.Spec.InvokeStrategy.ExecutionStrategy.SpecializationTimeout), shortestColdStartTimeout)
	return idle, coldStart + coldStartMargin
}

// seconds converts a number from a tenant's spec, which may be negative or huge.
func seconds(n int) time.Duration { return min(max(time.Duration(n), 0), longestTimeout) * time.Second }

// isCached reports whether the Manager's Cache holds pod, or has a cold start in flight for pod's
// function.
func (t *tenant) isCached(pod *corev1.Pod) bool {
	return adapter.PrivateOf(t.manager.cache).Holds(t.scope.Key(), pod.Labels[adapter.LabelFunctionName], pod.Name)
}

// deleteIfUncached is the handler of cacheChecks. It queues the deletion of the named pod, unless
// a cache holds it.
func (t *tenant) deleteIfUncached(_ context.Context, name string) error {
	pod, err := adapter.NilIfAbsent(t.pod(name))
	if pod == nil || !t.isSpecialized(pod) {
		return err
	}
	if env, isFound := t.environmentOf(pod); isFound && isInfinite(env) && adapter.IsActive(pod) {
		// The pod of an "infinite" Environment is never reaped.
		return nil
	}
	if t.isCached(pod) || t.isTracked(pod) {
		// The cache may drop the pod later, so the checks go on.
		t.cacheChecks.AddAfter(name, t.cacheCheckDelay(pod))
		return nil
	}
	t.queueDeletion(pod)
	return nil
}

// isTracked reports whether the host's own cache holds pod.
func (t *tenant) isTracked(pod *corev1.Pod) bool {
	tracker, isTracker := t.manager.host.(PodTracker)
	return isTracker && tracker.Tracks(pod)
}
