package executor

import (
	"context"
	"errors"
	"time"

	"github.com/tenure/tenure/adapters/fission"
)

// Add runs a cold start, or an adoption, and caches its endpoint. create gets
// the function's current version, and runs inside the namespace's scope: the
// stop cancels it and waits, so a late result cannot reach the name's next
// tenant. Once the stop has begun, the error may be lifecycle.ErrStopped.
//
// An endpoint that is evicted while create runs, as the pod of a pool that rolls out is,
// is returned to this caller alone. Functions may share an endpoint, and then share its
// use. Another endpoint that had the same address is dropped.
func (c *Cache) Add(
	ctx context.Context, namespace, function string, create func(context.Context, *fission.Function) (Endpoint, error),
) (Service, error) {
	return c.add(ctx, namespace, function, create, 0)
}

// AddAndTake is Add, and counts the caller's request on the new service before
// Take can find it. Give it back with Release. If ctx ends while create runs, the
// endpoint is cached for others, no request is counted, and AddAndTake fails.
func (c *Cache) AddAndTake(
	ctx context.Context, namespace, function string, create func(context.Context, *fission.Function) (Endpoint, error),
) (Service, error) {
	return c.add(ctx, namespace, function, create, 1)
}

func (c *Cache) add(
	ctx context.Context, namespace, function string, create func(context.Context, *fission.Function) (Endpoint, error), requests int,
) (added Service, err error) {
	if create == nil {
		return Service{}, errors.New("executor: create is nil")
	}
	t, err := c.tenants.Find(namespace)
	if err != nil {
		return Service{}, err
	}
	err = t.scope.Do(ctx, func(scoped context.Context) error {
		fn, err := c.shared.functions.Get(namespace, function)
		if err != nil {
			return err
		}
		since := t.beginColdStart(function)
		defer t.endColdStart(function)
		endpoint, err := create(scoped, fn)
		if err != nil {
			return err
		}
		if endpoint.Address == "" {
			return errors.New("executor: the endpoint has no address")
		}
		s := Service{Endpoint: endpoint, Function: fn, LastUsed: time.Now()}
		if requests > 0 && ctx.Err() != nil {
			c.put(t, s, since) // A caller that has given up would never release its request.
			return context.Cause(ctx)
		}
		s.InUse = requests
		added = c.put(t, s, since)
		return nil
	})
	return added, err
}

// IsUsed reports whether Add or AddAndTake has been called in this run of the namespace.
func (c *Cache) IsUsed(namespace string) bool {
	t, isServed := c.tenants.Get(namespace)
	if !isServed {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.coldStarts != nil
}

// Holds reports whether the named Pod or Deployment is cached, or may be about to be
// because function has a cold start in flight.
func (c *Cache) Holds(namespace, function, name string) bool {
	t, isServed := c.tenants.Get(namespace)
	if !isServed {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byEndpoint[name]) > 0 || t.coldStarts[function] > 0
}

// An eviction is a link in a tenant's list of evicted endpoints. The tenant keeps only the
// last, and a cold start the one from when it began, so the rest are garbage.
type eviction struct {
	name string
	next *eviction
}

// isFollowedBy needs the tenant's lock. It reports false if e is nil.
func (e *eviction) isFollowedBy(name string) bool {
	for e != nil && e.next != nil {
		e = e.next
		if e.name == name {
			return true
		}
	}
	return false
}

// noteEviction needs the tenant's lock.
func (t *cacheTenant) noteEviction(name string) {
	if len(t.coldStarts) > 0 {
		t.lastEviction.next = &eviction{name: name}
		t.lastEviction = t.lastEviction.next
	}
}

func (t *cacheTenant) beginColdStart(function string) (since *eviction) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.coldStarts == nil {
		t.coldStarts = map[string]int{}
		t.lastEviction = &eviction{}
	}
	t.coldStarts[function]++
	return t.lastEviction
}

func (t *cacheTenant) endColdStart(function string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.coldStarts[function]--
	if t.coldStarts[function] == 0 {
		delete(t.coldStarts, function)
	}
}
