package controllerruntime

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// listers are a controller's requests whose last reconcile listed across namespaces. The zero value
// is ready to use.
//
// The reconcile of a deleted object may list too, so such requests would pile up as objects come and
// go. Only the last of each namespace is kept, which is enough to build a shared result again.
type listingRequests[R comparable] struct {
	mu          sync.Mutex
	live        map[R]bool
	lastDeleted map[string]R
	// deleted has, by namespace, the requests that are queued for an object's deletion.
	deleted map[string]map[R]bool
}

// onDeletionQueued is called when req is queued for the deletion of the very object that it names.
func (l *listingRequests[R]) onDeletionQueued(namespace string, req R) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.markDeleted(namespace, req)
}

func (l *listingRequests[R]) markDeleted(namespace string, req R) {
	if l.deleted == nil {
		l.deleted = map[string]map[R]bool{}
	}
	if l.deleted[namespace] == nil {
		l.deleted[namespace] = map[R]bool{}
	}
	l.deleted[namespace][req] = true
}

// begin is called before each reconcile, which may no longer list.
func (l *listingRequests[R]) begin(req R) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.live, req)
}

// add notes a List. exists is asked, without the lock, whether an object of any kind has the name
// of one that was deleted, as an owner often has its child's.
func (l *listingRequests[R]) add(namespace string, req R, exists func() bool) {
	l.mu.Lock()
	isDeleted := l.deleted[namespace][req]
	l.mu.Unlock()
	isDeleted = isDeleted && !exists()

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.live == nil {
		l.live = map[R]bool{}
	}
	if l.lastDeleted == nil {
		l.lastDeleted = map[string]R{}
	}
	if isDeleted {
		l.lastDeleted[namespace] = req
	} else {
		l.live[req] = true
	}
}

// finish is called after a reconcile that is not requeued.
func (l *listingRequests[R]) finish(namespace string, req R) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.deleted[namespace], req)
	if len(l.deleted[namespace]) == 0 {
		delete(l.deleted, namespace)
	}
}

// take forgets them until they have listed again, so that a burst of changes queues each once.
func (l *listingRequests[R]) take() []R {
	l.mu.Lock()
	defer l.mu.Unlock()
	for namespace, req := range l.lastDeleted {
		l.markDeleted(namespace, req)
	}
	requests := slices.AppendSeq(slices.Collect(maps.Keys(l.live)), maps.Values(l.lastDeleted))
	l.live, l.lastDeleted = nil, nil
	return requests
}

func (l *listingRequests[R]) forget(namespace string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.deleted, namespace)
	delete(l.lastDeleted, namespace)
}

// objectOf returns the object that req names, unless it is of a type of the user's.
func objectOf[R comparable](req R) (client.ObjectKey, bool) {
	named, ok := any(req).(reconcile.Request)
	return named.NamespacedName, ok
}

// vanishing has the objects whose delete event a handler is receiving. The zero value is ready to use.
type deleteEvents struct {
	count atomic.Int32 // spares most requests the lock
	mu    sync.Mutex
	keys  map[client.ObjectKey]int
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
