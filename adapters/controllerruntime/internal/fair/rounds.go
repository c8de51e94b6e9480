package fair

import (
	"cmp"
	"container/list"
	"slices"
)

// rounds holds the items that can be handed out: for each priority a ring of lanes,
// and in each lane one tenant's items in order.
type rounds[T comparable] struct {
	levels []*level[T] // highest priority first
}

// A level is the lanes of one priority. The front of its ring has the next turn.
type level[T comparable] struct {
	priority int
	ring     list.List // of *lane[T]
	lanes    map[*tenant[T]]*lane[T]
	last     *lane[T] // the one just served, if it has more
}

// A lane is one tenant's ready items of one priority. It exists only while it has some.
type lane[T comparable] struct {
	level  *level[T]
	tenant *tenant[T]
	place  *list.Element
	items  list.List // of *item[T]
}

// find returns the index of a priority's level, or where to insert that.
func (r *rounds[T]) find(priority int) (int, bool) {
	return slices.BinarySearchFunc(r.levels, priority, func(l *level[T], priority int) int {
		return cmp.Compare(priority, l.priority)
	})
}

// push puts an item at the end of its lane.
func (r *rounds[T]) push(it *item[T]) {
	i, found := r.find(it.priority)
	if !found {
		r.levels = slices.Insert(r.levels, i, &level[T]{priority: it.priority, lanes: map[*tenant[T]]*lane[T]{}})
	}
	level := r.levels[i]
	it.lane = level.lanes[it.tenant]
	if it.lane == nil {
		it.lane = &lane[T]{level: level, tenant: it.tenant}
		level.lanes[it.tenant] = it.lane
		if level.last != nil {
			// A new lane goes ahead of the one that has just had its turn.
			it.lane.place = level.ring.InsertBefore(it.lane, level.last.place)
		} else {
			it.lane.place = level.ring.PushBack(it.lane)
		}
	}
	it.place = it.lane.items.PushBack(it)
}

// remove takes an item out of its lane, and drops a lane or a level that is then empty. It does
// nothing for an item that is in no lane.
func (r *rounds[T]) remove(it *item[T]) {
	lane := it.lane
	if lane == nil {
		return
	}
	lane.items.Remove(it.place)
	it.lane, it.place = nil, nil
	if lane.items.Len() > 0 {
		return
	}
	level := lane.level
	level.ring.Remove(lane.place)
	delete(level.lanes, lane.tenant)
	if level.last == lane {
		level.last = nil
	}
	if level.ring.Len() == 0 {
		i, _ := r.find(level.priority)
		r.levels = slices.Delete(r.levels, i, i+1)
	}
}

// next returns the lane whose turn it is, or nil. It passes over the tenants that have limit keys in
// flight. That is cheap, as there cannot be more such tenants than workers.
func (r *rounds[T]) next(limit int) *lane[T] {
	for _, level := range r.levels {
		for place := level.ring.Front(); place != nil; place = place.Next() {
			if lane := place.Value.(*lane[T]); lane.tenant.inFlight < limit {
				return lane
			}
		}
	}
	return nil
}

// take removes and returns the lane's first item, and moves the lane to the end of the ring.
func (r *rounds[T]) take(lane *lane[T]) *item[T] {
	it := lane.items.Front().Value.(*item[T])
	lane.level.ring.MoveToBack(lane.place)
	lane.level.last = lane
	r.remove(it)
	return it
}
