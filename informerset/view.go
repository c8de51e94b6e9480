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

// A View is one kind across all keys of a Set. Its methods are safe for
// concurrent use, also from handlers.
type View[K comparable, T metav1.Object] struct {
	decoder[T]
	set          *Set[K]
	id           feedID
	clients      *clients
	resource     schema.GroupResource
	feeder       feeder[K, T]
	empty        store.Store[T]               // read in place of a store that was never written
	pick         func(Factory) sharedInformer // set for a user's informers
	only         func(K) bool                 // nil for all keys
	declaredAt   time.Time
	emptyIndexer cache.Indexer

	indexes      sync.Map                                 // from name to func(T) []string
	directories  atomic.Pointer[map[string]*directory[K]] // by index; copied on write, under the Set's lock
	handlerCount atomic.Int64
	closed       atomic.Bool
	frozen       atomic.Pointer[map[K]keptStream[K, T]] // nil until Freeze

	// Guarded by the Set's lock.
	optional bool
	handlers []*handler[K, T]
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
	v := &View[K, T]{decoder: decoder, set: set, id: id, clients: feed.clients, resource: schema.ParseGroupResource(resource), optional: feed.opts.Optional, only: feed.only}

	set.mu.Lock()
	defer set.mu.Unlock()
	if twin := v.twin(); twin != nil {
		twin.optional = twin.optional && v.optional
		return twin, nil
	}
	v.topic, v.feeder, v.pick = set.takeTopic(resource), feed.newFeeder(v), feed.pick
	v.declaredAt = time.Now()
	v.emptyIndexer = cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	set.kinds = append(set.kinds, v)
	for r := range set.allRuns {
		if r.ended == nil && r.whyAborted() == nil && v.isFor(r.key) {
			v.join(r, true).start()
		}
	}
	return v, nil
}

// takeTopic numbers the Views of one resource, so that their problems stay apart.
func (s *Set[K]) takeTopic(resource string) string {
	topic := resource
	for n := 2; s.topics[topic]; n++ {
		topic = fmt.Sprintf("%s (%d)", resource, n)
	}
	s.topics[topic] = true
	return topic
}

func (v *View[K, T]) join(r *run[K], late bool) runStream {
	if !v.isFor(r.key) {
		return nil
	}
	s := newStream(v, r, late)
	for _, h := range v.handlers {
		s.queue.Subscribe(h)
	}
	v.noteStream(r.key, true)
	r.addStream(s, s.awaited)
	return s
}

func (v *View[K, T]) isFor(key K) bool { return v.only == nil || v.only(key) }

// Close stops watching the kind in all keys, for all who share the View, and
// blocks until its handlers have received LeftScope with CauseRemoved and
// returned. They get ctx, and must not call Close; Close waits for them even if
// ctx ends. The informers of FromFactory and FromInformer run on until their
// keys stop.
//
// The error holds the panics of those calls. A View that is to live as long as
// its Set needs no Close.
func (v *View[K, T]) Close(ctx context.Context) (err error) {
	v.set.mu.Lock()
	if !v.closed.Swap(true) {
		delete(v.set.topics, v.topic)
	}
	v.set.kinds = slices.DeleteFunc(v.set.kinds, func(k kind[K]) bool { return k == v })
	streams := slices.Collect(v.allStreams())
	for _, s := range streams {
		s.silence(lifecycle.CauseRemoved)
		s.withdraw()
	}
	v.set.mu.Unlock()
	keepPanics := func(problem error) {
		if errors.Is(problem, panics.Err) {
			err = problems.Join(err, problem)
		}
	}
	for _, s := range streams {
		s.detachAll(func(h *handler[K, T]) context.Context { return scoped.Of(s.scopeOf(h)).Attach(ctx) }, keepPanics)
		s.releaseFeed()
		s.run.dropStream(s)
	}
	return err
}

// stream returns nil if key does not run. The stream may be silenced.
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
			if s := v.streamIn(r); s != nil && !yield(s) {
				return
			}
		}
	}
}
