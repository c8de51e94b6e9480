package informerset

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/problems"
)

// Get returns the named object of key. Where a key's objects span namespaces, as a cluster's do,
// name is "namespace/name". The object is shared with other readers, and must not be changed.
//
// The error is a NotFound only if key has synced and has no such object.
// Otherwise it is ErrNotWatched, ErrNotSynced or the object's Transform error.
func (v *View[K, T]) Get(key K, name string) (obj T, err error) {
	objects, err := v.lockForRead(key)
	if err != nil {
		return obj, err
	}
	fullName, isUnambiguous := resolveName(objects, name)
	held, found, malformed := objects.Get(fullName)
	objects.RUnlock()
	switch {
	case !isUnambiguous:
		return obj, v.keyError(key, fmt.Errorf("they span namespaces, so ask for %q as namespace/name", name))
	case found:
		return held, nil
	case malformed != nil:
		return obj, v.keyError(key, fmt.Errorf("%s is malformed: %w", name, neverNotFound(malformed)))
	}
	return obj, apierrors.NewNotFound(v.resource, fullName.Name)
}

// resolveName adds the namespace of objects to a name that has none. That is ambiguous if they span
// namespaces. The store's lock is held.
func resolveName[T metav1.Object](objects *store.Store[T], name string) (_ store.Name, isUnambiguous bool) {
	if i := strings.IndexByte(name, '/'); i >= 0 {
		return store.Name{Namespace: name[:i], Name: name[i+1:]}, true
	}
	namespace, isOnly := objects.Namespace()
	return store.Name{Namespace: namespace, Name: name}, isOnly
}

// List returns key's objects in no order, or ErrNotWatched or ErrNotSynced. It
// leaves out an object that Transform has never accepted.
func (v *View[K, T]) List(key K) ([]T, error) {
	objects, err := v.lockForRead(key)
	if err != nil {
		return nil, err
	}
	defer objects.RUnlock()
	return objects.AppendTo([]T{}), nil
}

// ListAll returns the objects of all desired keys. It fails with ErrNotSynced
// until the source and every one of them have synced, while there is an object
// that Transform has never accepted, and at shutdown. While other replicas hold
// keys, the error also matches ErrHeldElsewhere. Use it where a missing
// object has consequences, as in a prune loop.
func (v *View[K, T]) ListAll() ([]T, error) {
	if v.closed.Load() {
		return nil, fmt.Errorf("%s: %w", v.topic, ErrNotWatched)
	}
	err := v.set.checkKeysKnown()
	objs, missing, malformed := v.collect()
	// The check is repeated, because a shutdown may have begun meanwhile.
	err = cmp.Or(err, v.set.checkKeysKnown())
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", v.topic, err)
	case len(missing) == 1:
		return nil, fmt.Errorf("%s: %w in key %v", v.topic, ErrNotSynced, missing[0])
	case len(missing) > 1:
		return nil, fmt.Errorf("%s: %w in %d keys, such as %v", v.topic, ErrNotSynced, len(missing), missing[0])
	case malformed != nil:
		return nil, fmt.Errorf("%s: %w", v.topic, notSynced(malformed))
	}
	return objs, nil
}

// ListSynced returns the objects of the desired keys that have synced, and the
// desired keys that have not. Use it to serve what can be served.
func (v *View[K, T]) ListSynced() (objs []T, missing []K) {
	// Malformed objects are left out without an error, because status shows them.
	objs, missing, _ = v.collect()
	return objs, missing
}

// collect returns the objects of the desired keys, and the keys that cannot be read. malformed is
// the error of one object that exists but is not in objs.
func (v *View[K, T]) collect() (objs []T, missing []K, malformed error) {
	for _, key := range v.set.desired() {
		_, objects := v.lockIfReadable(key)
		if objects == nil {
			if v.isFor(key) {
				missing = append(missing, key)
			}
			continue
		}
		objs = objects.AppendTo(objs)
		if malformed == nil {
			malformed = problems.About("an object is malformed", objects.MissingErr())
		}
		objects.RUnlock()
	}
	return objs, missing, malformed
}

// Check returns nil if List would return all of key's objects. Otherwise it returns the
// error of List, or ErrNotSynced for an object that Transform has never accepted.
func (v *View[K, T]) Check(key K) error {
	objects, err := v.lockForRead(key)
	if err != nil {
		return err
	}
	defer objects.RUnlock()
	if malformed := objects.MissingErr(); malformed != nil {
		return v.keyError(key, notSynced(problems.About("an object is malformed", malformed)))
	}
	return nil
}

// Wait blocks until this kind has synced or failed in key, or ctx ends. Use it before the first
// read of a kind that is Optional, or was declared while key ran. It does not wait for a key that
// is not up.
//
// It returns what a read would then: nil, ErrNotWatched or ErrNotSynced. If ctx ends first, the
// error is ErrNotSynced, and wraps that of ctx.
func (v *View[K, T]) Wait(ctx context.Context, key K) error {
	if s := v.stream(key); s != nil && s.run.hasSynced() {
		isGivenUp := func() bool { return v.set.tolerant && s.state.Load() == delayed }
		if err := s.awaitFirstAttempt(ctx, isGivenUp); err != nil {
			return v.keyError(key, notSynced(err))
		}
	}
	objects, err := v.lockForRead(key)
	if err == nil {
		objects.RUnlock()
	}
	return err
}

// lockForRead returns key's store with its read lock held, or the error of a read.
func (v *View[K, T]) lockForRead(key K) (*store.Store[T], error) {
	_, objects := v.lockIfReadable(key)
	if objects == nil {
		return nil, v.readError(key)
	}
	return objects, nil
}

// lockIfReadable returns key's stream, and its store with the read lock held. It falls back on what
// Freeze has retained. Both are nil if key cannot be read.
func (v *View[K, T]) lockIfReadable(key K) (*stream[K, T], *store.Store[T]) {
	if s := v.stream(key); s != nil && s.isReadable() {
		objects := s.lockStore()
		// A stream that has stopped meanwhile may have released its objects, and would seem empty.
		if s.isReadable() {
			return s, objects
		}
		objects.RUnlock()
	}
	if last, _ := v.frozenKey(key); last.objects != nil {
		last.objects.RLock()
		return last.stream, last.objects
	}
	return nil, nil
}

// readError returns the error for a read of a key that cannot be read.
func (v *View[K, T]) readError(key K) error {
	if _, wasDesired := v.frozenKey(key); wasDesired {
		return v.keyError(key, ErrNotSynced)
	}
	if v.closed.Load() || !v.isFor(key) {
		return v.keyError(key, ErrNotWatched)
	}
	if s := v.stream(key); s != nil {
		if reason := s.trouble(); reason != nil {
			return v.keyError(key, notSynced(reason))
		}
		if reason := s.run.whyAborted(); reason != nil && v.set.isDesired(key) {
			return v.keyError(key, notSynced(reason))
		}
	}
	return v.keyError(key, v.set.whyUnreadable(key))
}

func (v *View[K, T]) keyError(key K, err error) error {
	return fmt.Errorf("%s of key %v: %w", v.topic, key, err)
}
