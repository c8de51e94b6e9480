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
// If the endpoint is evicted while create runs, as a pod is when its pool rolls out, Add
// returns it but does not cache it. Functions may share an endpoint, and then share its count
// of requests. Another endpoint that had the same address is dropped.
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

// add runs a cold start, and counts the given number of requests on its service.
func (c *Cache) add(
	ctx context.Context, namespace, function string,
	create func(context.Context, *fission.Function) (Endpoint, error), requests int,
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
			// A caller that has given up would never release its request, so none is counted.
			c.put(t, s, since)
			return context.Cause(ctx)
		}
		s.InUse = requests
		added = c.put(t, s, since)
		return nil
	})
	return added, err
}

// hasColdStarted reports whether Add or AddAndTake has been called in this run of the namespace.
func (c *Cache) hasColdStarted(namespace string) bool {
	t, isServed := c.tenants.Get(namespace)
	if !isServed {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.coldStarts != nil
}

// holds reports whether the named Pod or Deployment is cached, or may be about to be
// because function has a cold start in flight.
func (c *Cache) holds(namespace, function, name string) bool {
	t, isServed := c.tenants.Get(namespace)
	if !isServed {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byEndpoint[name]) > 0 || t.coldStarts[function] > 0
}

// An eviction is a link in a tenant's list of evicted endpoints, oldest first. A cold start keeps
// the link that was last when it began, and later reads on from there. The tenant keeps only the
// last link, so the garbage collector frees those that no cold start needs.
type eviction struct {
	name string
	next *eviction
}

// wasEvictedAfter reports whether the named endpoint is in the list after since. It reports false
// if since is nil. The tenant's lock is held.
func wasEvictedAfter(since *eviction, name string) bool {
	if since == nil {
		return false
	}
	for e := since.next; e != nil; e = e.next {
		if e.name == name {
			return true
		}
	}
	return false
}

// noteEviction tells the cold starts in flight that the named endpoint was evicted. t's lock is
// held.
func (t *cacheTenant) noteEviction(name string) {
	if len(t.coldStarts) > 0 {
		t.lastEviction.next = &eviction{name: name}
		t.lastEviction = t.lastEviction.next
	}
}

// beginColdStart counts a cold start until endColdStart, and returns the last eviction so far.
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
