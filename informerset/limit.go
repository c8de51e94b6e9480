package informerset

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/lifecycle"
)

// backlogGrace is how long handlers have to catch up with a burst, such as a relist in which every
// object has changed. Meanwhile the key may take twice its limit.
const backlogGrace = 5 * time.Second

// A TooLargeError is the failure of a key whose objects have outgrown Options.MaxBytesPerKey.
// Reads of that key fail with ErrNotSynced, which wraps it.
type TooLargeError struct {
	// Resource is the kind that took the most memory.
	Resource string
	// Limit is in bytes. It is the Set's MaxBytesPerKey, or the default of that.
	Limit int64
}

// Error names the kind and the option.
func (e *TooLargeError) Error() string {
	limit := resource.NewQuantity(e.Limit, resource.BinarySI)
	return fmt.Sprintf(
		"the cached objects need more than the %v bytes of Options.MaxBytesPerKey; %s take the most", limit, e.Resource)
}

// Usage implements lifecycle.Meter.
func (r *run[K]) Usage() (sum lifecycle.Usage) {
	for _, s := range r.allStreams() {
		usage := s.usage()
		sum.Objects += usage.Objects
		sum.Bytes += usage.Bytes
	}
	return sum
}

func (s *stream[K, T]) usage() lifecycle.Usage {
	s.queue.Weigh()
	objects, backlog := s.bytes()
	return lifecycle.Usage{Objects: s.store.Load().Len(), Bytes: objects + backlog}
}

// bytes returns the memory of the objects, and that of the outdated versions which handlers have
// yet to receive. A list in flight counts in place of the objects that it will replace, once it is
// larger.
func (s *stream[K, T]) bytes() (objects, backlog int64) {
	return max(s.store.Load().Bytes(), s.incoming.Load()), s.queue.Bytes()
}

func (s *stream[K, T]) shrinkBacklog()   { s.queue.Shrink() }
func (s *stream[K, T]) resource() string { return s.view.id.resource }

// A load is the bytes of all of a run's kinds.
type load struct {
	objects, backlog int64
	heaviest         runStream // the kind that takes the most
}

func (l load) total() int64 { return l.objects + l.backlog }

func (r *run[K]) load() (sum load) {
	var most int64
	for _, s := range r.allStreams() {
		objects, backlog := s.bytes()
		sum.objects += objects
		sum.backlog += backlog
		if objects+backlog >= most {
			sum.heaviest = s
			most = objects + backlog
		}
	}
	return sum
}

// enforceLimit aborts r if it has outgrown the limit. Call it after whatever may have made r grow,
// with no lock of a stream or a store held.
func (r *run[K]) enforceLimit() { r.enforce(r.set.maxBytes) }

// enforce is enforceLimit with a slack, by which the backlog may exceed the limit until the grace
// is over.
func (r *run[K]) enforce(slack int64) {
	if r.isPinned {
		return
	}
	limit := r.set.maxBytes
	used := r.load()
	if used.total() > limit {
		for _, s := range r.allStreams() {
			s.shrinkBacklog()
		}
		used = r.load()
	}
	excess := used.total() - limit
	switch {
	case excess <= 0:
		r.endGrace()
	case used.objects <= limit && excess <= slack:
		r.beginGrace()
	default:
		r.endGrace()
		tooLarge := &TooLargeError{Resource: used.heaviest.resource(), Limit: limit}
		r.set.notePause(r.key, tooLarge)
		r.abort(backoff.AtLeast(tooLarge.pause(), tooLarge))
	}
}

// beginGrace arranges for the limit to be enforced without slack after backlogGrace, unless that is
// arranged already.
func (r *run[K]) beginGrace() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.grace.Load() == nil {
		r.grace.Store(time.AfterFunc(backlogGrace, func() { r.enforce(0) }))
	}
}

func (r *run[K]) endGrace() {
	// This runs for every event, and the load is far quicker than the swap.
	if r.grace.Load() == nil {
		return
	}
	timer := r.grace.Swap(nil)
	if timer != nil {
		timer.Stop()
	}
}
