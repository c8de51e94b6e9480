package caches

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure/tenure/informerset"
)

// writePatience is how long reads wait for a write. It counts from the write, so that a watch
// which is stuck does not slow down every read.
const writePatience = 10 * time.Second

// ErrBehind is the error of a read whose cache has not seen a write in time. It names no tenant.
var ErrBehind = fmt.Errorf("%w: the cache has not seen a write of this process for %v", informerset.ErrNotSynced, writePatience)

// A barrier says what the store must show before the writes to one object are in it. A wait for
// an event would not do, because a write may cause none, and a relist may swallow it.
type barrier struct {
	// at is the time of the oldest write that the store may lack, and oldest its value of reaches.
	at     time.Time
	oldest uint64
	uid    types.UID // empty if unknown

	// reaches is the revision of a version that the selectors accept, so its event is sure to come.
	reaches uint64
	// leaves is that of a later version which they may refuse. No event comes for that unless the
	// store holds the object.
	leaves uint64

	fate fate
}

// A fate says how far the object's deletion has come. Each includes those before it.
type fate uint8

const (
	alive fate = iota
	deleted
	forced // deleted without a grace period
	gone
)

// isPassed takes the store's revision, and then its object, which is nil if it has none.
func (b barrier) isPassed(revision uint64, held client.Object) bool {
	switch {
	case revision < b.reaches:
		return false
	case held == nil:
		return true
	case revision < b.leaves:
		return false
	case b.fate == alive:
		return true
	}
	isAnother := b.uid != "" && held.GetUID() != "" && held.GetUID() != b.uid
	return isAnother || b.showsDeletion(held)
}

// showsDeletion is true of an object that is being deleted, and does not go at once.
func (b barrier) showsDeletion(held client.Object) bool {
	grace := held.GetDeletionGracePeriodSeconds()
	switch {
	case held.GetDeletionTimestamp() == nil, b.fate == gone:
		return false
	case grace == nil: // as for a namespace
		return true
	case *grace > 0:
		return b.fate != forced
	}
	return len(held.GetFinalizers()) > 0
}

// barriers are those of one part. The zero value is empty.
type barriers struct {
	mu          sync.Mutex
	byNamespace map[string]map[string]barrier
}

// change calls edit with an object's barrier, or with a new one. It takes the store's revision.
func (all *barriers) change(key client.ObjectKey, revision uint64, edit func(*barrier)) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byNamespace == nil {
		all.byNamespace = map[string]map[string]barrier{}
	}
	if all.byNamespace[key.Namespace] == nil {
		all.byNamespace[key.Namespace] = map[string]barrier{}
	}
	b := all.byNamespace[key.Namespace][key.Name]
	edit(&b)
	if revision >= b.oldest {
		b.at = time.Now()
		b.oldest = b.reaches
	}
	all.byNamespace[key.Namespace][key.Name] = b
}

// remove keeps a barrier that a later write has changed.
func (all *barriers) remove(key client.ObjectKey, passed barrier) {
	all.mu.Lock()
	defer all.mu.Unlock()
	byName := all.byNamespace[key.Namespace]
	if byName[key.Name] == passed {
		delete(byName, key.Name)
	}
	if len(byName) == 0 {
		delete(all.byNamespace, key.Namespace)
	}
	if len(all.byNamespace) == 0 {
		all.byNamespace = nil
	}
}

// before returns those that a read of key must wait for. An empty name or namespace stands for all.
func (all *barriers) before(key client.ObjectKey) (found map[client.ObjectKey]barrier) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.byNamespace) == 0 {
		return nil
	}
	found = map[client.ObjectKey]barrier{}
	namespaces := map[string]map[string]barrier{key.Namespace: all.byNamespace[key.Namespace]}
	if key.Name != "" {
		if b, ok := namespaces[key.Namespace][key.Name]; ok {
			found[key] = b
		}
		return found
	}
	if key.Namespace == "" {
		namespaces = all.byNamespace
	}
	for namespace, byName := range namespaces {
		for name, b := range byName {
			found[client.ObjectKey{Namespace: namespace, Name: name}] = b
		}
	}
	return found
}

// keyOf returns the View's key for the objects of namespace.
func (p *part) keyOf(namespace string) string {
	if p.key != "" {
		return p.key
	}
	return namespace
}

// held returns nil for an object that the store lacks, and an error if it cannot be read.
func (p *part) held(object client.ObjectKey) (client.Object, error) {
	obj, err := p.view.Get(p.keyOf(object.Namespace), p.nameOf(object.Namespace, object.Name))
	if err == nil {
		return obj, nil
	}
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return nil, p.whyUnread(p.keyOf(object.Namespace)) // that is nil for a malformed object
}

// look removes a barrier that the store has passed. It returns the revision that it has looked at.
func (p *part) look(object client.ObjectKey, b barrier) (isPassed bool, revision uint64, unread error) {
	revision = p.view.Revision(p.keyOf(object.Namespace))
	held, unread := p.held(object)
	isPassed = unread == nil && b.isPassed(revision, held)
	if isPassed {
		p.barriers.remove(object, b)
	}
	return isPassed, revision, unread
}

// await blocks until the store has passed b, or b is overdue, or ctx ends. It reports false at once
// if the store cannot be read.
func (p *part) await(ctx context.Context, object client.ObjectKey, b barrier) (isReadable bool, err error) {
	patient, cancel := context.WithDeadline(ctx, b.at.Add(writePatience))
	defer cancel()
	for {
		isPassed, revision, unread := p.look(object, b)
		if isPassed || unread != nil {
			return isPassed, nil
		}
		switch err := p.view.WaitForChange(patient, p.keyOf(object.Namespace), revision); {
		case errors.Is(err, informerset.ErrNotSynced), errors.Is(err, informerset.ErrNotWatched):
			return false, nil
		case err != nil && ctx.Err() != nil:
			return true, err
		case err != nil:
			return true, ErrBehind
		}
	}
}
