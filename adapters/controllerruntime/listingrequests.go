package controllerruntime

import (
	"maps"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// listingRequests are a controller's requests whose last reconcile listed across namespaces. They run
// again when the tenants change. The zero value is ready to use.
//
// The reconcile of a deleted object may list too, so such requests would pile up as objects come and
// go. Only the last of each namespace is kept, which is enough to build a shared result again.
type listingRequests[R comparable] struct {
	mu sync.Mutex
	// live has the requests that have listed, and are not for a deleted object.
	live map[R]bool
	// lastDeleted has, by namespace, the last request that has listed and is for a deleted object.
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

// markDeleted adds req to l.deleted. The caller holds l.mu.
func (l *listingRequests[R]) markDeleted(namespace string, req R) {
	if l.deleted == nil {
		l.deleted = map[string]map[R]bool{}
	}
	if l.deleted[namespace] == nil {
		l.deleted[namespace] = map[R]bool{}
	}
	l.deleted[namespace][req] = true
}

// begin is called before each reconcile of req. It forgets the request, since this reconcile may not
// list.
func (l *listingRequests[R]) begin(req R) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.live, req)
}

// add records that the reconcile of req lists across namespaces. If req was queued for a deletion, add
// calls exists, without the lock, to ask whether an object of any kind still has that name, as an
// owner often has its child's. If so, the request counts as live.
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

// finish is called after a reconcile that is not requeued. The request is then no longer queued for a
// deletion.
func (l *listingRequests[R]) finish(namespace string, req R) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.deleted[namespace], req)
	if len(l.deleted[namespace]) == 0 {
		delete(l.deleted, namespace)
	}
}

// take returns the requests to run again. It forgets them until they have listed again, so that a
// burst of changes queues each once.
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

// forget drops the requests for the deleted objects of a tenant that has left.
func (l *listingRequests[R]) forget(namespace string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.deleted, namespace)
	delete(l.lastDeleted, namespace)
}

// objectOf returns the object that req names. It reports false for a request type of the user's.
func objectOf[R comparable](req R) (client.ObjectKey, bool) {
	named, ok := any(req).(reconcile.Request)
	return named.NamespacedName, ok
}
