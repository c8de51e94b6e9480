package controllerruntime

import (
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/lifecycle"
)

// A servingStatus is what decides whether a List over all namespaces can do without a tenant.
type servingStatus struct {
	history lifecycle.History
	// unserved has the resources that the tenant is known never to have granted.
	unserved []string
	// isNew says that the tenant had never been served before its present run, so nothing has been
	// read in it but what its cache now holds.
	isNew         bool
	isDraining    bool
	isTerminating bool
}

// servingStatusOf returns a tenant's status now, or its final one once the last cache has stopped.
func (t *Tenants) servingStatusOf(namespace string) servingStatus {
	// The status is read before the final snapshot is looked for, as shutdown may begin at any time.
	status, _ := t.lifecycle.Status(namespace)
	if final := t.finalSnapshot.Load(); final != nil {
		return final.statuses[namespace]
	}
	tenant, isRunning := t.running.Get(namespace)
	return servingStatus{
		history:       status.History,
		unserved:      status.Unserved,
		isNew:         isRunning && tenant.wasNeverServed && status.History != lifecycle.Served,
		isDraining:    status.Draining,
		isTerminating: status.Terminating,
	}
}

// mayBeLeftOut reports whether a List of resource may leave the tenant out, given that err keeps it
// from being read there.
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
	for _, collection := range all {
		isRefused := mayAdd && collection.FollowsTenant() && collection.IsRefused()
		if isRefused && !slices.Contains(unserved, collection.Resource()) {
			unserved = append(unserved, collection.Resource())
		}
	}
	// This is a second loop, because one form of a kind, such as its metadata, may have synced before
	// another was refused. The kind has then been granted.
	for _, collection := range all {
		if collection.IsSynced() {
			granted := collection.Resource()
			unserved = slices.DeleteFunc(unserved, func(resource string) bool { return resource == granted })
		}
	}
	if !slices.Equal(unserved, was.unserved) {
		tenant.cache.SetUnserved(unserved)
	}
}

// markServed records that Lists over all namespaces need the tenant from now on, and that it needs a
// drain. It reports false until the tenant's record says so too.
func (t *Tenants) markServed(tenant *tenantRun) bool {
	if !tenant.isServed.Load() {
		t.updateUnserved(tenant)
		tenant.isServed.Store(tenant.cache.SetServing(true))
	}
	return tenant.isServed.Load()
}

// markIfHealthy marks a tenant as served once its required kinds have synced, even if it has nothing
// to reconcile. That must wait until the controllers have named their kinds, or a tenant that forbids
// them would pass.
func (t *Tenants) markIfHealthy(tenant *tenantRun) {
	if tenant.isServed.Load() || !t.controllersAreWorking() {
		return
	}
	all, _ := t.group.Collections(tenant.name)
	anySynced := false
	for _, collection := range all {
		if !collection.FollowsTenant() {
			continue
		}
		switch {
		case collection.IsSynced():
			anySynced = true
		case collection.IsRequired():
			return
		}
	}
	if anySynced {
		t.markServed(tenant)
	}
}
