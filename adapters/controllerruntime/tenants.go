// Package controllerruntime makes a controller-runtime operator follow a label on namespaces.
// The operator changes its main and nothing else. It needs a RoleBinding in each tenant, and a
// ClusterRole to list and watch namespaces. If its reconcilers set finalizers, that ClusterRole must
// cover their kinds too, because deleting a namespace deletes its RoleBinding.
//
//	tenants, err := controllerruntime.New(controllerruntime.Options{
//		Selector:   "example.com/managed=true",
//		Finalizers: []string{"example.com/thing"},
//		Records:    controllerruntime.Records{Namespace: "my-system", Name: "my-app"},
//	})
//	mgr, err := tenants.NewManager(config, ctrl.Options{})
//
// Each controller of that manager reconciles only the tenants that run, and takes them in turn.
//
// A read in a namespace that is not watched, or not synced, fails with
// informerset.ErrNotWatched or ErrNotSynced. It is never NotFound or an empty list, and handlers
// receive no delete when a namespace leaves. A List over all namespaces includes every tenant that
// has been served before, or it fails.
package controllerruntime

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure/tenure/adapters/controllerruntime/internal/caches"
	"github.com/tenure/tenure/adapters/controllerruntime/internal/lasting"
	"github.com/tenure/tenure/adapters/controllerruntime/internal/signals"
	"github.com/tenure/tenure/informerset"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
	"github.com/tenure/tenure/resolver/shard"
)

// CacheSubscriber is the name under which the cache is registered on [Tenants.Lifecycle]. Pass it to
// Register as a dependency of your own subscriber. In each tenant yours then starts after the cache
// and stops before it, so it can read the cache in its Start and in its cleanups.
const CacheSubscriber = "cache"

// ErrKindAbsent is the error of a read while one of Options.OptionalKinds is not
// installed. meta.IsNoMatchError is true of it too, and apierrors.IsNotFound is not.
var ErrKindAbsent = caches.ErrKindAbsent

var errNoCache = errors.New("controllerruntime: these Tenants have no cache; " +
	"use their NewManager, or set manager.Options.NewCache to their NewCache")

// Tenants is the set of namespaces that one manager serves. Its methods are
// safe for concurrent use.
type Tenants struct {
	opts       Options
	lifecycle  *lifecycle.Lifecycle[string]
	group      *caches.Group
	assembly   assembly
	leadership leadership
	contexts   lasting.Keeper

	running       kit.Values[string, *tenantRun]
	finalSnapshot atomic.Pointer[snapshot] // nil until the last cache stops
	deleteEvents  deleteEvents
	holdups       holdups
	uncached      atomic.Pointer[[]client.Object] // the DisableFor of the manager's client
	managerStop   managerStop

	controllers registry[wiredController]
	fairQueues  registry[func(namespace string)] // each drops a namespace's requests from one queue
	listeners   registry[func(namespace string)] // each fires one source from Changes

	// changed has the namespaces whose change is yet to be announced.
	changed *kit.Queue[string, string]
	// stuck has the terminating namespaces to check for stuck objects.
	stuck *kit.Queue[string, string]
	// progress is notified after each change of a namespace's state, and when a controller starts or
	// stops.
	progress signals.Change
}

// New checks opts, and returns Tenants for one manager, which [Tenants.NewManager] makes. They watch
// nothing until that manager, or a cache from [Tenants.NewCache], is started.
func New(opts Options) (*Tenants, error) {
	t, err := newTenants(opts)
	if err != nil {
		return nil, fmt.Errorf("controllerruntime: %w", err)
	}
	return t, nil
}

