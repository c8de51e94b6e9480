// Package controllerruntime is a controller-runtime cache whose namespaces follow
// a label. An operator needs a Role in each of them, and a ClusterRole only to
// list and watch namespaces.
//
//	tenants, err := controllerruntime.New(controllerruntime.Options{Selector: "example.com/managed=true"})
//	mgr, err := tenants.NewManager(config, ctrl.Options{})
//	err = ctrl.NewControllerManagedBy(mgr).For(&Thing{}).Complete(tenants.Wrap(reconciler))
//
// A read in a namespace that is not watched, or not synced, fails with
// informerset.ErrNotWatched or ErrNotSynced. It is never NotFound or an empty
// list, and handlers receive no delete when a namespace leaves.
//
// A List over all namespaces returns those that have synced, and [Skipped] names
// the others. Anything that deletes what such a List lacks must pass [Strict].
package controllerruntime

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// CacheSubscriber is the cache's name on the Lifecycle. Register a subscriber
// after it to read the cache while it starts and stops.
const CacheSubscriber = "cache"

// Options say which namespaces are wanted. Set either Selector or Source.
type Options struct {
	// Selector is a label selector for namespaces, in kubectl's syntax.
	Selector string
	// Source names the namespaces some other way, such as a resolver's union.
	Source lifecycle.Source[string]
	// StrictLists makes every List over all namespaces [Strict], for
	// reconcilers that cannot be changed. That includes the lists in map functions,
	// which cannot return an error, so their events are lost while any namespace is
	// starting or forbidden.
	StrictLists bool
	// ClusterWide serves the tenants from one watch on the whole cluster for each
	// kind. That needs a ClusterRole, and holds the objects of other namespaces too,
	// but a tenant then costs no watch, and a new one no request.
	ClusterWide bool
	// ClusterWideKinds does the same for only these kinds.
	ClusterWideKinds []client.Object
	// OptionalKinds may be absent, be installed later, or go. The manager starts
	// without them, and reads give [ErrKindAbsent] meanwhile. Their handlers receive
	// events within about ten seconds of an installation. A 403 is not absence.
	OptionalKinds []client.Object
	// Before starts in each namespace before the cache does, and stops after it, as
	// the holder of package rights should.
	Before lifecycle.Subscriber[string]
	// Lifecycle's Logger defaults to controller-runtime's.
	Lifecycle lifecycle.Options
}

// KindsOf returns a list of kinds for [Options], as in KindsOf(&corev1.Secret{}).
func KindsOf(objects ...client.Object) []client.Object { return objects }

// Tenants is the set of namespaces that one manager serves. Its methods are
// safe for concurrent use.
type Tenants struct {
	opts      Options
	lifecycle *lifecycle.Lifecycle[string]
	set       *informerset.Set[string]
	fixed     *fixedKeys
	engine    engine
	lead      leadership
	queues    listeners[string] // drop a namespace's requests
	changes   listeners[string]
	elected   atomic.Bool                    // the manager runs its controllers on one replica only
	caches    atomic.Pointer[[]*tenantCache] // copied on write, under the engine's lock
	scopes    kit.Values[string, *admission]
}

