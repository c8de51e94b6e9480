// Package due orders values by the time at which they fall due.
package due

import (
	"container/heap"
	"time"
)

// A Queue has its earliest value first. Values with equal times stay in the order in
// which they were added. The zero value is empty, and its owner locks it.
type Queue[T comparable] struct {
	entries entries[T]
	added   uint64
}

// An Entry is one value in a Queue.
type Entry[T comparable] struct {
	Value T
	At    time.Time

	serial uint64
	index  int
}

// Add takes logarithmic time.
func (q *Queue[T]) Add(value T, at time.Time) *Entry[T] {
	q.added++
	e := &Entry[T]{Value: value, At: at, serial: q.added}
	heap.Push(&q.entries, e)
	return e
}

// First returns nil if q is empty.
func (q *Queue[T]) First() *Entry[T] {
	if len(q.entries) == 0 {
		return nil
	}
	return q.entries[0]
}

// Remove takes out an entry that is in q.
func (q *Queue[T]) Remove(e *Entry[T]) {
	heap.Remove(&q.entries, e.index)
	if len(q.entries) == 0 {
		q.entries = nil
	}
}

// entries implements heap.Interface.
type entries[T comparable] []*Entry[T]

func (h entries[T]) Len() int { return len(h) }

func (h entries[T]) Less(i, j int) bool {
	if h[i].At.Equal(h[j].At) {
		return h[i].serial < h[j].serial
	}
	return h[i].At.Before(h[j].At)
}

func (h entries[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index = i
	h[j].index = j
}

func (h *entries[T]) Push(x any) {
	e := x.(*Entry[T])
	e.index = len(*h)
	*h = append(*h, e)
}

func (h *entries[T]) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return e
}
