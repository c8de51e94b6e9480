// Package poolmgr is Fission's pool manager with its PoolPodController, as far as
// namespaces go: which pools are desired, and which specialized pods must go. It
// keeps the rules of package fission.
package poolmgr

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

const (
	selector = "executorType=" + string(fission.ExecutorPoolmgr)
	// labelManaged is "true" while a pod is warm, and "false" once it is specialized.
	labelManaged = "managed"

	// byPool names an index of the pods, and one of the ReplicaSets.
	byPool = "tenure/pool"
)

// A Host owns pod specs and specialization. Its methods must be idempotent, and
// take an object that is already gone for success.
type Host interface {
	fission.StopListener
	// EnsurePool creates or updates the Deployment pool.Name. A Size of zero means no warm
	// pods. The Deployment and its pods must carry Fission's labels executorType, managed,
	// environmentName, environmentNamespace and environmentUid.
	//
	// A Deployment's selector cannot change. If the server refuses that, as after an edit of
	// the Environment's labels, return its error. DeletePool and another call then follow.
	EnsurePool(ctx context.Context, pool Pool) error
	// DeletePool deletes the Deployment pool.Name. Either its Environment was deleted, now or while
	// the namespace was not served, or the Environment has another pool, for which EnsurePool
	// follows.
	DeletePool(ctx context.Context, pool Pool) error
	// DeletePod deletes a specialized pod, and forgets it. It is called if the pod's Environment is
	// gone, if the pod is of an old version of its pool, if its runtime has restarted, or if no
	// cache has held it for its function's idle timeout. The last case covers the pods of an
	// earlier run.
	DeletePod(ctx context.Context, pod *corev1.Pod) error
}

// A PodTracker is a Host with an address cache of its own. The host reaps the pods that it tracks,
// even those that an earlier run has specialized. DeletePod is called for a specialized pod that it
// does not track. If a Host is no PodTracker and does not use Manager.Cache, that happens only to
// the pods of earlier runs.
type PodTracker interface {
	// Tracks reports whether the host's cache holds a specialized pod. It should not block.
	Tracks(pod *corev1.Pod) bool
}

// A Pool is the warm pods that an Environment desires.
type Pool struct {
	Environment *fission.Environment
	// Namespace is where the pods run.
	Namespace string
	// Name is that of the pool's Deployment if it has one, and otherwise the one that
	// Fission would give it. An edit of the Environment does not change it.
	Name string
	Size int
	// Deployment is what exists, or nil. It comes from a watch, so one that the last
	// call has made may be missing. Do not change it.
	Deployment *appsv1.Deployment
}

// Options configure a Manager. The zero value works.
type Options struct {
	// ThroughService says that pods are reached at the address of a Service, as under
	// Istio. IsValid then does not compare an address with its pod's. The Cache holds one
	// pod for each address, so delete a function's older pod when you add another.
	ThroughService bool
	// Lifecycle configures the adapter when it is driven alone.
	Lifecycle lifecycle.Options
}

// A Manager is the executor type "poolmgr". Its lookups take the tenant's
// namespace, and fail with informerset.ErrNotWatched or ErrNotSynced unless it
// is served.
type Manager struct {
	*fission.Driver
	shared      *executor.Shared
	host        Host
	opts        Options
	cache       *executor.Cache
	set         *informerset.Set[string]
	pods        *informerset.View[string, *corev1.Pod]
	replicaSets *informerset.View[string, *appsv1.ReplicaSet]
	deployments *informerset.View[string, *appsv1.Deployment]
	tenants     kit.Values[string, *tenant]
}

