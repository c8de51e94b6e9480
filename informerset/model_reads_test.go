package informerset_test

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"pgregory.net/rapid"

	"github.com/tenure/tenure/informerset"
)

// check compares every read and every handler with the model. It is called after each action.
func (m *model) check(t *rapid.T) {
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	var all []*object
	var missing []string
	for _, key := range modelKeys() {
		k := m.keys[key]
		if k.caughtUp() {
			k.up = k.desired
			k.leaving = false
			m.checkHandlers(key, k)
		}
		objs, err := m.view.List(key)
		if err != nil {
			m.checkUnknown(key, k, err)
		} else {
			m.checkList(key, k, objs)
			m.checkOtherReads(key, objs)
		}
		switch {
		case k.desired && err != nil:
			missing = append(missing, key)
		case k.desired:
			all = append(all, objs...)
		}
	}
	m.checkAllKeys(describeAll(all), missing)
	m.checkKeysByIndex(all, missing)
	m.report(t)
}

// checkUnknown checks that all reads of a key whose List has failed fail with the right error.
func (m *model) checkUnknown(key string, k *modelKey, listErr error) {
	m.expect(!k.up, "%s should be readable: %v", key, listErr)
	_, getErr := m.view.Get(key, "x")
	_, indexErr := m.view.ByIndex(key, "mod1", "0")
	_, indexerErr := m.view.Indexer(key)
	for _, err := range []error{listErr, getErr, indexErr, indexerErr} {
		isNotSynced := errors.Is(err, informerset.ErrNotSynced)
		isNotWatched := errors.Is(err, informerset.ErrNotWatched)
		typed := isNotSynced == k.desired && isNotWatched != k.desired
		m.expect(typed && !apierrors.IsNotFound(err), "%s, desired %v, gave %v", key, k.desired, err)
	}
}

// checkList lets a key that lags show the past, but never go back in it.
func (m *model) checkList(key string, k *modelKey, objs []*object) {
	m.expect(k.desired || k.leaving, "%s is readable, but not desired", key)
	got := map[string]int{}
	for _, obj := range objs {
		m.expect(obj.Namespace == key && got[obj.Name] == 0, "%s lists %v", key, describeAll(objs))
		got[obj.Name] = valueOf(obj)
	}
	for _, name := range modelNames() {
		if k.caughtUp() {
			k.readUpTo[name] = len(k.timelines[name]) - 1
		}
		allowed := k.timelines[name][k.readUpTo[name]:]
		at := slices.Index(allowed, got[name])
		m.expect(at >= 0, "%s/%s reads as %d, want one of %v", key, name, got[name], allowed)
		k.readUpTo[name] += max(at, 0)
	}
}

// checkOtherReads checks that Get, ByIndex and the Indexer agree with the objects that List has returned.
func (m *model) checkOtherReads(key string, objs []*object) {
	for _, name := range modelNames() {
		got, err := m.view.Get(key, name)
		if i := slices.IndexFunc(objs, func(obj *object) bool { return obj.Name == name }); i >= 0 {
			m.expect(err == nil && got == objs[i], "Get(%s, %s) = %v, %v, want %s",
				key, name, got, err, describe(objs[i]))
		} else {
			m.expect(apierrors.IsNotFound(err), "Get(%s, %s) = %v, %v, want a NotFound", key, name, got, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(m.indexes)) {
		for remainder := range m.indexes[name] {
			differs := func(obj *object) bool { return valueOf(obj)%m.indexes[name] != remainder }
			want := describeAll(slices.DeleteFunc(slices.Clone(objs), differs))
			found, err := m.view.ByIndex(key, name, strconv.Itoa(remainder))
			got := describeAll(found)
			m.expect(err == nil && slices.Equal(got, want), "ByIndex(%s, %s, %d) = %v, %v, want %v",
				key, name, remainder, got, err, want)
		}
	}
	indexer, err := m.view.Indexer(key)
	isComplete := err == nil && len(indexer.List()) == len(objs)
	m.expect(isComplete, "the Indexer of %s lacks %v: %v", key, describeAll(objs), err)
}

// checkKeysByIndex checks that KeysByIndex returns the keys that have a match or cannot be read. It may also
// return keys that are still starting, but no others.
func (m *model) checkKeysByIndex(all []*object, missing []string) {
	for name, divisor := range m.indexes {
		for remainder := range divisor {
			got, _, err := m.view.KeysByIndex(informerset.Term{Index: name, Value: strconv.Itoa(remainder)})
			m.expect(err == nil, "KeysByIndex(%s) failed: %v", name, err)
			for _, key := range modelKeys() {
				matches := func(obj *object) bool { return obj.Namespace == key && valueOf(obj)%divisor == remainder }
				isRequired := slices.Contains(missing, key) || slices.ContainsFunc(all, matches)
				isOptional := !isRequired && slices.Contains(m.lc.Unready(), key)
				isRight := isOptional || slices.Contains(got, key) == isRequired
				m.expect(isRight, "KeysByIndex(%s, %d) = %v, with %v and without %v",
					name, remainder, got, describeAll(all), missing)
			}
		}
	}
}

// checkAllKeys checks that ListSynced and ListAll agree with the reads of each key.
func (m *model) checkAllKeys(want, wantMissing []string) {
	objs, missing := m.view.ListSynced()
	slices.Sort(missing)
	got := describeAll(objs)
	agrees := slices.Equal(got, want) && slices.Equal(missing, wantMissing)
	m.expect(agrees, "ListSynced = %v, %v, want %v, %v", got, missing, want, wantMissing)
	objs, err := m.view.ListAll()
	got = describeAll(objs)
	if len(wantMissing) > 0 {
		m.expect(errors.Is(err, informerset.ErrNotSynced), "ListAll = %v, %v, although %v have not synced",
			got, err, wantMissing)
	} else {
		m.expect(err == nil && slices.Equal(got, want), "ListAll = %v, %v, want %v", got, err, want)
	}
}
