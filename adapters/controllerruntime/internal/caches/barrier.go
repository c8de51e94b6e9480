package caches

import (
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A barrier says what the store must show before the writes to one object are in it. A wait for
// an event would not do, because a write may cause none, and a relist may swallow it.
type barrier struct {
	// at is the time of the oldest write that the store may lack.
	at time.Time
	// oldest is what reaches was after that write.
	oldest uint64

	// reaches is a revision that the store must reach. It is that of a version which the selectors
	// accept, so its event is sure to come.
	reaches uint64
	// leaves is a revision at which the object is gone, or refused by the selectors. No event comes
	// for that unless the store has had the object.
	leaves uint64
	// wasCached says that the store has had the object, so it cannot appear later in an older version.
	wasCached bool

	// mayBeSelected says that a selector which only the server can apply may accept the object at
	// leaves.
	mayBeSelected bool
	// mayBeGone says that a write whose response had no new revision, such as a deletion, may have
	// removed the object. Only the server can tell.
	mayBeGone bool
}

// A verdict says what a read must do about a barrier.
type verdict int

const (
	// passed says that the store has the writes, so the barrier can go.
	passed verdict = iota
	// passedForNow lets a read go ahead, but the barrier must stay in case an older version arrives.
	passedForNow
	// mustWait says that an event has yet to come.
	mustWait
	// mustAsk says that only the server knows whether an event has yet to come.
	mustAsk
	// unreadable says that the store cannot be read, so the read fails by itself.
	unreadable
)

// blocks reports whether a read cannot go ahead yet.
func (v verdict) blocks() bool { return v == mustWait || v == mustAsk }

// judge returns the verdict for a store at revision. isCached says whether the store has the object,
// and must have been read after the revision.
func (b barrier) judge(revision uint64, isCached bool) verdict {
	if revision < b.reaches {
		return mustWait
	}
	isBehind := revision < b.leaves
	if isCached {
		switch {
		case b.mayBeGone:
			return mustAsk
		case isBehind:
			return mustWait
		}
		return passed
	}
	mayHaveLeft := isBehind || b.mayBeGone
	switch {
	case isBehind && b.mayBeSelected:
		return mustAsk
	case mayHaveLeft && !b.wasCached:
		return passedForNow
	}
	return passed
}

// resolvedBy returns b with the server's answer in place of mayBeSelected and mayBeGone.
func (b barrier) resolvedBy(state serverState) barrier {
	b.mayBeSelected = false
	b.mayBeGone = false
	if state.isFound {
		b.reaches = max(b.reaches, state.revision)
		b.leaves = 0
	} else {
		b.leaves = max(b.leaves, state.revision)
	}
	return b
}

// barriers are those of one part, by namespace and name. The zero value is empty.
type barriers struct {
	mu          sync.Mutex
	byNamespace map[string]map[string]barrier
}

// change calls edit, under the lock, with an object's barrier or with a new one. revision is the
// store's. If the store has the oldest write so far, the barrier's age counts from now.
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

// replace puts next in place of an object's barrier, or removes that if next is nil. It does nothing
// unless the barrier still equals old, since a later write may have changed it.
func (all *barriers) replace(key client.ObjectKey, old barrier, next *barrier) {
	all.mu.Lock()
	defer all.mu.Unlock()
	byName := all.byNamespace[key.Namespace]
	if byName[key.Name] != old {
		return
	}
	switch {
	case next != nil:
		byName[key.Name] = *next
	case len(byName) > 1:
		delete(byName, key.Name)
	default:
		all.dropLocked(key.Namespace)
	}
}

// drop removes the barriers of namespace, and reports whether it had any.
func (all *barriers) drop(namespace string) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	hadAny := all.byNamespace[namespace] != nil
	all.dropLocked(namespace)
	return hadAny
}

func (all *barriers) dropLocked(namespace string) {
	delete(all.byNamespace, namespace)
	if len(all.byNamespace) == 0 {
		// A map never shrinks, and ranging over it costs as much as when it was full.
		all.byNamespace = nil
	}
}

func (all *barriers) has(key client.ObjectKey) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	_, has := all.byNamespace[key.Namespace][key.Name]
	return has
}

// each calls f, under the lock, with each barrier that a read of key must wait for. An empty name or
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
