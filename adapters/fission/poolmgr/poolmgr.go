// Package poolmgr is Fission's pool manager with its PoolPodController, as far as
// namespaces go: which pools are wanted, and which specialized pods must go. It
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
	selector                  = "executorType=" + string(fission.ExecutorPoolmgr)
	labelManaged              = "managed" // "true" while a pod is warm, "false" once it is specialized
	labelEnvironmentUID       = "environmentUid"
	labelEnvironmentNamespace = "environmentNamespace"
)

// A Host owns pod specs and specialization. Its methods must be idempotent, and
// take an object that is already gone for success.
type Host interface {
	fission.StopListener
	// EnsurePool creates or updates the pool's Deployment. A Size of zero means
	// no warm pods. Its pods must carry Fission's labels executorType, managed,
	// environmentUid and environmentNamespace.
	EnsurePool(ctx context.Context, pool Pool) error
	// DeletePool is called when the Environment has been deleted.
	DeletePool(ctx context.Context, pool Pool) error
	// DeletePod deletes a specialized pod that is idle, or whose Environment or
	// version of it is gone.
	DeletePod(ctx context.Context, pod *corev1.Pod) error
}

// A Pool is the warm pods that an Environment wants.
type Pool struct {
	Environment *fission.Environment
	// Namespace is where the pods run.
	Namespace string
	Size      int
}

// Options configure a Manager. The zero value works.
type Options struct {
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
	cache       *executor.Cache
	set         *informerset.Set[string]
	pods        *informerset.View[string, *corev1.Pod]
	replicaSets *informerset.View[string, *appsv1.ReplicaSet]
	tenants     kit.Values[string, *podController]
}

// New returns a Manager with no namespaces.
func New(shared *executor.Shared, host Host, opts Options) (*Manager, error) {
	if shared == nil || host == nil {
		return nil, errors.New("poolmgr: the shared watches or the Host is nil")
	}
	watches := adapter.NewWatches(shared.Cluster(), shared.Settings().FunctionNamespaceOf)
	m := &Manager{
		shared: shared, host: host, cache: executor.NewCache(shared),
		set: watches.Set, pods: watches.Pods(selector), replicaSets: watches.ReplicaSets(selector),
	}
	if err := watches.Err(); err != nil {
		return nil, fmt.Errorf("poolmgr: %w", err)
	}
	m.Driver = fission.NewDriver(string(fission.ExecutorPoolmgr), m, opts.Lifecycle, shared, m.set, m.cache, &m.tenants)
	return m, nil
}

// GetTypeName implements executor.ExecutorType.
func (m *Manager) GetTypeName(context.Context) fission.ExecutorType { return fission.ExecutorPoolmgr }

// Start implements lifecycle.Subscriber. It does not wait for the host.
func (m *Manager) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	if err := adapter.Begin(ctx, scope, m.host, m.shared, m.set, m.cache); err != nil {
		return err
	}
	c := newPodController(m, scope)
	m.tenants.Put(scope, c) // first, so that the host's first calls can use the lookups
	return c.start(ctx)
}

// Cache returns the specialized pods. An Endpoint's Name must be its pod's.
func (m *Manager) Cache() *executor.Cache { return m.cache }

// Pool returns the pool that an Environment wants, or a NotFound.
func (m *Manager) Pool(namespace, environment string) (Pool, error) {
	if _, err := m.tenants.Find(namespace); err != nil {
		return Pool{}, err
	}
	env, err := m.shared.Environments().Get(namespace, environment)
	if err != nil {
		return Pool{}, err
	}
	return m.poolOf(env), nil
}

func (m *Manager) poolOf(env *fission.Environment) Pool {
	pool := Pool{Environment: env, Namespace: m.shared.Settings().FunctionNamespaceOf(env.Namespace), Size: env.Spec.PoolSize}
	switch {
	case isInfinite(env):
		pool.Size = 1
	case env.Spec.Version < 3: // poolsize came with version 3
		pool.Size = 3
	}
	return pool
}

// isInfinite reports whether one pod serves all of env's functions.
func isInfinite(env *fission.Environment) bool {
	return env.Spec.AllowedFunctionsPerContainer == "infinite"
}

// Pod returns one of the tenant's warm or specialized pods, or a NotFound.
func (m *Manager) Pod(namespace, name string) (*corev1.Pod, error) {
	c, err := m.tenants.Find(namespace)
	if err != nil {
		return nil, err
	}
	return c.pod(name)
}

// WarmPods returns the pods of an Environment's pool that are ready to be
// specialized, sorted by name.
func (m *Manager) WarmPods(namespace, environment string) ([]*corev1.Pod, error) {
	pool, err := m.Pool(namespace, environment)
	if err != nil {
		return nil, err
	}
	pods, err := m.pods.List(pool.Namespace)
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return pod.Labels[labelManaged] != "true" || !isFrom(pod, pool.Environment) || !adapter.IsReady(pod)
	})
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods, err
}

func isFrom(pod *corev1.Pod, env *fission.Environment) bool {
	return env.UID != "" && pod.Labels[labelEnvironmentUID] == string(env.UID)
}

// IsValid reports whether the service's pod is ready and has its address.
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
	return adapter.IsReady(pod) && pod.Status.PodIP == ip, nil
}
