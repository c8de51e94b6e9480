package executor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// An Endpoint is where a function can be reached.
type Endpoint struct {
	// Name is that of the Pod or Deployment behind it.
	Name    string
	Address string
}

// A Service is a snapshot of an entry in the Cache.
type Service struct {
	Endpoint
	// Function is the version that the endpoint was made for.
	Function *fission.Function
	LastUsed time.Time
	// InUse counts the requests that were taken or acquired, and not released.
	InUse int
	// ColdStarts counts the calls of Add in flight for the function. Only Get,
	// List and Of set it.
	ColdStarts int
}

// A Cache is one executor type's function service cache. A namespace's entries
// go when it stops, and none can be added afterwards. It is safe for concurrent
// use. Methods that take a namespace fail with informerset.ErrNotWatched or
// ErrNotSynced unless it is served.
type Cache struct {
	cachePrivate
	shared  *Shared
	tenants kit.Values[string, *cacheTenant]

	// mu guards byAddress. It may be taken while a tenant's lock is held, and is held briefly.
	mu        sync.Mutex
	byAddress map[string]*cacheEntry
}

type cachePrivate = adapter.Private[cacheInternals]

// cacheInternals are the parts of a Cache that only package poolmgr uses.
type cacheInternals struct {
	// IsUsable makes Take skip the services that it refuses. It may be nil, and must be set before
	// the Cache is used. It runs under a tenant's lock, so it must not call the Cache.
	IsUsable func(Service) bool
	// HasColdStarted is Cache.hasColdStarted.
	HasColdStarted func(namespace string) bool
	// Holds is Cache.holds.
	Holds func(namespace, function, name string) bool
}

// A cacheTenant is the part of a Cache for one run of one namespace.
type cacheTenant struct {
	scope *lifecycle.Scope[string]

	// mu guards the fields below, and the tenant's entries.
	mu         sync.Mutex
	byFunction entriesByName
	byEndpoint entriesByName
	// coldStarts counts the cold starts in flight, by function. It and lastEviction are nil
	// until the first cold start.
	coldStarts   map[string]int
	lastEviction *eviction
}

// entriesByName indexes entries by the name of a function or of an endpoint.
type entriesByName map[string]map[*cacheEntry]bool

func (m *entriesByName) add(name string, e *cacheEntry) {
	if *m == nil {
		*m = entriesByName{}
	}
	if (*m)[name] == nil {
		(*m)[name] = map[*cacheEntry]bool{}
	}
	(*m)[name][e] = true
}

func (m entriesByName) remove(name string, e *cacheEntry) {
	delete(m[name], e)
	if len(m[name]) == 0 {
		delete(m, name)
	}
}

// A cacheEntry is one endpoint. It has several functions if it is the pod of an
// "infinite" Environment.
type cacheEntry struct {
	Endpoint
	tenant    *cacheTenant
	functions map[string]*fission.Function
	lastUsed  time.Time
	// taken and acquired count the requests in flight from Take and from Acquire. They are counted
	// apart, so that one Release too many cannot end an Acquire.
	taken, acquired int
}

// service returns a snapshot of e for one of its functions. The tenant's lock is held.
func (e *cacheEntry) service(function string) Service {
	return Service{Endpoint: e.Endpoint, Function: e.functions[function], LastUsed: e.lastUsed, InUse: e.inUse()}
}

// NewCache returns a Cache for an executor type of your own; the three here
// bring theirs. Register it after shared.
func NewCache(shared *Shared) *Cache {
	c := &Cache{shared: shared, byAddress: map[string]*cacheEntry{}}
	*adapter.PrivateOf(&c.cachePrivate) = cacheInternals{HasColdStarted: c.hasColdStarted, Holds: c.holds}
	return c
}

// Bind implements lifecycle.Binder.
func (c *Cache) Bind(l *lifecycle.Lifecycle[string]) { c.tenants.Bind(l) }

// Start implements lifecycle.Subscriber.
func (c *Cache) Start(_ context.Context, scope *lifecycle.Scope[string]) error {
	if c.shared == nil {
		return lifecycle.Permanent(errors.New("executor: the Cache has no shared watches"))
	}
	t := &cacheTenant{scope: scope}
	scope.Defer(func(context.Context) error {
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, entries := range t.byEndpoint {
			for e := range entries {
				c.drop(e)
			}
		}
		return nil
	})
	c.tenants.Put(scope, t)
	return nil
}

// Namespaces returns the namespaces that the Cache serves. A program without a resolver gives this
// method to Reap.
func (c *Cache) Namespaces() (names []string) {
	for name := range c.tenants.All() {
		names = append(names, name)
	}
	return names
}

// entryAt returns the entry that has address, or nil.
func (c *Cache) entryAt(address string) *cacheEntry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byAddress[address]
}

