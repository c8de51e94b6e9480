package executor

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

// evict does the work of Evict and EvictUnused, and reports whether it dropped s.
func (c *Cache) evict(s Service, onlyUnused bool) bool {
	e := c.entryAt(s.Address)
	if e == nil || e.Endpoint != s.Endpoint || s.Function == nil {
		return false
	}
	e.tenant.mu.Lock()
	defer e.tenant.mu.Unlock()
	if fn := e.functions[s.Function.Name]; fn == nil || fn.UID != s.Function.UID {
		return false
	}
	isUsed := e.inUse() > 0 || !e.lastUsed.Equal(s.LastUsed)
	if onlyUnused && isUsed {
		return false
	}
	c.remove(e, s.Function.Name)
	return true
}

// drop removes e from the Cache, with all of its functions. The lock of e's tenant is held.
func (c *Cache) drop(e *cacheEntry) {
	for function := range e.functions {
		c.remove(e, function)
	}
}

// remove takes one function off e, and removes e if that was its last. The lock of e's tenant is
// held.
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
