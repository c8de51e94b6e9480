package controllerruntime

import (
	"context"
	"errors"
	"net/http"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
)

// Ready is a check for manager.AddReadyzCheck, which [Tenants.NewManager] adds. It passes once each
// initial namespace has synced or failed once, so one bad tenant never fails it.
//
// Controllers add their kinds after the cache has started, so it covers only the kinds
// that IndexField or GetInformer declared before. [Tenants.Watching] covers others.
//
// It fails if the cache's Start has failed. Do not use WaitForCacheSync in its place: that also returns
// true then, and once the manager's context has ended, because a manager would otherwise wait for ever.
func (t *Tenants) Ready(*http.Request) error {
	health := t.lifecycle.Health()
	switch {
	case len(t.group.Caches()) == 0:
		return errNoCache
	case !health.Running:
		return errors.New("the cache is not running")
	case !health.Synced && health.SourceErr != nil:
		return withStatusCode(errors.New("the namespaces are not known yet, and the log says why"), health.SourceErr)
	}
	err := errors.New("the initial namespaces are still starting")
	for _, c := range t.group.Caches() {
		if !c.IsRunning() {
			continue
		}
		err = c.Ready()
		if err != nil {
			break
		}
	}
	return err
}

// Watching returns a readiness check that fails while the server refuses one of the kinds in
// all of this replica's tenants, as when a release needs a right that no Role grants yet. It
// passes if there is no tenant, or a watch fails for another reason. It starts the kinds'
// watches itself, so it also works on a standby replica, whose controllers have not asked for them.
func (t *Tenants) Watching(kinds ...client.Object) healthz.Checker {
	return func(*http.Request) error {
		c, err := t.firstCache()
		if err != nil {
			return err
		}
		for _, kind := range kinds {
			if err := c.CheckRights(context.Background(), kind); err != nil {
				return err
			}
		}
		return nil
	}
}
