package controllerruntime

import (
	"context"
	"errors"
	"sync/atomic"

	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure/tenure/adapters/statuspage"
)

// NewManager is manager.New for these tenants. Each controller that is added to the manager is
// tied to their lives, as by [Tenants.Wrap], and gets [Tenants.FairQueue] unless it has a queue of
// its own. If it cannot be, Add fails. With leader election, only the leader drains and departs
// tenants.
//
// The manager has [Tenants.Ready] as the readiness check "tenants", and serves the status page at
// /tenants on its metrics server. That shows counts only, unless the server has a FilterProvider
// or Options.ShowTenants is set.
//
// With Options.Finalizers, the manager's clients, and those that are made from its GetConfig, refuse
// to put one in the next namespace with a deleted tenant's name.
//
// If opts.Client.Cache enables read-your-writes consistency, the client is as that of [Tenants.NewClient].
//
// If opts.NewCache is set, it must call [Tenants.NewCache]. With shards, the manager's Start fails
// if leader election would keep controllers from running.
func (t *Tenants) NewManager(config *rest.Config, opts manager.Options) (manager.Manager, error) {
	if opts.NewCache == nil {
		opts.NewCache = t.NewCache
	}
	// A nil config is left for manager.New to refuse.
	if len(t.opts.Finalizers) > 0 && config != nil {
		var err error
		config, opts.Client.HTTPClient, err = t.withWriteGuard(config, opts.Client.HTTPClient)
		if err != nil {
			return nil, err
		}
	}
	opts.NewClient = t.consistent(opts.NewClient)
	before := len(t.group.Caches())
	mgr, err := manager.New(config, opts)
	if err != nil {
		return nil, err
	}
	if len(t.group.Caches()) == before {
		return nil, errors.New("controllerruntime: manager.Options.NewCache did not call the Tenants' NewCache")
	}
	if opts.Client.Cache != nil {
		t.uncached.Store(&opts.Client.Cache.DisableFor)
	}
	if opts.LeaderElection {
		t.leadership.electsControllers.Store(ptr.Deref(opts.Controller.NeedLeaderElection, true))
		t.leadership.hasElection.Store(true)
		t.lifecycle.StandBy()
		err = mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			t.lifecycle.Lead(ctx)
			return nil
		}))
	}
	showsTenants := opts.Metrics.FilterProvider != nil || t.opts.ShowTenants
	page := statuspage.Status(t.lifecycle, statuspage.Options{CountsOnly: !showsTenants})
	err = errors.Join(err,
		mgr.Add(&t.managerStop),
		mgr.AddReadyzCheck("tenants", t.Ready),
		mgr.AddMetricsServerExtraHandler("/tenants", page),
	)
	if err != nil {
		return nil, err
	}
	return &tenantManager{Manager: mgr, tenants: t, hasElection: opts.LeaderElection}, nil
}

// A managerStop tells whether the manager is stopping. An error can cause that too, so it is also one
// of the manager's runnables. Those that need no election share a context, which the manager cancels
// no later than that of any controller.
type managerStop struct {
	isRequested atomic.Bool                     // the context of the manager's Start has ended
	runnables   atomic.Pointer[context.Context] // nil until Start
}

func (*managerStop) NeedLeaderElection() bool { return false }

// Start blocks until the manager cancels ctx.
func (s *managerStop) Start(ctx context.Context) error {
	s.runnables.Store(&ctx)
	<-ctx.Done()
	return nil
}

func (s *managerStop) hasBegun() bool {
	if s.isRequested.Load() {
		return true
	}
	ctx := s.runnables.Load()
	return ctx != nil && (*ctx).Err() != nil
}

// A tenantManager is a manager that wires each controller. It sees them all, because controller.New
// adds a controller to its manager.
type tenantManager struct {
	manager.Manager
	tenants     *Tenants
	hasElection bool
}

// Start blocks until ctx has ended and the manager has stopped. Unlike the manager's own, it also
// returns if ctx ends before the caches have synced, as while namespaces cannot be listed. The manager
// then still starts its runnables, and stops them at once.
func (m *tenantManager) Start(ctx context.Context) error {
	// The manager must see a cancellation, and never a deadline. It takes a deadline during its start
	// for a failure, and with leader election it then panics as it stops.
	managerCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	stop := context.AfterFunc(ctx, func() {
		m.tenants.managerStop.isRequested.Store(true)
		cancel()
		for _, c := range m.tenants.group.Caches() {
			c.GiveUpSync()
		}
	})
	defer stop()
	return m.Manager.Start(managerCtx)
}

// Add wires r if it is a controller, and then adds it to the manager.
func (m *tenantManager) Add(r manager.Runnable) error {
	if !isController(r) {
		return m.Manager.Add(r)
	}
	isElected := m.hasElection
	if runnable, ok := r.(manager.LeaderElectionRunnable); ok && isElected {
		isElected = runnable.NeedLeaderElection()
	}
	undo, err := m.tenants.wire(r, isElected)
	if err != nil {
		return cannotWire(err)
	}
	if err := m.Manager.Add(r); err != nil {
		undo()
		return err
	}
	return nil
}
