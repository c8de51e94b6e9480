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
	defaultMaxBytes = 1 << 30

	// Only a new list shows whether a key has shrunk, and that may read up to the limit again. So
	// the pause before it is as long as the limit takes at this rate.
	retryBytesPerSecond         = 4 << 20
	shortestPause, longestPause = 10 * time.Second, 10 * time.Minute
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
	return lifecycle.Usage{Objects: s.store.Load().Len(), Bytes: s.bytes()}
}

// bytes counts a list in flight in place of the objects that it will replace.
func (s *stream[K, T]) bytes() int64 {
	return max(s.store.Load().Bytes(), s.incoming.Load()) + s.queue.Bytes()
}

func (s *stream[K, T]) shrinkBacklog()   { s.queue.Shrink() }
func (s *stream[K, T]) resource() string { return s.view.id.resource }

// heaviest returns the kind that takes the most memory, and the bytes of all kinds.
func (r *run[K]) heaviest() (heaviest runStream, total int64) {
	var most int64
	for _, s := range r.allStreams() {
		bytes := s.bytes()
		total += bytes
		if bytes >= most {
			heaviest, most = s, bytes
		}
	}
	return heaviest, total
}

// enforceLimit follows whatever may have made r grow. The caller holds no lock of a stream or a store.
func (r *run[K]) enforceLimit() {
	limit := r.set.maxBytes
	if _, total := r.heaviest(); total <= limit || r.pinned {
		return
	}
	for _, s := range r.allStreams() {
		s.shrinkBacklog()
	}
	heaviest, total := r.heaviest()
	if total <= limit {
		return
	}
	pause := time.Duration(min(limit/retryBytesPerSecond, int64(longestPause/time.Second))) * time.Second
	r.abort(backoff.AtLeast(max(pause, shortestPause), &TooLargeError{Resource: heaviest.resource(), Limit: limit}))
}

// abort fails every holder. It does not wait for their stops to end reads and feeds, because
// those follow the stops of their dependants, which may take long.
func (r *run[K]) abort(reason error) {
	r.mu.Lock()
	isFirst := r.aborted == nil
	if isFirst {
		r.aborted = reason
		r.decide(reason)
		r.failHolders(reason)
	}
	r.mu.Unlock()
	if isFirst {
		for _, s := range r.allStreams() {
			s.silence(lifecycle.CauseFailed)
		}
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