// Put caches an endpoint that needs no cold start, as last used at s.LastUsed. It does
// nothing unless the namespace of s.Function is served.
func (c *Cache) Put(s Service) {
	if s.Function == nil || s.Address == "" {
		return
	}
	t, isServed := c.tenants.Get(s.Function.Namespace)
	if !isServed {
		return
	}
	// Do fails only once the stop has begun, when nothing may be added.
	_ = t.scope.Do(context.Background(), func(context.Context) error {
		c.put(t, s, nil)
		return nil
	})
}

// put caches s, counts s.InUse as taken requests, and returns the entry's snapshot. If s's endpoint
// was evicted after since, put caches nothing and returns s. since may be nil.
func (c *Cache) put(t *cacheTenant, s Service, since *eviction) Service {
	t.mu.Lock()
	if wasEvictedAfter(since, s.Name) {
		t.mu.Unlock()
		return s
	}
	e, displaced := c.entryFor(t, s.Endpoint)
	fn := s.Function
	t.byEndpoint.add(e.Name, e)
	t.byFunction.add(fn.Name, e)
	known := e.functions[fn.Name]
	// A slow cold start must not replace a newer spec of its function.
	isOutdated := known != nil && known.UID == fn.UID && known.Generation > fn.Generation
	if !isOutdated {
		e.functions[fn.Name] = fn
	}
	e.taken += s.InUse
	e.lastUsed = due.Latest(e.lastUsed, s.LastUsed)
	added := e.service(fn.Name)
	t.mu.Unlock()

	// The displaced entry may be another tenant's, so t's lock had to be free first.
	if displaced != nil {
		displaced.tenant.mu.Lock()
		defer displaced.tenant.mu.Unlock()
		c.drop(displaced)
	}
	return added
}

// entryFor returns t's entry for endpoint, which it creates if need be. If another entry had the
// address, that is returned as displaced, for the caller to drop. t's lock is held.
func (c *Cache) entryFor(t *cacheTenant, endpoint Endpoint) (e, displaced *cacheEntry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.byAddress[endpoint.Address]
	isOwn := old != nil && old.tenant == t
	if isOwn && old.Endpoint == endpoint {
		// The entry keeps its requests in flight.
		return old, nil
	}
	e = &cacheEntry{Endpoint: endpoint, tenant: t, functions: map[string]*fission.Function{}}
	if isOwn {
		// Release takes only an address, so the old entry's requests will be released on the new
		// one.
		e.taken = old.taken
	}
	c.byAddress[endpoint.Address] = e
	return e, old
}

// find returns a served namespace's tenant, and the current version of one of its functions.
func (c *Cache) find(namespace, function string) (*cacheTenant, *fission.Function, error) {
	t, err := c.tenants.Find(namespace)
	if err != nil {
		return nil, nil, err
	}
	fn, err := c.shared.functions.Get(namespace, function)
	return t, fn, err
}

// Get returns the services of the function's current spec, most recently used
// first. The error is a NotFound if the function does not exist.
func (c *Cache) Get(namespace, function string) ([]Service, error) {
	t, fn, err := c.find(namespace, function)
	if err != nil {
		return nil, err
	}
	isOfOtherSpec := func(s Service) bool { return !adapter.SameSpec(s.Function, fn) }
	return slices.DeleteFunc(t.snapshot(function), isOfOtherSpec), nil
}

// Of is like Get, but returns the services of every spec that a function with this name has had,
// even if the function is gone. An executor type needs those to tell whether a Deployment is idle.
func (c *Cache) Of(namespace, function string) ([]Service, error) {
	t, err := c.tenants.Find(namespace)
	if err != nil {
		return nil, err
	}
	return t.snapshot(function), nil
}

// List returns all of a namespace's services, most recently used first.
func (c *Cache) List(namespace string) ([]Service, error) {
	t, err := c.tenants.Find(namespace)
	if err != nil {
		return nil, err
	}
	return t.snapshotOf(func() entriesByName { return t.byFunction }), nil
}

// snapshot returns the services of one function, most recently used first.
func (t *cacheTenant) snapshot(function string) []Service {
	return t.snapshotOf(func() entriesByName { return entriesByName{function: t.byFunction[function]} })
}

// snapshotOf returns the services of the entries that choose returns, most recently used first. It
// calls choose under t's lock.
func (t *cacheTenant) snapshotOf(choose func() entriesByName) (services []Service) {
	t.mu.Lock()
	for function, entries := range choose() {
		for e := range entries {
			s := e.service(function)
			s.ColdStarts = t.coldStarts[function]
			services = append(services, s)
		}
	}
	t.mu.Unlock()
	slices.SortFunc(services, func(a, b Service) int {
		return cmp.Or(
			b.LastUsed.Compare(a.LastUsed),
			cmp.Compare(a.Address, b.Address),
			cmp.Compare(a.Function.Name, b.Function.Name),
		)
	})
	return services
}
