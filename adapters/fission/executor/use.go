package executor

import (
	"fmt"
	"sync"
	"time"

	"github.com/tenure/tenure/adapters/fission/internal/adapter"
)

// Take finds a service of the function's current spec that has fewer than limit
// requests, and counts one more on it, in one step. It prefers the one that was used
// last, and skips a pod that is not ready or is being deleted. ok is false if there is
// none; call AddAndTake then. Give it back with Release.
func (c *Cache) Take(namespace, function string, limit int) (s Service, ok bool, err error) {
	if limit < 1 {
		return s, false, fmt.Errorf("executor: the limit must be at least 1, not %d", limit)
	}
	t, fn, err := c.find(namespace, function)
	if err != nil {
		return s, false, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var best *cacheEntry
	for e := range t.byFunction[function] {
		hasRoom := e.inUse() < limit && adapter.SameSpec(e.functions[function], fn)
		isBetter := best == nil || e.lastUsed.After(best.lastUsed)
		if hasRoom && isBetter && c.isUsable(e.service(function)) {
			best = e
		}
	}
	if best == nil {
		return s, false, nil
	}
	best.use(&best.taken, 1)
	return best.service(function), true, nil
}

// isUsable reports whether Take may return s. The tenant's lock is held.
func (c *Cache) isUsable(s Service) bool {
	isUsable := adapter.PrivateOf(&c.cachePrivate).IsUsable
	return isUsable == nil || isUsable(s)
}

// Release ends one request that Take or AddAndTake counted at address. It does
// nothing if the address is unknown or has none.
func (c *Cache) Release(address string) {
	if e := c.entryAt(address); e != nil {
		e.release(&e.taken)
	}
}

// Acquire marks the service at address as in use, by a request or a websocket, until release
// is called. The reaper leaves it alone meanwhile, and counts its idle time from the release.
// For an unknown address, ok is false and release does nothing. Unlike Take, Acquire puts no
// limit on the number of requests.
func (c *Cache) Acquire(address string) (release func(), ok bool) {
	e := c.entryAt(address)
	if e == nil {
		return func() {}, false
	}
	e.tenant.mu.Lock()
	defer e.tenant.mu.Unlock()
	if len(e.functions) == 0 {
		// The entry was evicted before its tenant's lock was free.
		return func() {}, false
	}
	e.use(&e.acquired, 1)
	return sync.OnceFunc(func() { e.release(&e.acquired) }), true
}

func (e *cacheEntry) inUse() int { return e.taken + e.acquired }

// use adds requests to count, which is e.taken or e.acquired, and marks e as used now. The tenant's
// lock is held.
func (e *cacheEntry) use(count *int, requests int) {
	*count += requests
	e.lastUsed = time.Now()
}

// release ends one request of count, which is e.taken or e.acquired, if it has any.
func (e *cacheEntry) release(count *int) {
	e.tenant.mu.Lock()
	defer e.tenant.mu.Unlock()
	if *count > 0 {
		e.use(count, -1)
	}
}
