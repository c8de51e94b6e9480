package informerset

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/tenure/tenure/informerset/internal/store"
)

// KeysByIndex narrows a search of all keys. It returns, in no order, each desired key in which
// ByIndexes may find something or fail, and says whether it has left out any that can be read.
//
// The first call for an index visits every key. After that, the cost is that of the result, which
// has the keys that match the rarest of the terms.
func (v *View[K, T]) KeysByIndex(terms ...Term) (keys []K, hasLeftOut bool, err error) {
	if err := v.checkTerms(terms); err != nil || len(terms) == 0 {
		return nil, false, cmp.Or(err, fmt.Errorf("%s: KeysByIndex needs a term", v.topic))
	}
	var rarest *directory[K]
	var value string
	fewest := math.MaxInt
	for _, term := range terms {
		d := v.directoryOf(term.Index)
		for _, key := range d.unknownKeys() {
			v.enter(key, term.Index, d)
		}
		if count := d.count(term.Value); count < fewest {
			rarest, value, fewest = d, term.Value, count
		}
	}
	keys, hasLeftOut = rarest.lookUp(value, v.set)
	return slices.DeleteFunc(keys, func(key K) bool { return !v.isFor(key) || !v.set.wants(key) }), hasLeftOut, nil
}

// A directory says which keys have each value of one index. Its lock comes after those of the stores.
type directory[K comparable] struct {
	mu      sync.RWMutex
	holders map[string]keySet[K] // by value
	known   int                  // the keys whose values it has
	unknown map[K]bool           // the other keys that have a stream
}

// A keySet needs no map for one key, which is all that most values have.
type keySet[K comparable] struct {
	only K
	many map[K]bool
}

func (v *View[K, T]) directoryOf(name string) *directory[K] {
	if d := v.allDirectories()[name]; d != nil {
		return d
	}
	v.set.mu.Lock()
	defer v.set.mu.Unlock()
	if d := v.allDirectories()[name]; d != nil {
		return d
	}
	d := &directory[K]{holders: map[string]keySet[K]{}}
	d.mu.Lock() // neither a query nor the release of a stream may see it half made
	defer d.mu.Unlock()
	all := map[string]*directory[K]{name: d}
	maps.Copy(all, v.allDirectories())
	v.directories.Store(&all)
	for s := range v.allStreams() {
		if s.state.Load() < released {
			d.mark(s.run.key, true)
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

// noteStream tells the directories that key has got a stream, or has lost it.
func (v *View[K, T]) noteStream(key K, exists bool) {
	for _, d := range v.allDirectories() {
		d.mu.Lock()
		d.mark(key, exists)
		d.mu.Unlock()
	}
}

func (d *directory[K]) mark(key K, isUnknown bool) {
	if isUnknown {
		if d.unknown == nil {
			d.unknown = map[K]bool{}
		}
		d.unknown[key] = true
		return
	}
	delete(d.unknown, key)
	if len(d.unknown) == 0 { // a map never shrinks, and a visit to it costs what it once held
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
	holders, isHeld := d.holders[value]
	if !isHeld {
		return len(d.unknown)
	}
	return len(d.unknown) + max(len(holders.many), 1)
}

// lookUp asks for the keys that have yet to start under the directory's lock. So no key can lose
// its stream between the two answers, and be in neither.
func (d *directory[K]) lookUp(value string, set *Set[K]) (keys []K, hasLeftOut bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	holders, isHeld := d.holders[value]
	if holders.many != nil {
		keys = slices.AppendSeq(make([]K, 0, len(holders.many)), maps.Keys(holders.many))
	} else if isHeld {
		keys = []K{holders.only}
	}
	hasLeftOut = len(keys) < d.known
	unready := set.unready()
	if len(unready) == 0 && len(d.unknown) == 0 {
		return keys, hasLeftOut
	}
	keys = slices.AppendSeq(keys, maps.Keys(d.unknown))
	return distinct(append(keys, unready...)), hasLeftOut
}

// enter builds the named index in key, if that can be read, and has it keep d current.
func (v *View[K, T]) enter(key K, name string, d *directory[K]) {
	objects := v.keep(key).objects
	if objects == nil {
		return
	}
	// If the index fails, the key stays unknown, and ByIndex has the error.
	_ = v.withIndex(objects, name, func(ix *store.Index[T]) { objects.SetCensus(ix, census[K]{d, key}) })
}

// A census is a directory as one key's index sees it.
type census[K comparable] struct {
	*directory[K]
	key K
}

func (c census[K]) Begun() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.known++
	c.mark(c.key, false)
}

func (c census[K]) Ended() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.known--
	c.mark(c.key, true)
}

func (c census[K]) Gained(value string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch holders, isHeld := c.holders[value]; {
	case !isHeld:
		c.holders[value] = keySet[K]{only: c.key}
	case holders.many == nil:
		c.holders[value] = keySet[K]{many: map[K]bool{holders.only: true, c.key: true}}
	default:
		holders.many[c.key] = true
	}
}

func (c census[K]) Lost(value string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	many := c.holders[value].many
	delete(many, c.key)
	if len(many) == 0 {
		delete(c.holders, value)
	}
}
