package controllerruntime

import (
	"sync"
	"sync/atomic"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// deleteEvents holds the objects whose delete event a handler is receiving just now. The zero value is
// ready to use.
type deleteEvents struct {
	count atomic.Int32 // the sum of keys, which lets has skip the lock when it is zero
	mu    sync.Mutex
	keys  map[client.ObjectKey]int // how many handlers are receiving each
}

func (v *deleteEvents) add(key client.ObjectKey) (remove func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.keys == nil {
		v.keys = map[client.ObjectKey]int{}
	}
	v.keys[key]++
	v.count.Add(1)
	return func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.count.Add(-1)
		v.keys[key]--
		if v.keys[key] == 0 {
			delete(v.keys, key)
		}
	}
}

func (v *deleteEvents) has(key client.ObjectKey) bool {
	if v.count.Load() == 0 {
		return false
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.keys[key] > 0
}
