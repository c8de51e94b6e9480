package informerset

import (
	"context"
	"fmt"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/signals"
	"github.com/tenure/tenure/internal/watchdog"
	"github.com/tenure/tenure/lifecycle"
)

// A run is one life of one key in a Set. It has a stream for each kind, and lasts as long as any
// scope holds it. docs/architecture.md has the order of locks.
type run[K comparable] struct {
	set      *Set[K]
	key      K
	version  string                     // of the key; empty if it has none, or is an alias
	base     context.Context            // has a holder's values, but never ends
	values   holderContext[K]           // the parent of base
	ended    chan struct{}              // made when the stop begins, under the Set's lock, and closed after it
	pulse    watchdog.Pulse             // the progress of the first lists that the start waits for
	serial   uint64                     // orders its first requests among those of other keys
	isPinned bool                       // Pin has begun it, so its one holder may hold other keys too
	failures uint8                      // of the key before this run
	grace    atomic.Pointer[time.Timer] // set while only its backlog takes it past the limit
	synced   atomic.Bool                // the initial sync has succeeded

	mu        sync.Mutex
	holders   []*lifecycle.Scope[K]       // oldest first
	streams   atomic.Pointer[[]runStream] // copied on write, and read without mu
	problems  problems.Set                // what the status of every holder shows
	factories *runFactories               // nil until a feed needs them
	changed   signals.Change              // notified when isSyncOver or isQueued is set
	syncErr   error                       // why the initial sync has failed
	aborted   error                       // why the run has ended by itself

	unsynced   int32 // the awaited kinds whose first attempt is not over
	isSyncOver bool  // the initial sync has succeeded or failed
	isQueued   bool  // an awaited kind has had to wait at the server's gate
}

// A runStream is a stream without the type of its objects. The methods are described at stream.
type runStream interface {
	start()
	stop(cause lifecycle.Cause)
	finish(ctx context.Context, waitingFor func(error))

	syncState() (state streamState, isRequired bool)
	sharedListAt() time.Time
	replay()
	awaitReplays(ctx context.Context) error

	resource() string
	usage() lifecycle.Usage
	bytes() (objects, backlog int64)
	shrinkBacklog()

	informerIn(origin *feedOrigin, f Factory) sharedInformer
}

func newRun[K comparable](set *Set[K], key K, scope *lifecycle.Scope[K]) *run[K] {
	r := &run[K]{
		set:     set,
		key:     key,
		holders: []*lifecycle.Scope[K]{scope},
		// This count keeps the initial sync from ending before every kind has joined.
		unsynced: 1,
	}
	if scope.Key() == key {
		r.version = scope.Version()
	}
	r.values.Context = context.Background()
	r.values.scope.Store(scope)
	r.base = context.WithoutCancel(&r.values)
	return r
}

// A holderContext has the values of a run's oldest holder, whichever that is at present. A scope
// that has left must neither lend its Cause to a run that goes on, nor stay reachable.
type holderContext[K comparable] struct {
	context.Context
	scope atomic.Pointer[lifecycle.Scope[K]]
}

func (c *holderContext[K]) Value(key any) any { return c.scope.Load().Context().Value(key) }

// isStopping reports whether the last holder has let go. The Set's lock is held.
func (r *run[K]) isStopping() bool { return r.ended != nil }

// addHolder adds scope to the holders, and shows the run's problems in its status.
func (r *run[K]) addHolder(scope *lifecycle.Scope[K]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holders = append(r.holders, scope)
	for topic, err := range r.problems.All {
		scope.Report(topic, err)
	}
}

func (r *run[K]) ensureFactories() *runFactories {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.factories == nil {
		r.factories = &runFactories{stop: make(chan struct{})}
	}
	return r.factories
}

// label gives the calling goroutine the key's profiler labels.
func (r *run[K]) label() {
	labels := pprof.Labels(
		lifecycle.ProfileLabelKey, fmt.Sprint(r.key),
		lifecycle.ProfileLabelSubscriber, r.values.scope.Load().Name(),
	)
	pprof.SetGoroutineLabels(pprof.WithLabels(r.base, labels))
}

// dropHolder removes scope from the holders, and reports whether it was the last.
func (r *run[K]) dropHolder(scope *lifecycle.Scope[K]) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.Index(r.holders, scope)
	if i >= 0 {
		r.holders = slices.Delete(r.holders, i, i+1)
	}
	if len(r.holders) > 0 {
		r.values.scope.Store(r.holders[0])
	}
	return i >= 0 && len(r.holders) == 0
}

func (r *run[K]) addStream(s runStream, isAwaited bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	streams := slices.Concat(r.allStreams(), []runStream{s})
	r.streams.Store(&streams)
	if isAwaited {
		r.unsynced++
	}
}

func (r *run[K]) dropStream(s runStream) {
	r.mu.Lock()
	defer r.mu.Unlock()
	streams := slices.DeleteFunc(slices.Clone(r.allStreams()), func(other runStream) bool { return other == s })
	r.streams.Store(&streams)
}

func (r *run[K]) allStreams() []runStream {
	if streams := r.streams.Load(); streams != nil {
		return *streams
	}
	return nil
}

// report shows a problem in the status of every holder. Nil clears it.
func (r *run[K]) report(topic string, err error) {
	if r.isPinned {
		topic = fmt.Sprint(topic, " in ", r.key)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	hasChanged := r.problems.Put(topic, err)
	if !hasChanged {
		return
	}
	for _, scope := range r.holders {
		scope.Report(topic, err)
	}
}

// waitUntilUp blocks until the initial sync is over and the handlers have received the first
// objects, or ctx ends.
func (r *run[K]) waitUntilUp(ctx context.Context) error {
	if err := r.awaitInitialSync(ctx); err != nil {
		return err
	}
	streams := r.allStreams()
	for _, s := range streams {
		s.replay()
	}
	for _, s := range streams {
		if err := s.awaitReplays(ctx); err != nil {
			return err
		}
	}
	return r.whyAborted()
}

// stop ends the run, and blocks until its handlers, feeds and factories have returned. It stops
// every stream before it waits for any, so that one slow handler or factory keeps no other watch
// open. It says in scope's status what it is waiting for.
func (r *run[K]) stop(ctx context.Context, scope *lifecycle.Scope[K]) error {
	waitingFor := func(what error) { scope.Report("waiting", what) }
	defer waitingFor(nil)
	streams := r.allStreams()
	for _, s := range streams {
		s.stop(lifecycle.CauseOf(ctx))
	}
	defer r.endGrace()
	factories := r.ensureFactories()
	close(factories.stop)
	for _, s := range streams {
		s.finish(ctx, waitingFor)
	}
	return factories.shutDown(waitingFor)
}

// abort fails every holder, and stops the streams at once. It does not leave that to the holders'
// stops, because those follow the stops of their dependants, which may take long.
func (r *run[K]) abort(reason error) {
	r.mu.Lock()
	if r.aborted == nil {
		r.aborted = reason
		r.endInitialSync(reason)
		r.failHolders(reason)
	}
	r.mu.Unlock()
	for _, s := range r.allStreams() {
		s.stop(lifecycle.CauseFailed)
	}
}

// failHolders makes the scope of each holder fail with reason. r.mu is held.
func (r *run[K]) failHolders(reason error) {
	for _, scope := range r.holders {
		scope.Go(func(context.Context) error { return startError[K]{set: r.set, reason: reason} })
	}
}

// whyAborted returns the reason that abort was given, or nil.
func (r *run[K]) whyAborted() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.aborted
}
