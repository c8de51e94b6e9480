package informerset

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/internal/problems"
)

// Get returns the named object of key. Where a key's objects span namespaces,
// as a cluster's do, name is "namespace/name".
//
// The error is a NotFound only if key has synced and has no such object.
// Otherwise it is ErrNotWatched, ErrNotSynced or the object's Transform error.
func (v *View[K, T]) Get(key K, name string) (obj T, err error) {
	s, err := v.readable(key)
	if err != nil {
		return obj, err
	}
	id, qualified := objectID{s.namespace, name}, false
	if i := strings.IndexByte(name, '/'); i >= 0 {
		id, qualified = objectID{name[:i], name[i+1:]}, true
	}
	held, found := s.objects[id]
	malformed, ambiguous := s.malformed[id], s.mixed && !qualified
	s.mu.RUnlock()
	switch {
	case ambiguous:
		return obj, v.keyError(key, fmt.Errorf("they span namespaces, so ask for %q as namespace/name", name))
	case found:
		return held, nil
	case malformed != nil:
		return obj, v.keyError(key, fmt.Errorf("%s is malformed: %w", name, neverNotFound(malformed)))
	}
	return obj, apierrors.NewNotFound(v.resource, id.name)
}

// List returns key's objects in no order, or ErrNotWatched or ErrNotSynced. It
// leaves out an object that Transform has never accepted.
func (v *View[K, T]) List(key K) ([]T, error) {
	s, err := v.readable(key)
	if err != nil {
		return nil, err
	}
	defer s.mu.RUnlock()
	return s.list(), nil
}

// ListAll returns the objects of all wanted keys. It fails with ErrNotSynced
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

// ListSynced returns the objects of the wanted keys that have synced, and the
// wanted keys that have not. Use it to serve what can be served.
func (v *View[K, T]) ListSynced() (objs []T, missing []K) {
	objs, missing, _ = v.collect() // status has the malformed ones
	return objs, missing
}

// collect also returns the error of one object that exists but is not in objs.
func (v *View[K, T]) collect() (objs []T, missing []K, malformed error) {
	for _, key := range v.set.wanted() {
		s := v.lockIfOpen(key)
		if s == nil {
			missing = append(missing, key)
			continue
		}
		for _, obj := range s.objects {
			objs = append(objs, obj)
		}
		for id, err := range s.malformed {
			if _, held := s.objects[id]; !held {
				malformed = problems.About(id.String()+" is malformed", err)
				break
			}
		}
		s.mu.RUnlock()
	}
	return objs, missing, malformed
}

// Wait blocks until this kind has synced or failed in a key that is up, which
// is of use for a kind that is optional or was declared late. It returns what
// a read would then: nil, ErrNotWatched or ErrNotSynced.
func (v *View[K, T]) Wait(ctx context.Context, key K) error {
	if s := v.stream(key); s != nil && s.run.gateIsOpen() {
		s.mu.Lock()
		err := s.await(ctx, func() bool { return s.open() || s.silenced || s.failed })
		s.mu.Unlock()
		if err != nil {
			return v.keyError(key, notSynced(err))
		}
	}
	s, err := v.readable(key)
	if err == nil {
		s.mu.RUnlock()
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
	s, err := v.readable(key)
	if err != nil {
		return nil, err
	}
	if ix := s.indexes[name]; ix != nil {
		defer s.mu.RUnlock()
		return s.lookUp(ix, value), nil
	}
	s.mu.RUnlock()
	var objs []T
	err = s.withIndex(name, func(ix *index[T]) { objs = s.lookUp(ix, value) })
	return objs, err
}

func (v *View[K, T]) indexFunc(name string) (func(T) []string, error) {
	values, ok := v.indexes.Load(name)
	if !ok {
		return nil, fmt.Errorf("%s: no index is named %q", v.topic, name)
	}
	return values.(func(T) []string), nil
}

// withIndex calls read under the lock, building the index first if need be.
func (s *stream[K, T]) withIndex(name string, read func(*index[T])) error {
	values, err := s.view.indexFunc(name)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	ix, err := s.buildIndex(name, values)
	if err != nil {
		return problems.About(s.view.topic+" index "+name, err)
	}
	read(ix)
	return nil
}

// readable returns key's stream with its read lock held, or why it cannot.
func (v *View[K, T]) readable(key K) (*stream[K, T], error) {
	if s := v.lockIfOpen(key); s != nil {
		return s, nil
	}
	return nil, v.unread(key)
}

func (v *View[K, T]) lockIfOpen(key K) *stream[K, T] {
	s := v.stream(key)
	if s == nil {
		return nil
	}
	if s.mu.RLock(); !s.open() {
		s.mu.RUnlock()
		return nil
	}
	return s
}

func (v *View[K, T]) unread(key K) error {
	if v.closed.Load() {
		return v.keyError(key, ErrNotWatched)
	}
	if s := v.stream(key); s != nil {
		s.mu.RLock()
		reason := s.err
		s.mu.RUnlock()
		if reason != nil {
			return v.keyError(key, notSynced(reason))
		}
	}
	return v.keyError(key, v.set.whyUnread(key))
}

func (v *View[K, T]) keyError(key K, err error) error {
	return fmt.Errorf("%s of key %v: %w", v.topic, key, err)
}
