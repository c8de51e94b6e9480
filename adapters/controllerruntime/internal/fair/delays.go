package fair

import (
	"cmp"
	"container/heap"
	"time"
)

// delays holds the items that are not ready yet. The Queue's lock guards it.
type delays[T comparable] struct {
	items byReadyAt[T]
	added uint64 // how many were ever added, which gives each its serial
	// timer fires no later than the first item falls due. It may fire for an item that has
	// been removed, which does no harm.
	timer *time.Timer
}

func newDelays[T comparable]() delays[T] {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	return delays[T]{timer: timer}
}

func (d *delays[T]) add(it *item[T], delay time.Duration) {
	d.added++
	it.delayed = true
	it.readyAt = time.Now().Add(delay)
	it.serial = d.added
	heap.Push(&d.items, it)
	if it.index == 0 {
		d.timer.Reset(delay)
	}
}

func (d *delays[T]) remove(it *item[T]) {
	heap.Remove(&d.items, it.index)
	it.delayed = false
}

// takeDue removes the first item if its time has come. Otherwise it sets the timer for that
// item, and returns nil.
func (d *delays[T]) takeDue() *item[T] {
	if len(d.items) == 0 {
		return nil
	}
	first := d.items[0]
	if left := time.Until(first.readyAt); left > 0 {
		d.timer.Reset(left)
		return nil
	}
	d.remove(first)
	return first
}

// endDelays makes items ready as they fall due, until the Queue is shut down.
func (q *Queue[T]) endDelays() {
	defer q.delays.timer.Stop()
	for {
		select {
		case <-q.delays.timer.C:
		case <-q.closed:
			return
		}
		q.mu.Lock()
		for {
			it := q.delays.takeDue()
			if it == nil {
				break
			}
			q.schedule(it, 0)
		}
		q.mu.Unlock()
	}
}

// byReadyAt implements heap.Interface. Items with the same time stay in the order of their adding.
type byReadyAt[T comparable] []*item[T]

func (h *byReadyAt[T]) Len() int { return len(*h) }

func (h *byReadyAt[T]) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return cmp.Or(a.readyAt.Compare(b.readyAt), cmp.Compare(a.serial, b.serial)) < 0
}

func (h *byReadyAt[T]) Swap(i, j int) {
	items := *h
	items[i], items[j] = items[j], items[i]
	items[i].index = i
	items[j].index = j
}

func (h *byReadyAt[T]) Push(value any) {
	it := value.(*item[T])
	it.index = len(*h)
	*h = append(*h, it)
}

func (h *byReadyAt[T]) Pop() any {
	items := *h
	last := len(items) - 1
	it := items[last]
	items[last] = nil
	*h = items[:last]
	return it
}
