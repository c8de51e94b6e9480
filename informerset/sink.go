package informerset

import (
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/informerset/internal/store"
	"github.com/tenure/tenure/internal/listwatch"
	"github.com/tenure/tenure/internal/problems"
)

// A sink is a stream as its feed sees it. No method waits for a handler, and none changes the
// objects or the status once the stream has stopped.
type sink[K comparable, T metav1.Object] struct{ s *stream[K, T] }

func (to sink[K, T]) key() K { return to.s.run.key }

// version returns the key's version. It is empty if there is none, or the key is an alias.
func (to sink[K, T]) version() string { return to.s.run.version }

func (to sink[K, T]) isStopped() bool { return to.s.isStopped() }

// Keep decodes one object of a list in flight. It counts the object's bytes at once, so that a list
// without end is stopped at the limit.
func (to sink[K, T]) Keep(obj runtime.Object) store.Item[T] {
	if to.isStopped() {
		return store.Item[T]{}
	}
	item := to.CurrentStore().Reuse(to.s.view.decode(obj, false))
	to.s.incoming.Add(item.Weight())
	to.s.run.enforceLimit()
	return item
}

// setIncoming says how many bytes the feed has gathered for the next Replace.
func (to sink[K, T]) setIncoming(bytes int64) {
	to.s.incoming.Store(bytes)
	to.s.run.enforceLimit()
}

func (to sink[K, T]) Put(obj runtime.Object)    { to.apply(to.s.view.decode(obj, false)) }
func (to sink[K, T]) Delete(obj runtime.Object) { to.apply(to.s.view.decode(obj, true)) }

func (to sink[K, T]) apply(item store.Item[T]) {
	objects := to.ensureStore()
	if objects != nil {
		objects.Apply(item)
		to.s.run.enforceLimit()
	}
}

// Replace makes list all the objects that there are.
func (to sink[K, T]) Replace(list []store.Item[T]) {
	defer to.setIncoming(0)
	// Most namespaces have no object of most kinds, and then need no store.
	if len(list) == 0 && to.CurrentStore() == nil {
		return
	}
	objects := to.ensureStore()
	if objects != nil {
		objects.Replace(list)
	}
}

// CurrentStore returns the stream's store, or nil if it has none.
func (to sink[K, T]) CurrentStore() *store.Store[T] { return to.s.store.Load() }

// ensureStore returns the stream's store, which it makes if need be. It returns nil once the stream
// has stopped.
func (to sink[K, T]) ensureStore() *store.Store[T] {
	if to.CurrentStore() == nil {
		to.adopt(&store.Store[T]{})
	}
	objects := to.CurrentStore()
	if to.isStopped() {
		return nil
	}
	return objects
}

// adopt makes objects the stream's store, unless it has one or has stopped.
func (to sink[K, T]) adopt(objects *store.Store[T]) {
	s := to.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopped() || s.store.Load() != nil {
		return
	}
	objects.Lock()
	defer objects.Unlock()
	objects.Listen(delivery[K, T]{s})
	// A replay may be reading the empty store in place of this one. It must end before the first
	// change is queued.
	s.view.empty.Lock()
	defer s.view.empty.Unlock()
	s.store.Store(objects)
}

// Watching says that the store is complete and follows the server.
func (to sink[K, T]) Watching() {
	// The error is cleared last, so that a key that turns Active can be read.
	to.markSynced()
	to.reportHealth(nil, false)
}

// markSynced says that the store is complete. The first time, that makes it readable and replays it
// to the handlers, as soon as the run has synced too.
func (to sink[K, T]) markSynced() {
	s := to.s
	s.mu.Lock()
	isFirst := s.advance(synced)
	if !isFirst {
		s.mu.Unlock()
		return
	}
	if onSynced := s.view.set.onSynced; onSynced != nil && s.run.hasSynced() {
		onSynced(s.run.key)
	}
	s.endFirstAttempt(nil)
	s.run.reviewTolerant()
	s.mu.Unlock()
	s.replay()
}

// Trouble reports a failure of the feed, or a delay.
func (to sink[K, T]) Trouble(err error) { to.reportHealth(err, !listwatch.IsDelay(err)) }

// reportHealth shows err in the key's status, or clears that for nil. Before the stream has synced,
// a failure also fails the start of a key that waits for it.
func (to sink[K, T]) reportHealth(err error, isFailure bool) {
	s := to.s
	err = problems.Keep(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopped() {
		return
	}
	s.err = err
	s.run.report(s.view.topic, err)
	hasMoved := false
	switch {
	case isFailure:
		s.endFirstAttempt(problems.About(s.view.topic, err))
		hasMoved = s.advance(failing)
	case errors.Is(err, listwatch.ErrSlow):
		hasMoved = s.advance(delayed)
	}
	if hasMoved {
		s.run.reviewTolerant()
	}
}

// spawn runs f on a goroutine that the key's stop waits for. It does nothing once the stream has
// stopped.
func (to sink[K, T]) spawn(f func()) {
	s := to.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopped() {
		return
	}
	s.goroutines++
	go func() {
		defer s.goroutineDone()
		s.run.label()
		f()
	}()
}

// setCleanUp arranges for f to be called once the feed's goroutines have returned. It first calls
// the function that an earlier attempt has set. It takes no lock, so only fill and the stream's
// release may call it.
func (to sink[K, T]) setCleanUp(f func()) {
	extra := to.s.extra.Load()
	if extra.cleanUp != nil {
		extra.cleanUp()
	}
	extra.cleanUp = f
}

// factories returns the run's factories, and all its streams, which may need informers from those.
func (to sink[K, T]) factories() (*runFactories, []runStream) {
	streams := to.s.run.allStreams()
	return to.s.run.ensureFactories(), streams
}
