package packed

import (
	"sync"
	"weak"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// recent has the objects that were last packed or shared, so that the indexes and handlers of an
// event do not each decode it. It is weak, so the next garbage collection frees them.
type recent struct {
	mu   sync.Mutex
	ring weak.Pointer[ring]
}

// A ring holds the last entries. next is the index of the oldest, which is overwritten next.
type ring struct {
	entries [32]entry
	next    int
}

type entry struct {
	packed *object
	whole  client.Object
}

// get returns the whole object for packed, or nil if it is not there.
func (r *recent) get(packed *object) client.Object {
	r.mu.Lock()
	defer r.mu.Unlock()
	ring := r.ring.Value()
	if ring == nil {
		return nil
	}
	for i := range ring.entries {
		if ring.entries[i].packed == packed {
			return ring.entries[i].whole
		}
	}
	return nil
}

func (r *recent) put(packed *object, whole client.Object) {
	r.mu.Lock()
	defer r.mu.Unlock()
	current := r.ring.Value()
	if current == nil {
		current = &ring{}
		r.ring = weak.Make(current)
	}
	current.entries[current.next] = entry{packed: packed, whole: whole}
	current.next = (current.next + 1) % len(current.entries)
}
