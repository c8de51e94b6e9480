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

// A run is one life of one key in a Set: a stream for each kind, held by one
// scope or more. docs/architecture.md has the order of locks.
type run[K comparable] struct {
	set      *Set[K]
	key      K
	version  string          // empty if there is none, or key is an alias
	base     context.Context // a holder's values, without its cancellation
	values   holderContext[K]
	ended    chan struct{}              // made when the stop begins; guarded by the Set's lock
	pulse    watchdog.Pulse             // of the awaited kinds' own first lists
	serial   uint64                     // orders its first requests among those of other keys
	pinned   bool                       // its one holder may hold other keys too
	failures uint8                      // of the key so far
	grace    atomic.Pointer[time.Timer] // set while only its backlog takes it past the limit
	open     atomic.Bool                // the awaited kinds have synced; all of them become readable in this one step

	mu        sync.Mutex
	holders   []*lifecycle.Scope[K]
	streams   atomic.Pointer[[]runStream] // copied on write, and read without mu
	problems  problems.Set
	factories *factoryRuns   // nil until a feed needs one
	changed   signals.Change // of decided or queued
	startErr  error          // that the barrier failed with
	aborted   error          // why it has ended by itself
	unsynced  int32
	decided   bool // the barrier has opened or failed
	queued    bool // an awaited kind has had to wait for its turn
}

// runStream is a stream without its type.
type runStream interface {
	start()
	informerUser
	standing() (state streamState, counts bool)
	replay()
	awaitReplays(ctx context.Context) error
	sharedListAt() time.Time
	resource() string
	usage() lifecycle.Usage
	bytes() (objects, backlog int64)
	shrinkBacklog()
	silence(cause lifecycle.Cause)
	finish(ctx context.Context, waitingFor func(error))
}

func newRun[K comparable](set *Set[K], key K, scope *lifecycle.Scope[K]) *run[K] {
	r := &run[K]{
		set:      set,
		key:      key,
		holders:  []*lifecycle.Scope[K]{scope},
		unsynced: 1, // the Set's own count, until every kind has joined
	}
	if scope.Key() == key {
		r.version = scope.Version()
	}
	r.values.Context = context.Background()
	r.values.scope.Store(scope)
	r.base = context.WithoutCancel(&r.values)
	return r
}

// holderContext has the values of a run's oldest holder. A scope that has left
// must neither lend its Cause to a run that goes on, nor stay reachable.
type holderContext[K comparable] struct {
	context.Context
	scope atomic.Pointer[lifecycle.Scope[K]]
}

func (c *holderContext[K]) Value(key any) any { return c.scope.Load().Context().Value(key) }

func (r *run[K]) addHolder(scope *lifecycle.Scope[K]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holders = append(r.holders, scope)
	for topic, err := range r.problems.All {
		scope.Report(topic, err)
	}
}

func (r *run[K]) factoryRuns() *factoryRuns {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.factories == nil {
		r.factories = &factoryRuns{stop: make(chan struct{})}
	}
	return r.factories
}

// label marks the calling goroutine as the key's.
func (r *run[K]) label() {
	labels := pprof.Labels(lifecycle.ProfileLabelKey, fmt.Sprint(r.key), lifecycle.ProfileLabelSubscriber, r.values.scope.Load().Name())
	pprof.SetGoroutineLabels(pprof.WithLabels(r.base, labels))
}

// dropHolder reports whether scope was the last.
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

func (r *run[K]) addStream(s runStream, awaited bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	streams := slices.Concat(r.allStreams(), []runStream{s})
	r.streams.Store(&streams)
	if awaited {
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
	if r.pinned {
		topic = fmt.Sprint(topic, " in ", r.key)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.problems.Put(topic, err) {
		return
	}
	for _, scope := range r.holders {
		scope.Report(topic, err)
	}
}

func (r *run[K]) waitUntilUp(ctx context.Context) error {
	if err := r.awaitBarrier(ctx); err != nil {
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

// stop silences every kind first, so that one slow handler or factory keeps no
// other watch open. It says in scope's status what it is waiting for.
func (r *run[K]) stop(ctx context.Context, scope *lifecycle.Scope[K]) error {
	waitingFor := func(what error) { scope.Report("waiting", what) }
	defer waitingFor(nil)
	streams := r.allStreams()
	for _, s := range streams {
		s.silence(lifecycle.CauseOf(ctx))
	}
	defer r.endGrace()
	factories := r.factoryRuns()
	close(factories.stop)
	for _, s := range streams {
		s.finish(ctx, waitingFor)
	}
	return factories.shutDown(waitingFor)
}
