package kit

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tenure/tenure/lifecycle"
)

// owners are the Lifecycles that drive a subscriber. Reading them takes no lock, because each change
// replaces the list.
type owners[K comparable] struct {
	mu    sync.Mutex // for writers
	bound atomic.Pointer[[]*lifecycle.Lifecycle[K]]
}

// bind adds l to the owners. It forgets those that have shut down, as l takes their place.
func (o *owners[K]) bind(l *lifecycle.Lifecycle[K]) {
	// Values.Put binds at every start, so the usual case takes no lock.
	if slices.Contains(o.all(), l) {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if slices.Contains(o.all(), l) {
		return
	}
	hasShutDown := func(owner *lifecycle.Lifecycle[K]) bool { return owner.Health().ShutDown }
	bound := slices.DeleteFunc(slices.Clone(o.all()), hasShutDown)
	bound = append(bound, l)
	o.bound.Store(&bound)
}

// all returns the owners. The caller must not change the slice.
func (o *owners[K]) all() []*lifecycle.Lifecycle[K] {
	if bound := o.bound.Load(); bound != nil {
		return slices.Clip(*bound)
	}
	return nil
}
