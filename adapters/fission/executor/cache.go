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
	shared   *Shared
	isUsable func(Service) bool // It may be nil.
	tenants  kit.Values[string, *cacheTenant]

	mu        sync.Mutex // taken after a tenant's, and never for long
	byAddress map[string]*cacheEntry
}

type cacheTenant struct {
	scope *lifecycle.Scope[string]

	mu         sync.Mutex // guards its entries too
	byFunction entriesByName
	byEndpoint entriesByName
	coldStarts map[string]int // It is nil until the first cold start.
	// lastEviction is nil until then too.
	lastEviction *eviction
}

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
	// Requests in flight. They are apart, so that a Release too many ends no Acquire.
	taken, acquired int
}

func (e *cacheEntry) service(function string) Service {
	return Service{Endpoint: e.Endpoint, Function: e.functions[function], LastUsed: e.lastUsed, InUse: e.inUse()}
}

// NewCache returns a Cache for an executor type of your own; the three here
// bring theirs. Register it after shared.
func NewCache(shared *Shared) *Cache {
	return &Cache{shared: shared, byAddress: map[string]*cacheEntry{}}
}

// Only makes Take skip the services that isUsable refuses, and returns c. Call it before
// c is used. isUsable runs under a lock, and must not call c.
func (c *Cache) Only(isUsable func(Service) bool) *Cache {
	c.isUsable = isUsable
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

// Namespaces returns those that are served. Without a resolver, give it to Reap.
func (c *Cache) Namespaces() (names []string) {
	for name := range c.tenants.All() {
		names = append(names, name)
	}
	return names
}

func (c *Cache) at(address string) *cacheEntry {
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

// put caches s, and counts its InUse as taken. It caches nothing if the endpoint was
// evicted after since, which may be nil.
func (c *Cache) put(t *cacheTenant, s Service, since *eviction) Service {
	t.mu.Lock()
	if since.isFollowedBy(s.Name) {
		t.mu.Unlock()
		return s
	}
	e, displaced := c.entryFor(t, s.Endpoint)
	fn := s.Function
	t.byEndpoint.add(e.Name, e)
	t.byFunction.add(fn.Name, e)
	known := e.functions[fn.Name]
	isOvertaken := known != nil && known.UID == fn.UID && known.Generation > fn.Generation
	if !isOvertaken {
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

// entryFor also returns the entry that has lost the address, if any. t's lock is held.
func (c *Cache) entryFor(t *cacheTenant, endpoint Endpoint) (e, displaced *cacheEntry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.byAddress[endpoint.Address]
	isOwn := old != nil && old.tenant == t
	if isOwn && old.Endpoint == endpoint {
		return old, nil // It keeps its requests in flight.
	}
	e = &cacheEntry{Endpoint: endpoint, tenant: t, functions: map[string]*fission.Function{}}
	if isOwn {
		e.taken = old.taken // Their Releases come by address.
	}
	c.byAddress[endpoint.Address] = e
	return e, old
}

// drop and remove need the lock of e's tenant.
func (c *Cache) drop(e *cacheEntry) {
	for function := range e.functions {
		c.remove(e, function)
	}
}

func (c *Cache) remove(e *cacheEntry, function string) {
	e.tenant.byFunction.remove(function, e)
	delete(e.functions, function)
	if len(e.functions) > 0 {
		return
	}
	e.tenant.byEndpoint.remove(e.Name, e)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byAddress[e.Address] == e {
		delete(c.byAddress, e.Address)
	}
}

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
	return slices.DeleteFunc(t.snapshot(function), func(s Service) bool { return !adapter.SameSpec(s.Function, fn) }), nil
}

// Of is Get for every spec that the name has had, also of a function that is gone.
// An executor type needs those to tell whether a Deployment is idle.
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

func (t *cacheTenant) snapshot(function string) []Service {
	return t.snapshotOf(func() entriesByName { return entriesByName{function: t.byFunction[function]} })
}

// snapshotOf calls choose under the lock.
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
		return cmp.Or(b.LastUsed.Compare(a.LastUsed), cmp.Compare(a.Address, b.Address), cmp.Compare(a.Function.Name, b.Function.Name))
	})
	return services
}

// EvictEndpoint drops the services of the Pod or Deployment with this name, and reports
// whether there were any. An executor type calls it when it sees that object go. A cold
// start that is in flight will not cache it either.
func (c *Cache) EvictEndpoint(namespace, name string) (evicted bool) {
	t, isServed := c.tenants.Get(namespace)
	if !isServed {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.noteEviction(name)
	for e := range t.byEndpoint[name] {
		c.drop(e)
		evicted = true
	}
	return evicted
}

// Evict drops s, such as one that has stopped answering. It leaves alone another
// service that has taken its address since.
func (c *Cache) Evict(s Service) { c.evict(s, false) }

// EvictUnused is Evict unless s is in use, or has been since the snapshot. It
// reports whether it evicted.
func (c *Cache) EvictUnused(s Service) bool { return c.evict(s, true) }

func (c *Cache) evict(s Service, onlyUnused bool) bool {
	e := c.at(s.Address)
	if e == nil || e.Endpoint != s.Endpoint || s.Function == nil {
		return false
	}
	e.tenant.mu.Lock()
	defer e.tenant.mu.Unlock()
	if fn := e.functions[s.Function.Name]; fn == nil || fn.UID != s.Function.UID {
		return false
	}
	if onlyUnused && (e.inUse() > 0 || !e.lastUsed.Equal(s.LastUsed)) {
		return false
	}
	c.remove(e, s.Function.Name)
	return true
}
