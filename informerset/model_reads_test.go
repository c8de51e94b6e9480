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

// check follows every step of the model.
func (m *model) check(t *rapid.T) {
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	var all []*object
	var missing []string
	for _, key := range modelKeys() {
		k := m.keys[key]
		if k.caughtUp() {
			k.up, k.leaving = k.desired, false
			m.checkListeners(key, k)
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

func (m *model) checkUnknown(key string, k *modelKey, listErr error) {
	m.expect(!k.up, "%s should be readable: %v", key, listErr)
	_, getErr := m.view.Get(key, "x")
	_, indexErr := m.view.ByIndex(key, "mod1", "0")
	_, indexerErr := m.view.Indexer(key)
	for _, err := range []error{listErr, getErr, indexErr, indexerErr} {
		typed := errors.Is(err, informerset.ErrNotSynced) == k.desired && errors.Is(err, informerset.ErrNotWatched) != k.desired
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

func (m *model) checkOtherReads(key string, objs []*object) {
	for _, name := range modelNames() {
		got, err := m.view.Get(key, name)
		if i := slices.IndexFunc(objs, func(obj *object) bool { return obj.Name == name }); i >= 0 {
			m.expect(err == nil && got == objs[i], "Get(%s, %s) = %v, %v, want %s", key, name, got, err, describe(objs[i]))
		} else {
			m.expect(apierrors.IsNotFound(err), "Get(%s, %s) = %v, %v, want a NotFound", key, name, got, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(m.indexes)) {
		for remainder := range m.indexes[name] {
			want := describeAll(slices.DeleteFunc(slices.Clone(objs), func(obj *object) bool { return valueOf(obj)%m.indexes[name] != remainder }))
			found, err := m.view.ByIndex(key, name, strconv.Itoa(remainder))
			got := describeAll(found)
			m.expect(err == nil && slices.Equal(got, want), "ByIndex(%s, %s, %d) = %v, %v, want %v", key, name, remainder, got, err, want)
		}
	}
	indexer, err := m.view.Indexer(key)
	m.expect(err == nil && len(indexer.List()) == len(objs), "the Indexer of %s lacks %v: %v", key, describeAll(objs), err)
}

// checkKeysByIndex wants exactly the keys that have a match or cannot be read, and may allow one that
// is still starting.
func (m *model) checkKeysByIndex(all []*object, missing []string) {
	for name, divisor := range m.indexes {
		for remainder := range divisor {
			got, _, err := m.view.KeysByIndex(informerset.Term{Index: name, Value: strconv.Itoa(remainder)})
			m.expect(err == nil, "KeysByIndex(%s) failed: %v", name, err)
			for _, key := range modelKeys() {
				matches := func(obj *object) bool { return obj.Namespace == key && valueOf(obj)%divisor == remainder }
				want := slices.Contains(missing, key) || slices.ContainsFunc(all, matches)
				mayBe := slices.Contains(m.lc.Unready(), key)
				m.expect(slices.Contains(got, key) == want || mayBe && !want, "KeysByIndex(%s, %d) = %v, with %v and without %v", name, remainder, got, describeAll(all), missing)
			}
		}
	}
}

func (m *model) checkAllKeys(want, wantMissing []string) {
	objs, missing := m.view.ListSynced()
	slices.Sort(missing)
	got := describeAll(objs)
	m.expect(slices.Equal(got, want) && slices.Equal(missing, wantMissing), "ListSynced = %v, %v, want %v, %v", got, missing, want, wantMissing)
	objs, err := m.view.ListAll()
	if got = describeAll(objs); len(wantMissing) > 0 {
		m.expect(errors.Is(err, informerset.ErrNotSynced), "ListAll = %v, %v, although %v have not synced", got, err, wantMissing)
	} else {
		m.expect(err == nil && slices.Equal(got, want), "ListAll = %v, %v, want %v", got, err, want)
	}
}
