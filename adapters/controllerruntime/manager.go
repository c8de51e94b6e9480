package controllerruntime

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure/tenure/adapters/statuspage"
)

// NewManager is manager.New with this cache. It adds [Tenants.Ready] as the readiness
// check "tenants", and serves the status page at /tenants on the metrics server.
//
// If opts.NewCache is set, it must call [Tenants.NewCache]. With a sharded source, the
// manager's Start fails if leader election would keep controllers from running.
func (t *Tenants) NewManager(config *rest.Config, opts manager.Options) (manager.Manager, error) {
	if opts.NewCache == nil {
		opts.NewCache = t.NewCache
	}
	before := len(*t.caches.Load())
	mgr, err := manager.New(config, opts)
	if err != nil {
		return nil, err
	}
	if len(*t.caches.Load()) == before {
		return nil, errors.New("controllerruntime: manager.Options.NewCache did not call the Tenants' NewCache")
	}
	t.elected.Store(opts.LeaderElection && ptr.Deref(opts.Controller.NeedLeaderElection, true))
	return mgr, errors.Join(
		mgr.AddReadyzCheck("tenants", t.Ready),
		mgr.AddMetricsServerExtraHandler("/tenants", statuspage.Status(t.lifecycle, statuspage.Options{})),
	)
}

// Ready is a check for manager.AddReadyzCheck. It passes once each initial
// namespace has synced or failed once, so one bad tenant never fails it.
//
// Controllers add their kinds after the cache has started, so it covers only the kinds
// that IndexField or GetInformer declared before. [Tenants.Watching] covers others.
// It fails if the cache's Start has failed. WaitForCacheSync returns true then, because
// a manager reads Start's error only afterwards.
func (t *Tenants) Ready(*http.Request) error {
	switch health := t.lifecycle.Health(); {
	case len(*t.caches.Load()) == 0:
		return errNoCache
	case !health.Running:
		return errors.New("the cache is not running")
	case health.Ready && t.anyCache(func(c *tenantCache) bool { return c.synced.isDone() }) &&
		!t.anyCache(func(c *tenantCache) bool {
			return c.started.isDone() && !c.synced.isDone() && !isClosed(c.goroutines.ended)
		}):
		return nil
	case !health.Synced && health.SourceErr != nil:
		return fmt.Errorf("the namespaces are not known yet: %w", health.SourceErr)
	}
	return errors.New("the initial namespaces are still starting")
}

// Watching returns a readiness check that fails while one of the kinds has synced in
// none of this replica's tenants, as when a release needs a right that no Role grants
// yet. It passes if there is no tenant. It starts the kinds' watches itself, so it also
// works on a standby replica, whose controllers have not asked for them.
func (t *Tenants) Watching(kinds ...client.Object) healthz.Checker {
	return func(*http.Request) error {
		c, err := t.firstCache()
		for i := 0; err == nil && i < len(kinds); i++ {
			err = c.checkWatching(kinds[i])
		}
		return err
	}
}

func (c *tenantCache) checkWatching(kind client.Object) error {
	id, err := c.identify(kind)
	if err != nil {
		return err
	}
	k, err := c.declare(id, false)
	if err != nil {
		return err
	}
	p := k.parts.Load()
	if p == nil { // an optional kind that is absent
		return nil
	}
	errs := []error{p.whole.syncedInAny(clusterKey)}
	for namespace, part := range p.pinned {
		errs = append(errs, part.syncedInAny(namespace))
	}
	tenants := slices.DeleteFunc(c.tenants.lifecycle.Wanted(), func(namespace string) bool { return p.pinned[namespace] != nil })
	return errors.Join(append(errs, p.tenants.syncedInAny(tenants...))...)
}

// syncedInAny returns nil also for a nil part, and for no keys.
func (p *part) syncedInAny(keys ...string) (err error) {
	for i := 0; p != nil && i < len(keys); i++ {
		if _, err = p.view.Get(keys[i], p.nameOf("", "")); apierrors.IsNotFound(err) {
			return nil
		}
	}
	return err
}
