package informerset

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/scoped"
	"github.com/tenure/tenure/lifecycle"
)

// A View is one kind across all keys of a Set. It serves reads of the cached objects, and passes
// their events to handlers. Its methods are safe for concurrent use, also from handlers.
type View[K comparable, T metav1.Object] struct {
	decoder[T]
	set          *Set[K]
	id           feedID
	clients      *clientFunc // nil unless the Feed is Reflector or ClusterWide
	resource     schema.GroupResource
	feeder       feeder[K, T]
	empty        store.Store[T]               // read in place of a store that was never written
	pick         func(Factory) sharedInformer // set for a user's informers
	only         func(K) bool                 // nil for all keys
	declaredAt   time.Time                    // when the clock of its queues begins
	emptyIndexer cache.Indexer                // embedded in each result of Indexer

	indexes      sync.Map                                 // from name to func(T) []string
	directories  atomic.Pointer[map[string]*directory[K]] // by index; copied on write, under the Set's lock
	handlerCount atomic.Int64                             // numbers the handlers in status
	closed       atomic.Bool
	frozen       atomic.Pointer[map[K]retainedStore[K, T]] // nil until Freeze

	// The Set's lock guards these.
	isOptional bool
	handlers   []*handler[K, T] // those for all keys
}

// Watch declares a kind on set, and starts it in the keys that already run.
// resource names the kind in errors and status, as in "pods" or
// "deployments.apps".
//
// Calls that agree on resource, T, the sort of Feed and its selectors return the
// same View and share one watch, if they are sure to read the same objects. They are
// if they were given the same Feed, the same Factories, or the same method of the same
// client, such as clientset.CoreV1().Pods. A Feed with a Transform or Only is never shared.
func Watch[K comparable, T metav1.Object](set *Set[K], resource string, feed Feed[K, T]) (*View[K, T], error) {
	id, decoder, err := feed.parse(resource)
	if set == nil {
		err = errors.New("the Set is nil")
	}
	if err != nil {
		return nil, fmt.Errorf("informerset: watch %q: %w", resource, err)
	}
	v := &View[K, T]{
		decoder:    decoder,
		set:        set,
		id:         id,
		clients:    feed.clients,
		resource:   schema.ParseGroupResource(resource),
		pick:       feed.pick,
		only:       feed.only,
		isOptional: feed.opts.Optional,
	}

	set.mu.Lock()
	defer set.mu.Unlock()
	if existing := v.findEquivalent(); existing != nil {
		existing.isOptional = existing.isOptional && v.isOptional
		return existing, nil
	}
	v.topic = set.newTopic(resource)
	v.feeder = feed.newFeeder(v)
	v.declaredAt = time.Now()
	v.emptyIndexer = cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	set.kinds = append(set.kinds, v)
	for r := range set.allRuns {
		if !r.isStopping() && r.whyAborted() == nil && v.isFor(r.key) {
			v.join(r, true).start()
		}
	}
	return v, nil
}

// newTopic returns the name of a new View in status. It numbers the Views of one resource, so that
// their problems stay apart. s.mu is held.
func (s *Set[K]) newTopic(resource string) string {
	topic := resource
	for n := 2; s.topics[topic]; n++ {
		topic = fmt.Sprintf("%s (%d)", resource, n)
	}
	s.topics[topic] = true
	return topic
}

// malformedTopic returns the topic for the errors of malformed objects. It is hidden, because each
// of those names the View already.
func (v *View[K, T]) malformedTopic() string { return problems.Hidden(v.topic) }

// join implements kind.
func (v *View[K, T]) join(r *run[K], isLate bool) runStream {
	if !v.isFor(r.key) {
		return nil
	}
	s := newStream(v, r, isLate)
	for _, h := range v.handlers {
		s.queue.Subscribe(h)
	}
	v.updateDirectories(r.key, true)
	r.addStream(s, s.isAwaited)
	return s
}

// isFor reports whether Feed.Only lets the kind be watched in key.
func (v *View[K, T]) isFor(key K) bool { return v.only == nil || v.only(key) }

// Close stops watching the kind in all keys, for all who share the View. It blocks until the
// handlers have received LeftScope with CauseRemoved and have returned. They are called with ctx,
// but Close waits for them even if ctx ends, so a handler must not call it. The informers of
// FromFactory and FromInformer run on until their keys stop.
//
// The error holds the panics of those calls. A View that is to live as long as
// its Set needs no Close.
func (v *View[K, T]) Close(ctx context.Context) (err error) {
	v.set.mu.Lock()
	wasClosed := v.closed.Swap(true)
	if !wasClosed {
		delete(v.set.topics, v.topic)
	}
	v.set.kinds = slices.DeleteFunc(v.set.kinds, func(k kind[K]) bool { return k == v })
	streams := slices.Collect(v.allStreams())
	for _, s := range streams {
		s.stop(lifecycle.CauseRemoved)
		s.leaveRun()
	}
	v.set.mu.Unlock()

	keepPanics := func(problem error) {
		if errors.Is(problem, panics.Err) {
			err = problems.Join(err, problem)
		}
	}
	for _, s := range streams {
		withScope := func(h *handler[K, T]) context.Context { return scoped.Of(s.scopeOf(h)).Attach(ctx) }
		s.detachAll(withScope, keepPanics)
		s.release()
		s.run.dropStream(s)
	}
	return err
}

// stream returns the View's stream in key, or nil. The stream may have stopped.
func (v *View[K, T]) stream(key K) *stream[K, T] {
	if r := v.set.run(key); r != nil {
		return v.streamIn(r)
	}
	return nil
}

func (v *View[K, T]) streamIn(r *run[K]) *stream[K, T] {
	for _, joined := range r.allStreams() {
		if s, ok := joined.(*stream[K, T]); ok && s.view == v {
			return s
		}
	}
	return nil
}

func (v *View[K, T]) allStreams() iter.Seq[*stream[K, T]] {
	return func(yield func(*stream[K, T]) bool) {
		for r := range v.set.allRuns {
			s := v.streamIn(r)
			if s == nil {
				continue
			}
			if !yield(s) {
				return
			}
		}
	}
}
