package caches

import (
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A barrier says what the store must show before the writes to one object are in it. A wait for
// an event would not do, because a write may cause none, and a relist may swallow it.
type barrier struct {
	// at is the time of the oldest write that the store may lack, and oldest its value of reaches.
	at     time.Time
	oldest uint64

	// reaches is the revision of a version that the selectors accept, so its event is sure to come.
	reaches uint64
	// leaves is a revision at which the object is gone, or refused by the selectors. No event comes
	// for that unless the store has had the object.
	leaves uint64
	// wasCached says that the store has had it, so it cannot appear later in an older version.
	wasCached bool

	// Only the server can settle these two.
	mayBeSelected bool // at leaves, by a selector that cannot be applied here
	mayBeGone     bool // by a write whose answer had no revision, such as a deletion
}

// A verdict says what a read must do about a barrier.
type verdict int

const (
	passed verdict = iota
	// lingers lets a read go ahead, but the barrier must stay in case an older version turns up.
	passedForNow
	mustWait
	mustAsk
	unreadable
)

// judge takes the store's revision, and then whether it holds the object.
func (b barrier) judge(revision uint64, isCached bool) verdict {
	isBehind := revision < b.leaves
	switch {
	case revision < b.reaches:
		return mustWait
	case isCached && b.mayBeGone, !isCached && isBehind && b.mayBeSelected:
		return mustAsk
	case isCached && isBehind:
		return mustWait
	case !isCached && !b.wasCached && (isBehind || b.mayBeGone):
		return passedForNow
	}
	return passed
}

// resolvedBy returns b without its doubts.
func (b barrier) resolvedBy(answer serverState) barrier {
	b.mayBeSelected = false
	b.mayBeGone = false
	if answer.isFound {
		b.reaches = max(b.reaches, answer.revision)
		b.leaves = 0
	} else {
		b.leaves = max(b.leaves, answer.revision)
	}
	return b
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

// replace keeps a barrier that a later write has changed. next is nil to remove it.
func (all *barriers) replace(key client.ObjectKey, old barrier, next *barrier) {
	all.mu.Lock()
	defer all.mu.Unlock()
	byName := all.byNamespace[key.Namespace]
	switch {
	case byName[key.Name] != old:
	case next != nil:
		byName[key.Name] = *next
	case len(byName) > 1:
		delete(byName, key.Name)
	default:
		all.dropLocked(key.Namespace)
	}
}

// drop reports whether namespace had any.
func (all *barriers) drop(namespace string) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	hadAny := all.byNamespace[namespace] != nil
	all.dropLocked(namespace)
	return hadAny
}

func (all *barriers) dropLocked(namespace string) {
	delete(all.byNamespace, namespace)
	if len(all.byNamespace) == 0 { // a map never shrinks, and a visit to it costs what it once held
		all.byNamespace = nil
	}
}

func (all *barriers) has(key client.ObjectKey) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	_, has := all.byNamespace[key.Namespace][key.Name]
	return has
}

// each calls f under the lock, with those that a read of key must wait for. An empty name or
// namespace stands for all.
func (all *barriers) each(key client.ObjectKey, f func(client.ObjectKey, barrier)) {
	all.mu.Lock()
	defer all.mu.Unlock()
	visit := func(namespace string) {
		for name, b := range all.byNamespace[namespace] {
			f(client.ObjectKey{Namespace: namespace, Name: name}, b)
		}
	}
	switch {
	case key.Name != "":
		if b, ok := all.byNamespace[key.Namespace][key.Name]; ok {
			f(key, b)
		}
	case key.Namespace != "":
		visit(key.Namespace)
	default:
		for namespace := range all.byNamespace {
			visit(namespace)
		}
	}
}
