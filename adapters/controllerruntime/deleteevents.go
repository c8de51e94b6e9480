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

// add records that a handler is receiving the deletion of key, until remove is called.
func (d *deleteEvents) add(key client.ObjectKey) (remove func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.keys == nil {
		d.keys = map[client.ObjectKey]int{}
	}
	d.keys[key]++
	d.count.Add(1)
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.count.Add(-1)
		d.keys[key]--
		if d.keys[key] == 0 {
			delete(d.keys, key)
		}
	}
}

func (d *deleteEvents) has(key client.ObjectKey) bool {
	if d.count.Load() == 0 {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.keys[key] > 0
}
