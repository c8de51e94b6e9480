package informerset

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/problems"
)

// Get returns the named object of key. Where a key's objects span namespaces,
// as a cluster's do, name is "namespace/name".
//
// The error is a NotFound only if key has synced and has no such object.
// Otherwise it is ErrNotWatched, ErrNotSynced or the object's Transform error.
func (v *View[K, T]) Get(key K, name string) (obj T, err error) {
	_, objects, err := v.readable(key)
	if err != nil {
		return obj, err
	}
	namespace, only := objects.Namespace()
	id, ambiguous := store.Name{Namespace: namespace, Name: name}, !only
	if i := strings.IndexByte(name, '/'); i >= 0 {
		id, ambiguous = store.Name{Namespace: name[:i], Name: name[i+1:]}, false
	}
	held, found, malformed := objects.Get(id)
	objects.RUnlock()
	switch {
	case ambiguous:
		return obj, v.keyError(key, fmt.Errorf("they span namespaces, so ask for %q as namespace/name", name))
	case found:
		return held, nil
	case malformed != nil:
		return obj, v.keyError(key, fmt.Errorf("%s is malformed: %w", name, neverNotFound(malformed)))
	}
	return obj, apierrors.NewNotFound(v.resource, id.Name)
}

// List returns key's objects in no order, or ErrNotWatched or ErrNotSynced. It
// leaves out an object that Transform has never accepted.
func (v *View[K, T]) List(key K) ([]T, error) {
	_, objects, err := v.readable(key)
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
	err := v.set.knowsItsKeys()
	objs, missing, malformed := v.collect()
	switch err = cmp.Or(err, v.set.knowsItsKeys()); { // shutdown may have begun meanwhile
	case err != nil:
		return nil, fmt.Errorf("%s: %w", v.topic, err)
	case len(missing) > 0:
		return nil, fmt.Errorf("%s: %w in %d keys, such as %v", v.topic, ErrNotSynced, len(missing), missing[0])
	case malformed != nil:
		return nil, fmt.Errorf("%s: %w", v.topic, notSynced(malformed))
	}
	return objs, nil
}

// ListSynced returns the objects of the desired keys that have synced, and the
// desired keys that have not. Use it to serve what can be served.
func (v *View[K, T]) ListSynced() (objs []T, missing []K) {
	objs, missing, _ = v.collect() // status has the malformed ones
	return objs, missing
}

// collect also returns the error of one object that exists but is not in objs.
func (v *View[K, T]) collect() (objs []T, missing []K, malformed error) {
	for _, key := range v.set.desired() {
		_, objects := v.lockIfOpen(key)
		if objects == nil && !v.isFor(key) {
			continue
		} else if objects == nil {
			missing = append(missing, key)
			continue
		}
		objs = objects.AppendTo(objs)
		if malformed == nil {
			malformed = problems.About("an object is malformed", objects.Lacks())
		}
		objects.RUnlock()
	}
	return objs, missing, malformed
}

// Check returns nil if List would return all of key's objects. Otherwise it returns the
// error of List, or ErrNotSynced for an object that Transform has never accepted.
func (v *View[K, T]) Check(key K) error {
	_, objects, err := v.readable(key)
	if err != nil {
		return err
	}
	defer objects.RUnlock()
	if lacks := objects.Lacks(); lacks != nil {
		return v.keyError(key, notSynced(problems.About("an object is malformed", lacks)))
	}
	return nil
}

// Wait blocks until this kind has synced or failed in a key that is up, which
// is of use for a kind that is optional or was declared late. It returns what
// a read would then: nil, ErrNotWatched or ErrNotSynced.
func (v *View[K, T]) Wait(ctx context.Context, key K) error {
	if s := v.stream(key); s != nil && s.run.isOpen() {
		if err := s.awaitFirstAttempt(ctx, func() bool { return v.set.tolerant && s.state.Load() == delayed }); err != nil {
			return v.keyError(key, notSynced(err))
		}
	}
	_, objects, err := v.readable(key)
	if err == nil {
		objects.RUnlock()
	}
	return err
}

// AddIndex adds an index to all keys, present and future. values must be pure
// and must not call the library: it runs under a lock.
func (v *View[K, T]) AddIndex(name string, values func(T) []string) error {
	if name == "" || values == nil {
		return fmt.Errorf("%s: an index needs a name and a function", v.topic)
	}
	if _, taken := v.indexes.LoadOrStore(name, values); taken {
		return fmt.Errorf("%s: duplicate index %q", v.topic, name)
	}
	return nil
}

// ByIndex returns key's objects for which the index gives value, in no order.
func (v *View[K, T]) ByIndex(key K, name, value string) ([]T, error) {
	return v.ByIndexes(key, Term{Index: name, Value: value})
}

// A Term asks for the objects for which the index with the name Index gives Value.
type Term = store.Term

// ByIndexes returns key's objects that match all of the terms, in no order. It calls no index
// function once the indexes are built.
func (v *View[K, T]) ByIndexes(key K, terms ...Term) ([]T, error) {
	if len(terms) == 0 {
		return v.List(key)
	}
	for {
		_, objects, err := v.readable(key)
		if err != nil {
			return nil, err
		}
		objs, unbuilt, ok := objects.LookUp(terms)
		objects.RUnlock()
		if ok {
			return objs, nil
		}
		if objects == &v.empty {
			return []T{}, v.checkTerms(terms)
		}
		if err := v.withIndex(objects, unbuilt, func(*store.Index[T]) {}); err != nil {
			return nil, err
		}
	}
}

func (v *View[K, T]) checkTerms(terms []Term) error {
	for _, term := range terms {
		if _, err := v.indexFunc(term.Index); err != nil {
			return err
		}
	}
	return nil
}

func (v *View[K, T]) indexFunc(name string) (func(T) []string, error) {
	values, ok := v.indexes.Load(name)
	if !ok {
		return nil, fmt.Errorf("%s: no index is named %q", v.topic, name)
	}
	return values.(func(T) []string), nil
}

// withIndex calls read under the lock, building the index first if need be.
func (v *View[K, T]) withIndex(objects *store.Store[T], name string, read func(*store.Index[T])) error {
	values, err := v.indexFunc(name)
	if err != nil {
		return err
	}
	return problems.About(v.topic+" index "+name, objects.WithIndex(name, values, read))
}

// readable returns key's store with its read lock held, or why it cannot.
func (v *View[K, T]) readable(key K) (*stream[K, T], *store.Store[T], error) {
	if s, objects := v.lockIfOpen(key); objects != nil {
		return s, objects, nil
	}
	return nil, nil, v.unread(key)
}

func (v *View[K, T]) lockIfOpen(key K) (*stream[K, T], *store.Store[T]) {
	if s := v.stream(key); s != nil && s.open() {
		objects := s.read()
		if s.open() { // otherwise it may have let go of its objects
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

func (v *View[K, T]) unread(key K) error {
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
		if reason := s.run.whyAborted(); reason != nil && v.set.wants(key) {
			return v.keyError(key, notSynced(reason))
		}
	}
	return v.keyError(key, v.set.whyUnread(key))
}

func (v *View[K, T]) keyError(key K, err error) error {
	return fmt.Errorf("%s of key %v: %w", v.topic, key, err)
}
