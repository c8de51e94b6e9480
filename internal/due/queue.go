package due

import "container/heap"

// A Moment says when a value falls due. It is a time, or a place in some other order.
type Moment[M any] interface{ Before(other M) bool }

// A Queue has its earliest value first. Values with equal moments stay in the order in
// which they were added. The zero value is empty, and its owner locks it.
type Queue[T comparable, M Moment[M]] struct {
	entries entries[T, M]
	added   uint64 // values that have ever been added
}

// An Entry is one value in a Queue.
type Entry[T comparable, M Moment[M]] struct {
	Value T
	At    M

	serial uint64 // orders entries with equal moments
	index  int    // in the heap
}

// Len returns the number of values.
func (q *Queue[T, M]) Len() int { return len(q.entries) }

// Add puts value in q, in logarithmic time. Keep the Entry to remove it.
func (q *Queue[T, M]) Add(value T, at M) *Entry[T, M] {
	q.added++
	e := &Entry[T, M]{Value: value, At: at, serial: q.added}
	heap.Push(&q.entries, e)
	return e
}

// First returns the earliest entry, which stays in q. It returns nil if q is empty.
func (q *Queue[T, M]) First() *Entry[T, M] {
	if len(q.entries) == 0 {
		return nil
	}
	return q.entries[0]
}

// Remove takes out an entry that is in q.
func (q *Queue[T, M]) Remove(e *Entry[T, M]) {
	heap.Remove(&q.entries, e.index)
	// A queue that was once long must not keep its array.
	if len(q.entries) == 0 {
		q.entries = nil
	}
}

// entries implements heap.Interface.
type entries[T comparable, M Moment[M]] []*Entry[T, M]

func (h entries[T, M]) Len() int { return len(h) }

func (h entries[T, M]) Less(i, j int) bool {
	a, b := h[i], h[j]
	switch {
	case a.At.Before(b.At):
		return true
	case b.At.Before(a.At):
		return false
	}
	return a.serial < b.serial
}

func (h entries[T, M]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index = i
	h[j].index = j
}

func (h *entries[T, M]) Push(x any) {
	e := x.(*Entry[T, M])
	e.index = len(*h)
	*h = append(*h, e)
}

func (h *entries[T, M]) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return e
}
