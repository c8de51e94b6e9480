// Package deployer is the engine of the executor types that give each function
// a Deployment and a Service. The packages newdeploy and container are its two
// presets. It keeps the rules of package fission.
package deployer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/executor"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// A Host owns the specs of Deployments, Services and autoscalers. Its methods
// must be idempotent, and take an object that is already gone for success.
type Host interface {
	fission.StopListener
	// Deploy creates or updates the workload's objects. They must carry Fission's labels
	// executorType, functionName, functionNamespace and functionUid. Deleting the function
	// or editing its spec cancels ctx. Before you clean up after an error, ask fission.Interrupted.
	//
	// A Deployment's selector cannot change. If the server refuses that, as after an edit of
	// the function's labels, return its error. Undeploy and a Create then follow.
	Deploy(ctx context.Context, w Workload, change Change) error
	// Undeploy deletes them, because the function was deleted or has moved to another
	// executor type, now or while its namespace was not served.
	Undeploy(ctx context.Context, w Workload) error
}

// A Scaler is a Host that leaves idle functions to executor.Reap.
type Scaler interface {
	// Scale sets the replicas of an idle function's Deployment.
	Scale(ctx context.Context, deployment *appsv1.Deployment, replicas int) error
}

// A Preset is what tells one executor type on this engine from another.
type Preset struct {
	Type fission.ExecutorType
	// IdleTimeout applies to functions that set none.
	IdleTimeout time.Duration
	// UsesEnvironment says that pods run the Environment's image and the
	// function's package, rather than the function's podspec.
	UsesEnvironment bool
}

// Options configure a Manager. The zero value works.
type Options struct {
	// Workers is how many functions of one namespace the host works on at once. A
	// Deploy that waits for its pods holds one. The default is 4.
	Workers int
	// Lifecycle configures the adapter when it is driven alone.
	Lifecycle lifecycle.Options
}

// A Manager is one executor type. Its lookups take the tenant's namespace, and
// fail with informerset.ErrNotWatched or ErrNotSynced unless it is served.
type Manager struct {
	*fission.Driver
	preset      Preset
	shared      *executor.Shared
	host        Host
	workers     int
	set         *informerset.Set[string]
	deployments *informerset.View[string, *appsv1.Deployment]
	services    *informerset.View[string, *corev1.Service]
	tenants     kit.Values[string, *tenant]

	cache     *executor.Cache
	fillCache sync.Once
	// isCaching is set by the first call of Cache.
	isCaching atomic.Bool
}

// New returns a Manager with no namespaces. Unless you have an executor type of
// your own, call newdeploy.New or container.New.
func New(preset Preset, shared *executor.Shared, host Host, opts Options) (*Manager, error) {
	if preset.Type == "" {
		return nil, errors.New("deployer: the Preset has no Type")
	}
	if preset.IdleTimeout < 0 {
		return nil, fmt.Errorf("%s: the IdleTimeout is negative", preset.Type)
	}
	if opts.Workers < 0 {
		return nil, fmt.Errorf("%s: Options.Workers is negative", preset.Type)
	}
	if shared == nil || host == nil {
		return nil, fmt.Errorf("%s: the shared watches or the Host is nil", preset.Type)
	}
	selector := "executorType=" + string(preset.Type)
	watches := adapter.NewWatches(adapter.PrivateOf(shared).Cluster, shared.Settings().FunctionNamespaceOf)
	m := &Manager{
		preset:      preset,
		shared:      shared,
		host:        host,
		workers:     opts.Workers,
		cache:       executor.NewCache(shared),
		set:         watches.Set,
		deployments: watches.Deployments(selector),
		services:    watches.Services(selector),
	}
	err := watches.Err()
	if err == nil {
		err = errors.Join(
			adapter.IndexByLabel(m.deployments, adapter.LabelFunctionUID),
			adapter.IndexByLabel(m.services, adapter.LabelFunctionUID),
		)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", preset.Type, err)
	}
	name := string(preset.Type)
	m.Driver = fission.NewDriver(name, m, opts.Lifecycle, shared, m.set, m.cache, &m.tenants)
	return m, nil
}

// GetTypeName implements executor.ExecutorType.
func (m *Manager) GetTypeName(context.Context) fission.ExecutorType { return m.preset.Type }

// Start implements lifecycle.Subscriber. It does not wait for the host.
func (m *Manager) Start(ctx context.Context, scope *lifecycle.Scope[string]) error {
	if err := adapter.Begin(ctx, scope, m.host, m.shared, m.set, m.cache); err != nil {
		return err
	}
	t := newTenant(m, scope)
	// The tenant is stored before it starts, so that the host's first calls can use the lookups.
	m.tenants.Put(scope, t)
	if err := m.MarkRunning(ctx, scope); err != nil {
		return err
	}
	return t.start(ctx, scope)
}

// Deployments returns the watch on this executor type's Deployments. Its keys are the
// namespaces that they are in, as in Workload.Namespace.
func (m *Manager) Deployments() *informerset.View[string, *appsv1.Deployment] { return m.deployments }

// Services returns the watch on its Services, with the same keys.
func (m *Manager) Services() *informerset.View[string, *corev1.Service] { return m.services }

// Deployment returns fn's Deployment, or a NotFound.
func (m *Manager) Deployment(fn *fission.Function) (*appsv1.Deployment, error) {
	return objectOf(m, m.deployments, appsv1.Resource("deployments"), fn)
}

// Service returns fn's Service, or a NotFound.
func (m *Manager) Service(fn *fission.Function) (*corev1.Service, error) {
	return objectOf(m, m.services, corev1.Resource("services"), fn)
}

// objectOf returns the object in view that is labelled with fn's UID. If there are several, it
// returns the one with the name that Fission would give it.
func objectOf[T metav1.Object](
	m *Manager, view *informerset.View[string, T], resource schema.GroupResource, fn *fission.Function,
) (none T, err error) {
	if fn == nil {
		return none, fmt.Errorf("%s: the function is nil", m.preset.Type)
	}
	if _, err := m.tenants.Find(fn.Namespace); err != nil {
		return none, err
	}
	w := m.workload(fn, nil)
	objs, err := view.ByIndex(w.Namespace, adapter.LabelFunctionUID, string(fn.UID))
	if err != nil {
		return none, err
	}
	for _, obj := range objs {
		if len(objs) == 1 || obj.GetName() == w.Name {
			return obj, nil
		}
	}
	return none, apierrors.NewNotFound(resource, w.Name)
}