// New returns a Manager with no namespaces.
func New(shared *executor.Shared, host Host, opts Options) (*Manager, error) {
	if shared == nil || host == nil {
		return nil, errors.New("poolmgr: the shared watches or the Host is nil")
	}
	watches := adapter.NewWatches(adapter.PrivateOf(shared).Cluster, shared.Settings().FunctionNamespaceOf)
	m := &Manager{
		shared:      shared,
		host:        host,
		opts:        opts,
		cache:       executor.NewCache(shared),
		set:         watches.Set,
		pods:        watches.Pods(selector),
		replicaSets: watches.ReplicaSets(selector),
		deployments: watches.Deployments(selector),
	}
	adapter.PrivateOf(m.cache).IsUsable = m.isUsable
	err := watches.Err()
	if err == nil {
		err = errors.Join(
			m.pods.AddIndex(byPool, poolIndexOf),
			m.replicaSets.AddIndex(byPool, retiredPoolIndexOf),
			adapter.IndexByLabel(m.deployments, adapter.LabelEnvironmentUID),
		)
	}
	if err != nil {
		return nil, fmt.Errorf("poolmgr: %w", err)
	}
	name := string(fission.ExecutorPoolmgr)
	m.Driver = fission.NewDriver(name, m, opts.Lifecycle, shared, m.set, m.cache, &m.tenants)
	return m, nil
}

// GetTypeName implements executor.ExecutorType.
func (m *Manager) GetTypeName(context.Context) fission.ExecutorType { return fission.ExecutorPoolmgr }

// Start implements lifecycle.Subscriber. It does not wait for the host.
func (m *Manager) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	if err := adapter.Begin(ctx, scope, m.host, m.shared, m.set, m.cache); err != nil {
		return err
	}
	t := newTenant(m, scope)
	// The tenant is stored before it starts, so that the host's first calls can use the lookups.
	m.tenants.Put(scope, t)
	return t.start(ctx)
}

// Cache returns a cache of specialized pods, for a host that has none of its own. An
// Endpoint's Name must be its pod's.
func (m *Manager) Cache() *executor.Cache { return m.cache }

// Pods returns the watch on warm and specialized pods, in place of an informer for
// each pool. Its keys are the namespaces that the pods run in, as in Pool.Namespace.
func (m *Manager) Pods() *informerset.View[string, *corev1.Pod] { return m.pods }

// Pool returns the pool that an Environment desires, or a NotFound.
func (m *Manager) Pool(namespace, environment string) (Pool, error) {
	t, err := m.tenants.Find(namespace)
	if err != nil {
		return Pool{}, err
	}
	env, err := m.shared.Environments().Get(namespace, environment)
	if err != nil {
		return Pool{}, err
	}
	pool, _ := t.poolOf(env)
	return pool, nil
}

// isInfinite reports whether one pod serves all of env's functions.
func isInfinite(env *fission.Environment) bool {
	return env.Spec.AllowedFunctionsPerContainer == "infinite"
}

// Pod returns one of the tenant's warm or specialized pods, or a NotFound.
func (m *Manager) Pod(namespace, name string) (*corev1.Pod, error) {
	t, err := m.tenants.Find(namespace)
	if err != nil {
		return nil, err
	}
	return t.pod(name)
}

// WarmPods returns the pods of an Environment's pool that are ready to be
// specialized, sorted by name. A cold start should call ClaimWarmPod instead.
func (m *Manager) WarmPods(namespace, environment string) ([]*corev1.Pod, error) {
	pool, err := m.Pool(namespace, environment)
	if err != nil {
		return nil, err
	}
	return m.warmPods(pool)
}

func (m *Manager) warmPods(pool Pool) ([]*corev1.Pod, error) {
	pods, err := m.pods.ByIndex(pool.Namespace, byPool, poolIndexValue("true", string(pool.Environment.UID)))
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return !isFrom(pod, pool.Environment) || !adapter.IsReady(pod)
	})
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods, err
}

// isFrom reports whether pod is labelled with env's UID.
func isFrom(pod *corev1.Pod, env *fission.Environment) bool {
	return env.UID != "" && pod.Labels[adapter.LabelEnvironmentUID] == string(env.UID)
}

// IsValid reports whether the service's pod is ready and, unless
// Options.ThroughService is set, has its address.
func (m *Manager) IsValid(s executor.Service) (bool, error) {
	if s.Function == nil {
		return false, errors.New("poolmgr: the service has no function")
	}
	pod, err := adapter.NilIfAbsent(m.Pod(s.Function.Namespace, s.Name))
	if pod == nil {
		return false, err
	}
	ip := s.Address
	if bare, _, err := net.SplitHostPort(ip); err == nil {
		ip = bare
	}
	hasAddress := m.opts.ThroughService || pod.Status.PodIP == ip
	return adapter.IsReady(pod) && hasAddress, nil
}
