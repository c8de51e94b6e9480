package executor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tenure/tenure/adapters/fission"
	"github.com/tenure/tenure/adapters/fission/internal/adapter"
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
	// InUse counts the calls of Acquire that have not been released.
	InUse int
	// ColdStarts counts the calls of Add in flight for the function. Only Get and
	// List set it.
	ColdStarts int
}

// A Cache is one executor type's function service cache. A namespace's entries
// go when it stops, and none can be added afterwards. It is safe for concurrent
// use. Methods that take a namespace fail with informerset.ErrNotWatched or
// ErrNotSynced unless it is served.
type Cache struct {
	shared  *Shared
	tenants kit.Values[string, *cacheTenant]

	mu        sync.Mutex
	byAddress map[string]*cacheEntry
}

type cacheTenant struct {
	scope *lifecycle.Scope[string]
	// By function name, and guarded by the Cache's lock.
	byFunction map[string][]*cacheEntry
	coldStarts map[string]int
}

// A cacheEntry is one endpoint. It has several functions if it is the pod of an
// "infinite" Environment.
type cacheEntry struct {
	Endpoint
	tenant    *cacheTenant
	functions map[string]*fission.Function
	lastUsed  time.Time
	inUse     int
}

func (e *cacheEntry) service(function string) Service {
	return Service{Endpoint: e.Endpoint, Function: e.functions[function], LastUsed: e.lastUsed, InUse: e.inUse}
}

// NewCache returns a Cache for an executor type of your own; the three here
// bring theirs. Register it after shared.
func NewCache(shared *Shared) *Cache {
	return &Cache{shared: shared, byAddress: map[string]*cacheEntry{}}
}

// Bind implements lifecycle.Binder.
func (c *Cache) Bind(l *lifecycle.Lifecycle[string]) { c.tenants.Bind(l) }

// Start implements lifecycle.Subscriber.
func (c *Cache) Start(_ context.Context, scope *lifecycle.Scope[string]) error {
	if c.shared == nil {
		return lifecycle.Permanent(errors.New("executor: the Cache has no shared watches"))
	}
	t := &cacheTenant{scope: scope, byFunction: map[string][]*cacheEntry{}, coldStarts: map[string]int{}}
	scope.Defer(func(context.Context) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, entries := range t.byFunction {
			for _, e := range entries {
				delete(c.byAddress, e.Address)
			}
		}
		clear(t.byFunction)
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

// Add runs a cold start, or an adoption, and caches its endpoint. create gets
// the function's current version, and runs inside the namespace's scope: the
// stop cancels it and waits, so a late result cannot reach the name's next
// tenant. Once the stop has begun, the error may be lifecycle.ErrStopped.
//
// Functions may share an endpoint, and then share its use. Another endpoint that
// had the same address is dropped.
func (c *Cache) Add(
	ctx context.Context, namespace, function string, create func(context.Context, *fission.Function) (Endpoint, error),
) (added Service, err error) {
	if create == nil {
		return Service{}, errors.New("executor: create is nil")
	}
	t, err := c.tenants.Find(namespace)
	if err != nil {
		return Service{}, err
	}
	err = t.scope.Do(ctx, func(ctx context.Context) error {
		fn, err := c.shared.functions.Get(namespace, function)
		if err != nil {
			return err
		}
		c.countColdStart(t, function, 1)
		defer c.countColdStart(t, function, -1)
		endpoint, err := create(ctx, fn)
		if err != nil {
			return err
		}
		if endpoint.Address == "" {
			return errors.New("executor: the endpoint has no address")
		}
		added = c.put(t, fn, endpoint)
		return nil
	})
	return added, err
}

func (c *Cache) countColdStart(t *cacheTenant, function string, delta int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.coldStarts[function] += delta; t.coldStarts[function] == 0 {
		delete(t.coldStarts, function)
	}
}

func (c *Cache) put(t *cacheTenant, fn *fission.Function, endpoint Endpoint) Service {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.byAddress[endpoint.Address]
	// The same endpoint keeps its entry, and with it the requests in flight.
	if e != nil && (e.tenant != t || e.Endpoint != endpoint) {
		for function := range e.functions {
			c.remove(e, function)
		}
		e = nil
	}
	if e == nil {
		e = &cacheEntry{Endpoint: endpoint, tenant: t, functions: map[string]*fission.Function{}}
		c.byAddress[endpoint.Address] = e
	}
	if known := e.functions[fn.Name]; known == nil {
		t.byFunction[fn.Name] = append(t.byFunction[fn.Name], e)
	} else if known.UID == fn.UID && known.Generation > fn.Generation {
		fn = known // a slow cold start was overtaken
	}
	e.functions[fn.Name], e.lastUsed = fn, time.Now()
	return e.service(fn.Name)
}

func (c *Cache) remove(e *cacheEntry, function string) {
	if delete(e.functions, function); len(e.functions) == 0 {
		delete(c.byAddress, e.Address)
	}
	byFunction := e.tenant.byFunction
	byFunction[function] = slices.DeleteFunc(byFunction[function], func(other *cacheEntry) bool { return other == e })
	if len(byFunction[function]) == 0 {
		delete(byFunction, function)
	}
}

// Get returns the services of the function's current spec, most recently used
// first. The error is a NotFound if the function does not exist.
func (c *Cache) Get(namespace, function string) ([]Service, error) {
	t, err := c.tenants.Find(namespace)
	if err != nil {
		return nil, err
	}
	fn, err := c.shared.functions.Get(namespace, function)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(t.snapshot(function), func(s Service) bool { return !adapter.SameSpec(s.Function, fn) }), nil
}

// List returns all of a namespace's services, most recently used first.
func (c *Cache) List(namespace string) ([]Service, error) {
	t, err := c.tenants.Find(namespace)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return t.snapshot(slices.Collect(maps.Keys(t.byFunction))...), nil
}

func (t *cacheTenant) snapshot(functions ...string) (services []Service) {
	for _, function := range functions {
		for _, e := range t.byFunction[function] {
			s := e.service(function)
			s.ColdStarts = t.coldStarts[function]
			services = append(services, s)
		}
	}
	slices.SortFunc(services, func(a, b Service) int {
		return cmp.Or(b.LastUsed.Compare(a.LastUsed), cmp.Compare(a.Address, b.Address), cmp.Compare(a.Function.Name, b.Function.Name))
	})
	return services
}

// Acquire marks the service at address as in use, by a request or a websocket,
// until release. The reaper spares it meanwhile, and counts its idle time from
// the release. ok is false, and release does nothing, for an unknown address.
func (c *Cache) Acquire(address string) (release func(), ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.byAddress[address]
	if e == nil {
		return func() {}, false
	}
	e.inUse++
	e.lastUsed = time.Now()
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		e.inUse--
		e.lastUsed = time.Now()
	}), true
}

// Evict drops s, such as one that has stopped answering. It leaves alone another
// service that has taken its address since.
func (c *Cache) Evict(s Service) { c.evict(s, false) }

// EvictUnused is Evict unless s is in use, or has been since the snapshot. It
// reports whether it evicted.
func (c *Cache) EvictUnused(s Service) bool { return c.evict(s, true) }

func (c *Cache) evict(s Service, onlyUnused bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.byAddress[s.Address]
	if e == nil || e.Endpoint != s.Endpoint || s.Function == nil {
		return false
	}
	if fn := e.functions[s.Function.Name]; fn == nil || fn.UID != s.Function.UID {
		return false
	}
	if onlyUnused && (e.inUse > 0 || !e.lastUsed.Equal(s.LastUsed)) {
		return false
	}
	c.remove(e, s.Function.Name)
	return true
}
