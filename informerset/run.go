package informerset

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/lifecycle"
)

// A run is one life of one key in a Set: a stream for each kind, held by one
// scope or more. Locks are taken in the order Set, stream, run.
type run[K comparable] struct {
	key        K
	version    string // empty if there is none, or key is an alias
	subscriber string
	base       context.Context // a holder's values, without its cancellation
	values     holderContext[K]
	ended      chan struct{} // made when the stop begins; guarded by the Set's lock
	open       atomic.Bool   // the gating kinds have synced; all of them become readable in this one step
	factories  factoryRuns

	mu       sync.Mutex
	holders  []*lifecycle.Scope[K]
	streams  atomic.Pointer[[]runStream] // copied on write, and read without mu
	problems problems.Set
	unsynced int
	gate     chan struct{} // closed and dropped when they have synced, or one has failed
	gateErr  error
}

// runStream is a stream without its type.
type runStream interface {
	start(paced bool)
	informerIn(origin *factoryID, f Factory) sharedInformer
	wakeHandlers()
	waitForHandlers(ctx context.Context) error
	silence(cause lifecycle.Cause)
	finish(ctx context.Context, waitingFor func(error))
}

func newRun[K comparable](key K, scope *lifecycle.Scope[K]) *run[K] {
	r := &run[K]{
		key:        key,
		subscriber: scope.Name(),
		gate:       make(chan struct{}),
		holders:    []*lifecycle.Scope[K]{scope},
		unsynced:   1, // the Set's own count, until every kind has joined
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

func (r *run[K]) addStream(s runStream, gating bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	streams := slices.Concat(r.allStreams(), []runStream{s})
	r.streams.Store(&streams)
	if gating {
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
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.problems.Put(topic, err) {
		return
	}
	for _, scope := range r.holders {
		scope.Report(topic, err)
	}
}

// passGate counts one gating kind as synced, or shuts the gate for good.
func (r *run[K]) passGate(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unsynced--; r.gateErr == nil && (err != nil || r.unsynced == 0) {
		r.gateErr = err
		r.open.Store(err == nil)
		close(r.gate)
		r.gate = nil
	}
}

func (r *run[K]) gateIsOpen() bool { return r.open.Load() }

func (r *run[K]) waitForGate(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if gate := r.gate; gate != nil {
		r.mu.Unlock()
		select {
		case <-gate:
		case <-ctx.Done():
		}
		r.mu.Lock()
	}
	if r.gate == nil {
		return r.gateErr
	}
	return problems.Join(ctx.Err(), r.problems.Err())
}

func (r *run[K]) waitUntilUp(ctx context.Context) error {
	if err := r.waitForGate(ctx); err != nil {
		return err
	}
	streams := r.allStreams()
	for _, s := range streams {
		s.wakeHandlers()
	}
	for _, s := range streams {
		if err := s.waitForHandlers(ctx); err != nil {
			return err
		}
	}
	return nil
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
	r.factories.cancel()
	for _, s := range streams {
		s.finish(ctx, waitingFor)
	}
	return r.factories.shutDown(waitingFor)
}
