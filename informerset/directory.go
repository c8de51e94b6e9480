package informerset

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/tenure/tenure/informerset/internal/store"
)

// KeysByIndex returns the keys that are worth passing to ByIndexes with the same terms, so that a
// search of all keys need not visit each. Those are, in no order, the desired keys in which
// ByIndexes may find something or may fail, as it does in a key that has not synced. hasLeftOut
// says whether any key that can be read was left out for having no match. It needs at least one
// term, and fails if an index has not been added.
//
// The first call for an index visits every key. After that, the cost is that of the result, which
// has the keys that match the rarest of the terms.
func (v *View[K, T]) KeysByIndex(terms ...Term) (keys []K, hasLeftOut bool, err error) {
	if len(terms) == 0 {
		return nil, false, fmt.Errorf("%s: KeysByIndex needs a term", v.topic)
	}
	if err := v.checkTerms(terms); err != nil {
		return nil, false, err
	}
	var rarest *directory[K]
	var value string
	fewest := math.MaxInt
	for _, term := range terms {
		d := v.ensureDirectory(term.Index)
		for _, key := range d.unknownKeys() {
			v.addToDirectory(d, key, term.Index)
		}
		if count := d.count(term.Value); count < fewest {
			rarest = d
			value = term.Value
			fewest = count
		}
	}
	keys, hasLeftOut = rarest.lookUp(value, v.set)
	keys = slices.DeleteFunc(keys, func(key K) bool { return !v.isFor(key) || !v.set.isDesired(key) })
	return keys, hasLeftOut, nil
}

// A directory says which keys have each value of one index. A key is known while its own index
// keeps the directory current. The directory's lock comes after those of the stores.
type directory[K comparable] struct {
	mu      sync.RWMutex
	byValue map[string]keySet[K] // the known keys that have each value
	known   int                  // the number of known keys
	unknown map[K]bool           // the other keys that have a stream
}

// A keySet is one key or more. It needs no map for one, which is all that most values have.
type keySet[K comparable] struct {
	only K          // valid while many is nil
	many map[K]bool // has all the keys once there have been two
}

// ensureDirectory returns the directory of the named index. A new one has every key as unknown.
func (v *View[K, T]) ensureDirectory(name string) *directory[K] {
	if d := v.allDirectories()[name]; d != nil {
		return d
	}
	v.set.mu.Lock()
	defer v.set.mu.Unlock()
	if d := v.allDirectories()[name]; d != nil {
		return d
	}
	d := &directory[K]{byValue: map[string]keySet[K]{}}
	// Neither a query nor the release of a stream may see the directory half made.
	d.mu.Lock()
	defer d.mu.Unlock()
	all := map[string]*directory[K]{name: d}
	maps.Copy(all, v.allDirectories())
	v.directories.Store(&all)
	for s := range v.allStreams() {
		if s.state.Load() < released {
			d.setUnknown(s.run.key, true)
		}
	}
	return d
}

func (v *View[K, T]) allDirectories() map[string]*directory[K] {
	if all := v.directories.Load(); all != nil {
		return *all
	}
	return nil
}

// updateDirectories tells the directories that key has got a stream, or has lost it.
func (v *View[K, T]) updateDirectories(key K, hasStream bool) {
	for _, d := range v.allDirectories() {
		d.mu.Lock()
		d.setUnknown(key, hasStream)
		d.mu.Unlock()
	}
}

// setUnknown adds key to the unknown keys, or removes it. d.mu is held.
func (d *directory[K]) setUnknown(key K, isUnknown bool) {
	if isUnknown {
		if d.unknown == nil {
			d.unknown = map[K]bool{}
		}
		d.unknown[key] = true
		return
	}
	delete(d.unknown, key)
	// A map never shrinks, and a visit to it costs as much as it once held.
	if len(d.unknown) == 0 {
		d.unknown = nil
	}
}

func (d *directory[K]) unknownKeys() []K {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Collect(maps.Keys(d.unknown))
}

// count returns the number of keys that have value, or may have.
func (d *directory[K]) count(value string) int {
	d.mu.RLock()
	defer d.mu.RUnlock()
	matches, found := d.byValue[value]
	if !found {
		return len(d.unknown)
	}
	return len(d.unknown) + max(len(matches.many), 1)
}

// lookUp returns the keys that have value, those that are unknown, and those of set that have yet
// to start. It asks for the last under the directory's lock, so that no key can lose its stream
// between two of the answers, and be in neither.
func (d *directory[K]) lookUp(value string, set *Set[K]) (keys []K, hasLeftOut bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	matches, found := d.byValue[value]
	if matches.many != nil {
		keys = slices.AppendSeq(make([]K, 0, len(matches.many)), maps.Keys(matches.many))
	} else if found {
		keys = []K{matches.only}
	}
	hasLeftOut = len(keys) < d.known
	unready := set.unready()
	if len(unready) == 0 && len(d.unknown) == 0 {
		return keys, hasLeftOut
	}
	keys = slices.AppendSeq(keys, maps.Keys(d.unknown))
	return distinct(append(keys, unready...)), hasLeftOut
}

// addToDirectory builds the named index in key, and has it keep d current. If key cannot be read or
// the index fails, the key stays unknown, and ByIndex has the error.
func (v *View[K, T]) addToDirectory(d *directory[K], key K, name string) {
	objects := v.retain(key).objects
	if objects == nil {
		return
	}
	_ = v.withIndex(objects, name, func(ix *store.Index[T]) {
		objects.ListenToIndex(ix, directoryListener[K]{directory: d, key: key})
	})
}

// A directoryListener is the store.IndexListener that records one key's values in a directory.
type directoryListener[K comparable] struct {
	*directory[K]
	key K
}

func (l directoryListener[K]) Begun() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.known++
	l.setUnknown(l.key, false)
}

func (l directoryListener[K]) Ended() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.known--
	l.setUnknown(l.key, true)
}

func (l directoryListener[K]) Gained(value string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	keys, found := l.byValue[value]
	switch {
	case !found:
		l.byValue[value] = keySet[K]{only: l.key}
	case keys.many == nil:
		l.byValue[value] = keySet[K]{many: map[K]bool{keys.only: true, l.key: true}}
	default:
		keys.many[l.key] = true
	}
}

func (l directoryListener[K]) Lost(value string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// If many is nil, this key was the only one.
	many := l.byValue[value].many
	delete(many, l.key)
	if len(many) == 0 {
		delete(l.byValue, value)
	}
}
