package informerset

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/lifecycle"
)

const (
	// backlogGrace is how long handlers have to catch up with a burst, such as a relist in which every
	// object has changed. Meanwhile the key may take twice its limit.
	backlogGrace = 5 * time.Second
)

// A TooLargeError is the failure of a key whose objects have outgrown Options.MaxBytesPerKey.
// Reads of that key fail with ErrNotSynced, which wraps it.
type TooLargeError struct {
	// Resource is the kind that took the most memory.
	Resource string
	// Limit is in bytes.
	Limit int64
}

// Error names the kind and the option.
func (e *TooLargeError) Error() string {
	limit := resource.NewQuantity(e.Limit, resource.BinarySI)
	return fmt.Sprintf("the cached objects need more than the %v bytes of Options.MaxBytesPerKey; %s take the most", limit, e.Resource)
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

// bytes counts a list in flight in place of the objects that it will replace.
func (s *stream[K, T]) bytes() (objects, backlog int64) {
	return max(s.store.Load().Bytes(), s.incoming.Load()), s.queue.Bytes()
}

func (s *stream[K, T]) shrinkBacklog()   { s.queue.Shrink() }
func (s *stream[K, T]) resource() string { return s.view.id.resource }

// A load is the bytes of all of a run's kinds.
type load struct {
	objects, backlog int64
	heaviest         runStream
}

func (r *run[K]) load() (sum load) {
	var most int64
	for _, s := range r.allStreams() {
		objects, backlog := s.bytes()
		sum.objects += objects
		sum.backlog += backlog
		if objects+backlog >= most {
			sum.heaviest, most = s, objects+backlog
		}
	}
	return sum
}

// enforceLimit follows whatever may have made r grow. The caller holds no lock of a stream or a store.
func (r *run[K]) enforceLimit() { r.enforce(r.set.maxBytes) }

// enforce lets the backlog exceed the limit by slack, until the grace is over.
func (r *run[K]) enforce(slack int64) {
	limit, now := r.set.maxBytes, r.load()
	if now.objects+now.backlog > limit && !r.pinned {
		for _, s := range r.allStreams() {
			s.shrinkBacklog()
		}
		now = r.load()
	}
	switch excess := now.objects + now.backlog - limit; {
	case excess <= 0 || r.pinned:
		r.endGrace()
	case now.objects <= limit && excess <= slack:
		r.beginGrace()
	default:
		r.endGrace()
		tooLarge := &TooLargeError{Resource: now.heaviest.resource(), Limit: limit}
		r.set.notePause(r.key, tooLarge)
		r.abort(backoff.AtLeast(tooLarge.pause(), tooLarge))
	}
}

func (r *run[K]) beginGrace() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.grace.Load() == nil {
		r.grace.Store(time.AfterFunc(backlogGrace, func() { r.enforce(0) }))
	}
}

func (r *run[K]) endGrace() {
	if r.grace.Load() == nil { // this is far quicker than the swap
		return
	}
	if timer := r.grace.Swap(nil); timer != nil {
		timer.Stop()
	}
}

// abort fails every holder. It does not wait for their stops to end reads and feeds, because
// those follow the stops of their dependants, which may take long.
func (r *run[K]) abort(reason error) {
	r.mu.Lock()
	if r.aborted == nil {
		r.aborted = reason
		r.decide(reason)
		r.failHolders(reason)
	}
	r.mu.Unlock()
	for _, s := range r.allStreams() {
		s.silence(lifecycle.CauseFailed)
	}
}

// failHolders is called under r.mu.
func (r *run[K]) failHolders(reason error) {
	for _, scope := range r.holders {
		scope.Go(func(context.Context) error { return startError[K]{r.set, reason} })
	}
}

// whyAborted returns nil unless r has been.
func (r *run[K]) whyAborted() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.aborted
}
