package standalone

import (
	"slices"
	"sync"

	"github.com/tenure/tenure/lifecycle"
)

// Owners are the Lifecycles that drive a subscriber. The zero value is ready to use.
type Owners[K comparable] struct {
	mu         sync.Mutex
	lifecycles []*lifecycle.Lifecycle[K]
}

// Bind notes a Lifecycle that the subscriber is registered on.
func (o *Owners[K]) Bind(l *lifecycle.Lifecycle[K]) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !slices.Contains(o.lifecycles, l) {
		o.lifecycles = append(slices.Clip(o.lifecycles), l)
	}
}

// Lifecycles returns those that were bound.
func (o *Owners[K]) Lifecycles() []*lifecycle.Lifecycle[K] {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.lifecycles
}

// MayWant reports whether key is wanted, or a source has yet to say.
func (o *Owners[K]) MayWant(key K) bool {
	return slices.ContainsFunc(o.Lifecycles(), func(l *lifecycle.Lifecycle[K]) bool {
		synced := l.Health().Synced // first: the key may be added just before the source syncs
		status, _ := l.Status(key)
		return status.Wanted || !synced
	})
}
