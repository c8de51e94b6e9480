package informerset

import (
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/problems"
)

// A sink is a stream as its feed sees it. No method waits for a handler, and none
// has any effect once the stream is silenced.
type sink[K comparable, T metav1.Object] struct{ s *stream[K, T] }

func (to sink[K, T]) key() K { return to.s.run.key }

// version is the key's. It is empty if there is none, or the key is an alias.
func (to sink[K, T]) version() string { return to.s.run.version }

func (to sink[K, T]) isSilenced() bool { return to.s.state.Load() >= silenced }

// Keep counts an object of a list in flight, so that one without end is stopped at the limit.
func (to sink[K, T]) Keep(obj runtime.Object) store.Item[T] {
	if to.isSilenced() {
		return store.Item[T]{}
	}
	it := to.s.store.Load().Reuse(to.s.view.decode(obj, false))
	to.s.incoming.Add(it.Weight())
	to.s.run.enforceLimit()
	return it
}

// expect says how many bytes have been gathered for the next Replace.
func (to sink[K, T]) expect(bytes int64) {
	to.s.incoming.Store(bytes)
	to.s.run.enforceLimit()
}

func (to sink[K, T]) Put(obj runtime.Object)    { to.apply(to.s.view.decode(obj, false)) }
func (to sink[K, T]) Delete(obj runtime.Object) { to.apply(to.s.view.decode(obj, true)) }

func (to sink[K, T]) apply(it store.Item[T]) {
	if objects := to.store(); objects != nil {
		objects.Apply(it)
		to.s.run.enforceLimit()
	}
}

func (to sink[K, T]) Replace(list []store.Item[T]) {
	defer to.expect(0)
	if len(list) == 0 && to.s.store.Load() == nil {
		return
	}
	if objects := to.store(); objects != nil {
		objects.Replace(list)
	}
}

// store makes one if need be. It returns nil once the stream is silenced.
func (to sink[K, T]) store() *store.Store[T] {
	if to.s.store.Load() == nil {
		to.share(&store.Store[T]{})
	}
	if objects := to.s.store.Load(); to.s.state.Load() < silenced {
		return objects
	}
	return nil
}

// share makes the stream use a store that the feed has filled, unless it has one.
func (to sink[K, T]) share(objects *store.Store[T]) {
	s := to.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state.Load() < silenced && s.store.Load() == nil {
		objects.Lock()
		defer objects.Unlock()
		objects.Listen(delivery[K, T]{s})
		s.view.empty.Lock() // so that a replay of nothing ends before the first change
		defer s.view.empty.Unlock()
		s.store.Store(objects)
	}
}

// Watching says that the store is complete and follows the server.
func (to sink[K, T]) Watching() {
	to.synced() // first, so that a key that turns Active can be read
	to.report(nil, false)
}

func (to sink[K, T]) synced() {
	s := to.s
	s.mu.Lock()
	first := s.advance(synced)
	if notify := s.view.set.synced; first && notify != nil && s.run.isOpen() {
		notify(s.run.key)
	}
	if first {
		s.reachBarrier(nil)
		s.run.review()
	}
	s.mu.Unlock()
	if first {
		s.replay()
	}
}

func (to sink[K, T]) Trouble(err error) { to.report(err, !listwatch.IsDelay(err)) }

// troubleIf does nothing for nil.
func (to sink[K, T]) troubleIf(err error) {
	if err != nil {
		to.Trouble(err)
	}
}

// report records the health of the watch. Before it has synced, a failure fails
// the start of a key that waits for it.
func (to sink[K, T]) report(err error, failed bool) {
	s := to.s
	err = problems.Keep(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state.Load() >= silenced {
		return
	}
	s.err = err
	s.run.report(s.view.topic, err)
	if failed {
		s.reachBarrier(problems.About(s.view.topic, err))
	}
	if failed && s.advance(failing) || errors.Is(err, listwatch.ErrSlow) && s.advance(delayed) {
		s.run.review()
	}
}

// spawn runs f on a goroutine that the stop waits for, unless that has begun.
func (to sink[K, T]) spawn(f func()) {
	s := to.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state.Load() >= silenced {
		return
	}
	s.goroutines++
	go func() {
		defer func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.goroutines--
			s.changed.Notify()
		}()
		s.run.label()
		f()
	}()
}

// onRelease is for the feed's first goroutine. f is called once they have all
// returned, or when a later attempt replaces it.
func (to sink[K, T]) onRelease(f func()) {
	extra := to.s.extra.Load()
	if extra.release != nil {
		extra.release()
	}
	extra.release = f
}

// factories returns those of the run, and all its kinds.
func (to sink[K, T]) factories() (_ *factoryRuns, kinds []informerUser) {
	for _, s := range to.s.run.allStreams() {
		kinds = append(kinds, s)
	}
	return to.s.run.factoryRuns(), kinds
}
