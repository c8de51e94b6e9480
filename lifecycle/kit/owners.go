package kit

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tenure/tenure/lifecycle"
)

// owners are the Lifecycles that drive a subscriber.
type owners[K comparable] struct {
	mu    sync.Mutex // for writers
	bound atomic.Pointer[[]*lifecycle.Lifecycle[K]]
}

// bind also forgets those that have shut down, as l takes their place.
func (o *owners[K]) bind(l *lifecycle.Lifecycle[K]) {
	if slices.Contains(o.all(), l) { // as at every start of a key but the first
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if slices.Contains(o.all(), l) {
		return
	}
	bound := append(slices.DeleteFunc(slices.Clone(o.all()), func(l *lifecycle.Lifecycle[K]) bool { return l.Health().ShutDown }), l)
	o.bound.Store(&bound)
}

func (o *owners[K]) all() []*lifecycle.Lifecycle[K] {
	if bound := o.bound.Load(); bound != nil {
		return slices.Clip(*bound)
	}
	return nil
}