func newTenants(opts Options) (*Tenants, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	opts.Finalizers = slices.Clone(opts.Finalizers)
	if opts.Lifecycle.Logger == nil {
		opts.Lifecycle.Logger = slog.New(logr.ToSlogHandler(log.Log.WithName("tenure")))
	}
	lc := lifecycle.New[string](opts.Lifecycle)
	t := &Tenants{opts: opts, lifecycle: lc}
	t.leadership.tenants = t
	t.changed = kit.NewQueue(lc.Root(), "change of namespace", 1, t.announceChange)
	t.stuck = kit.NewQueue(lc.Root(), "finalizers of namespace", stuckWorkers, t.reportStuck)
	t.group = caches.NewGroup(lc, caches.Options{
		ClusterWide:      opts.ClusterWide,
		ClusterWideKinds: opts.ClusterWideKinds,
		OptionalKinds:    opts.OptionalKinds,
		Compact:          opts.Compact,
		MaxBytesPerKey:   opts.MaxBytesPerKey,

		Run:      t.run,
		Stopping: t.saveFinalSnapshot,
		Synced:   t.onKindSynced,
		Deliver:  t.deliver,
		// The initial list gets a low priority. With shards, a takeover would then wait for as long as
		// another tenant keeps the queue busy.
		HasInitialList: func() bool { return !t.leadership.isSharded() },
	})
	lc.Observe(t.observe)
	lc.OnElsewhere(t.changed.Add)
	return t, t.register()
}

// register registers the subscribers, in the order in which they start: the holder of Options.Rights,
// Options.Before, the cache, and the reconcilers.
func (t *Tenants) register() (err error) {
	var first []string
	if t.opts.holdsRights() {
		holder, err := t.newHolder()
		if err != nil {
			return fmt.Errorf("Options.Rights: %w", err)
		}
		if err := t.lifecycle.Register("rights", holder); err != nil {
			return err
		}
		first = append(first, "rights")
	}
	if t.opts.Before != nil {
		err = t.lifecycle.Register("before", t.opts.Before, first...)
		first = append(first, "before")
	}
	return errors.Join(err,
		t.lifecycle.Register(CacheSubscriber, lifecycle.StartFunc[string](t.startCache), first...),
		t.lifecycle.Register("reconcilers", lifecycle.StartFunc[string](t.admitReconciles), CacheSubscriber),
	)
}

// run blocks until ctx has ended and every tenant has stopped.
func (t *Tenants) run(ctx context.Context) error {
	if t.opts.offboards() && t.opts.Records == (Records{}) {
		t.opts.Lifecycle.Logger.Warn("Options.Finalizers or Departed is set without Options.Records: " +
			"a tenant that leaves while the operator is down, or whose drain a restart or a change of leader " +
			"interrupts, is not drained and gets no call of Departed; set Options.Records to prevent that")
	}
	return t.lifecycle.Run(shard.WithLeader(ctx, &t.leadership), t.assembly.source)
}

// NewCache is for manager.Options.NewCache, which [Tenants.NewManager] sets. Call it again for
// another cache on the same tenants, which run from the first cache's start to the last one's stop.
//
// It honours all of opts but NewInformer. In DefaultNamespaces and
// ByObject.Namespaces, cache.AllNamespaces stands for the tenants, and the other
// names are pinned: watched whether they are tenants or not. DefaultNamespaces adds
// to the tenants. ByObject.Namespaces is exact, and if it is empty but not nil, the
// kind is watched in the whole cluster. A field selector on metadata.namespace pins too.
//
// config.QPS does not limit the cache's lists, because each of controller-runtime's
// informers has that allowance to itself. Set config.RateLimiter to limit them together.
//
// The first read of a kind starts its watches, and waits for its namespace's sync or
// first error.
func (t *Tenants) NewCache(config *rest.Config, opts cache.Options) (cache.Cache, error) {
	c, err := t.group.NewCache(config, opts, t.assemble)
	if err != nil {
		return nil, fmt.Errorf("controllerruntime: %w", err)
	}
	return &tenantCache{Cache: c, tenants: t}, nil
}

// A tenantCache is a cache.Cache. list.go has its List.
type tenantCache struct {
	*caches.Cache
	tenants *Tenants
}

// firstCache returns the cache that was made first, which is the manager's.
func (t *Tenants) firstCache() (*caches.Cache, error) {
	if all := t.group.Caches(); len(all) > 0 {
		return all[0], nil
	}
	return nil, errNoCache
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
	if desire := t.lifecycle.Desire(namespace); desire != lifecycle.Unknown {
		return desire != lifecycle.Undesired, nil
	}
	if final := t.finalSnapshot.Load(); final != nil && final.unknown == nil {
		if _, isTenant := final.statuses[namespace]; isTenant || final.partial == nil {
			return isTenant, nil
		}
	}
	return false, fmt.Errorf("controllerruntime: %w", errUnknownTenants())
}

func errUnknownTenants() error {
	return fmt.Errorf("the tenants are not known: %w", informerset.ErrNotSynced)
}
