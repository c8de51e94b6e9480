package controllerruntime

import (
	"time"

	"github.com/tenure/tenure/lifecycle"
)

// A route says what becomes of a request now.
type route int

const (
	// routeToTenant runs it in its tenant's scope.
	routeToTenant route = iota
	// routeOutsideTenants runs it in no tenant's scope.
	routeOutsideTenants
	// routeToShardZero does the same, for as long as this replica holds shard 0.
	routeToShardZero
	// routeToParking keeps it until its namespace changes, or this replica takes shard 0.
	routeToParking
	// routeUnknown tries it again later, because it is not known whether its namespace is a tenant.
	routeUnknown
	// routeToDrop drops it.
	routeToDrop
)

// route decides what becomes of the request. It holds no lock when it returns, so the answer may be
// out of date at once.
func (a *attempt[R]) route() route {
	t := a.tenants
	if tenant, ok := t.running.Get(a.namespace); ok {
		tenant.mu.Lock()
		_, admits := tenant.admits(deletionOf(tenant, a.state, a.req) != nil, a.state != nil)
		tenant.mu.Unlock()
		if admits {
			return routeToTenant
		}
		if tenant.isDraining() && tenant.cache.Context().Err() == nil {
			// The drain may be called off, or admit more requests later.
			return routeToParking
		}
	}
	needsNoTenant := a.namespace == "" || t.group.IsPinned(a.namespace)
	if needsNoTenant && !t.leadership.isSharded() {
		return routeOutsideTenants
	}
	// An elected controller runs on one replica, and so must do the work of all shards.
	isElected := a.state != nil && a.state.elected && t.leadership.isSharded()
	desire := t.lifecycle.Desire(a.namespace)
	isForAnyShard := needsNoTenant || desire == lifecycle.HeldElsewhere
	switch {
	case isElected && isForAnyShard:
		return routeOutsideTenants
	case desire == lifecycle.Desired || desire == lifecycle.HeldElsewhere:
		return routeToParking
	case needsNoTenant && t.leadership.isLeading():
		return routeToShardZero
	case needsNoTenant:
		return routeToParking
	case desire == lifecycle.Unknown && !t.lifecycle.Health().ShutDown:
		return routeUnknown
	}
	return routeToDrop
}

// postpone deals with a request that has not been reconciled to its end, and returns the delay
// after which the controller must queue it again, or zero.
func (a *attempt[R]) postpone() time.Duration {
	if a.awaitsRecord {
		return recordRequeue
	}
	switch a.route() {
	case routeToDrop:
		return 0
	case routeUnknown:
		return unknownRequeue
	case routeToParking:
		return a.park()
	default:
		// The request could not run a moment ago, but can now.
		return shortestRequeue
	}
}

// park keeps the request until its namespace changes, and returns zero. A controller that is not wired
// has no parking, so it gets a delay to poll with.
func (a *attempt[R]) park() time.Duration {
	if a.state == nil {
		return a.pollDelay()
	}
	a.state.park(a.namespace, a.req)
	if a.route() != routeToParking {
		// The namespace changed before the request was parked, so nothing else would wake it.
		a.state.wake(a.namespace)
	}
	return 0
}

// pollDelay returns when to try the request again. While its namespace is starting, the request waits
// as long again as the start has taken, within bounds.
func (a *attempt[R]) pollDelay() time.Duration {
	status, _ := a.tenants.lifecycle.Status(a.namespace)
	if !status.Desired {
		return unknownRequeue
	}
	return min(max(time.Since(status.Since), shortestRequeue), startingRequeue)
}

// These are the delays after which a request is tried again, if no event will bring it back.
const (
	shortestRequeue = 10 * time.Millisecond  // its route has just changed
	recordRequeue   = 250 * time.Millisecond // its tenant's record has yet to be written
	startingRequeue = time.Second            // at most, while its tenant is starting
	unknownRequeue  = 5 * time.Second        // its namespace is not known to be a tenant here
)
