package controllerruntime

import (
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/lifecycle"
)

// A standing says whether a result that is built from all tenants can do without one.
type servingStatus struct {
	history lifecycle.History
	// unserved has the resources that the tenant is known never to have granted. isNew says that
	// nothing has been read in it but what its present cache holds.
	unserved                  []string
	isNew                     bool
	isDraining, isTerminating bool
}

func (t *Tenants) servingStatusOf(namespace string) servingStatus {
	status, _ := t.lifecycle.Status(namespace) // it comes first, as shutdown may begin at any time
	if last := t.finalSnapshot.Load(); last != nil {
		return last.statuses[namespace]
	}
	tenant, isRunning := t.running.Get(namespace)
	return servingStatus{
		history: status.History, unserved: status.Unserved,
		isNew:      isRunning && tenant.wasNeverServed && status.History != lifecycle.Served,
		isDraining: status.Draining, isTerminating: status.Terminating,
	}
}

// mayBeLeftOut is asked about a tenant in which resource cannot be read, because of err.
func (s servingStatus) mayBeLeftOut(resource string, err error) bool {
	switch {
	case s.history == lifecycle.NeverServed, s.isDraining, slices.Contains(s.unserved, resource):
		return true
	case !apierrors.IsForbidden(err):
		return false
	}
	// A terminating namespace can get no new RoleBinding, and its objects are all being deleted.
	return s.isNew || s.isTerminating
}

// updateUnserved keeps track of the kinds that a tenant has never granted. A ClusterRole on one
// kind is enough to have a namespace served, and the lists of the others must not wait for it.
func (t *Tenants) updateUnserved(tenant *tenantRun) {
	tenant.unservedMu.Lock()
	defer tenant.unservedMu.Unlock()
	was := t.servingStatusOf(tenant.name)
	mayAdd := was.isNew || was.history == lifecycle.NeverServed
	if !mayAdd && len(was.unserved) == 0 {
		return
	}
	all, _ := t.group.Collections(tenant.name)
	unserved := slices.Clone(was.unserved)
	for _, s := range all {
		if mayAdd && s.FollowsTenant() && s.IsRefused() && !slices.Contains(unserved, s.Resource()) {
			unserved = append(unserved, s.Resource())
		}
	}
	for _, s := range all { // one form of a kind may have synced before its rights went
		if s.IsSynced() {
			unserved = slices.DeleteFunc(unserved, func(resource string) bool { return resource == s.Resource() })
		}
	}
	if !slices.Equal(unserved, was.unserved) {
		tenant.cache.SetUnserved(unserved)
	}
}

// markServed says that lists over all namespaces need n from now on, and that it needs a drain.
// It reports false until n's record says so too.
func (t *Tenants) markServed(tenant *tenantRun) bool {
	if !tenant.isServed.Load() {
		t.updateUnserved(tenant)
		tenant.isServed.Store(tenant.cache.SetServing(true))
	}
	return tenant.isServed.Load()
}

// markIfHealthy counts a tenant as served although it has nothing to reconcile. That must wait
// until the controllers have named their kinds, or a tenant that forbids them would pass.
func (t *Tenants) markIfHealthy(tenant *tenantRun) {
	if tenant.isServed.Load() || !t.controllersAreWorking() {
		return
	}
	all, _ := t.group.Collections(tenant.name)
	anySynced := false
	for _, s := range all {
		switch {
		case !s.FollowsTenant():
		case s.IsSynced():
			anySynced = true
		case s.IsRequired():
			return
		}
	}
	if anySynced {
		t.markServed(tenant)
	}
}