// New returns Tenants that do nothing until their cache is started.
func New(opts Options) (*Tenants, error) {
	selector, err := labels.Parse(opts.Selector)
	if err != nil {
		return nil, fmt.Errorf("controllerruntime: invalid label selector %q: %w", opts.Selector, err)
	}
	if selector.Empty() == (opts.Source == nil) {
		return nil, errors.New("controllerruntime: set either Options.Selector or Options.Source")
	}
	if opts.Lifecycle.Logger == nil {
		opts.Lifecycle.Logger = slog.New(logr.ToSlogHandler(log.Log.WithName("tenure")))
	}
	if slices.Contains(slices.Concat(opts.ClusterWideKinds, opts.OptionalKinds), nil) {
		return nil, errors.New("controllerruntime: Options.ClusterWideKinds or OptionalKinds holds a nil")
	}
	t := &Tenants{opts: opts, lifecycle: lifecycle.New[string](opts.Lifecycle), set: informerset.New(informerset.Options[string]{Tolerant: true})}
	t.lead.tenants = t
	t.engine.done = make(chan struct{})
	t.caches.Store(&[]*tenantCache{})
	t.fixed, err = newFixedKeys()
	t.lifecycle.Observe(t.undoDrain)
	var before []string
	if opts.Before != nil {
		before, err = []string{"before"}, errors.Join(err, t.lifecycle.Register("before", opts.Before))
	}
	return t, errors.Join(err,
		t.lifecycle.Register(CacheSubscriber, t.set, before...),
		t.lifecycle.Register("reconcilers", lifecycle.StartFunc[string](t.admitReconciles), CacheSubscriber),
	)
}

// NewCache is for manager.Options.NewCache. Call it again for another cache on the
// same tenants, which run from the first cache's start to the last one's stop.
//
// It honours all of opts but NewInformer. In DefaultNamespaces and
// ByObject.Namespaces, cache.AllNamespaces stands for the tenants, and the other
// names are pinned: watched whether they are tenants or not. DefaultNamespaces adds
// to the tenants. ByObject.Namespaces is exact, and if it is empty but not nil, the
// kind is watched in the whole cluster.
//
// config.QPS does not limit the cache's lists, because each of controller-runtime's
// informers has that allowance to itself. Set config.RateLimiter to limit them together.
//
// The first read of a kind starts its watches, and waits for its namespace's sync or
// first error. Under [Tenants.Wrap], a List over all namespaces waits so for the
// request's namespace.
func (t *Tenants) NewCache(config *rest.Config, opts cache.Options) (cache.Cache, error) {
	c, err := newTenantCache(t, config, opts)
	if err != nil {
		return nil, fmt.Errorf("controllerruntime: %w", err)
	}
	t.engine.mu.Lock()
	defer t.engine.mu.Unlock()
	caches := append(slices.Clone(*t.caches.Load()), c)
	t.caches.Store(&caches)
	return c, nil
}

func (t *Tenants) anyCache(match func(*tenantCache) bool) bool {
	return slices.ContainsFunc(*t.caches.Load(), match)
}

// Lifecycle returns what starts and stops the namespaces, for its status and to
// register subscribers before the manager starts. The cache runs it, on standby
// replicas too. The manager waits for each subscriber's first attempt, so Start
// must not wait for leadership.
//
// Register a subscriber after [CacheSubscriber] if it reads the cache. Do not call
// WaitForCacheSync from its Start: the first sync is waiting for that Start, so the
// call returns false. Reconciles do not wait for your subscribers.
func (t *Tenants) Lifecycle() *lifecycle.Lifecycle[string] { return t.lifecycle }

// Has reports whether namespace is a tenant, whichever replica holds it, as far as
// the source has seen. It fails with informerset.ErrNotSynced while that is unknown.
func (t *Tenants) Has(namespace string) (bool, error) {
	desire := t.lifecycle.Desire(namespace)
	if desire != lifecycle.Unknown {
		return desire != lifecycle.Undesired, nil
	}
	for _, c := range *t.caches.Load() {
		if left := c.left.Load(); left != nil && t.lifecycle.Health().ShutDown {
			return slices.Contains(*left, namespace), nil
		}
	}
	return false, fmt.Errorf("controllerruntime: the tenants are not known: %w", informerset.ErrNotSynced)
}

var errNoCache = errors.New("controllerruntime: these Tenants have no cache; use their NewManager, or set manager.Options.NewCache to their NewCache")

// firstCache is the manager's.
func (t *Tenants) firstCache() (*tenantCache, error) {
	if caches := *t.caches.Load(); len(caches) > 0 {
		return caches[0], nil
	}
	return nil, errNoCache
}
