package informerset

import (
	"context"
	"math"
	"sync"
	"sync/atomic"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/tenure/tenure/internal/keys"
	"github.com/tenure/tenure/internal/watchdog"
	"github.com/tenure/tenure/lifecycle"
	"github.com/tenure/tenure/lifecycle/kit"
)

// Options configure a Set. The zero value works.
type Options[K comparable] struct {
	// Alias maps a Lifecycle's key to the key that is watched for it, as when
	// a tenant's pods live in another namespace. Views use the mapped key,
	// and it is watched until the last key that maps to it stops. Alias must
	// be pure: it runs under a lock. The default maps each key to itself.
	Alias func(K) K

	// Tolerant starts a key with the kinds that it can get, and marks it Degraded
	// for the rest. The key waits until each kind has synced, has failed or has had
	// no answer for five seconds, and View.Wait does the same. It fails only while
	// every kind that is not Optional has failed without ever syncing, whether those
	// were declared before its start or after.
	Tolerant bool

	// MaxBytesPerKey bounds the memory of one key's objects, of all the Set's kinds together. It
	// counts the outdated versions that handlers have yet to receive, unless those catch up within
	// five seconds. The default is 1 GiB, or a third of the container's memory limit if that is less.
	// A negative value means no limit, and pinned keys have none.
	//
	// A key that outgrows it fails with a [TooLargeError], and its memory is freed. It is tried
	// again after a second for each 4 MiB of the limit, within 10 seconds and 10 minutes, or at
	// once after Lifecycle.Resync.
	MaxBytesPerKey int64

	// Synced is called when a kind becomes readable in a key that has already started, as an
	// Optional kind does, or one that had failed. It runs under a lock, so it must neither block
	// nor call the Set. It may queue work, as with kit.Queue.Add.
	Synced func(key K)

	// Lifecycle configures the private Lifecycle behind Add and Remove. It has no effect on a Set
	// that is registered on a Lifecycle of yours.
	Lifecycle lifecycle.Options
}

// A Set runs the watches of its Views for each key. The kinds of one Set sync and fail together
// unless it is Tolerant, so use separate Sets for components that should fail independently. Its
// methods are safe for concurrent use.
type Set[K comparable] struct {
	alias    func(K) K // nil for none
	tolerant bool
	maxBytes int64
	onSynced func(K) // nil for none
	driver   *kit.Driver[K]

	pauses pauses[K]

	// finders has an entry for each Lifecycle that drives the Set. It is copied on write, under bindMu.
	finders atomic.Pointer[map[*lifecycle.Lifecycle[K]]finder[K]]
	bindMu  sync.Mutex

	// mu guards kinds and topics, and the writes to runs and pinned. Reads of those two take no
	// lock, so that they never wait for another key.
	mu     sync.Mutex
	runs   sync.Map // from K to *run[K]
	kinds  []kind[K]
	topics map[string]bool     // the names that the kinds have in status
	pinned atomic.Pointer[[]K] // copied on write
}

// A kind is a View without the type of its objects.
type kind[K comparable] interface {
	// join adds a stream of the kind to r, but does not start it. It returns nil if the kind is not
	// for that key. isLate says that r runs already. The Set's lock is held.
	join(r *run[K], isLate bool) runStream
}

// New returns a Set with no kinds and no keys.
func New[K comparable](opts Options[K]) *Set[K] {
	s := &Set[K]{
		alias:    opts.Alias,
		tolerant: opts.Tolerant,
		maxBytes: opts.MaxBytesPerKey,
		onSynced: opts.Synced,
		topics:   map[string]bool{},
	}
	switch {
	case s.maxBytes == 0:
		s.maxBytes = defaultMaxBytes(memlimit.FromCgroup)
	case s.maxBytes < 0:
		s.maxBytes = math.MaxInt64
	}
	s.driver = kit.NewDriver("informerset", s, opts.Lifecycle)
	s.finders.Store(&map[*lifecycle.Lifecycle[K]]finder[K]{})
	return s
}

// Start implements lifecycle.Subscriber. It returns when the key's kinds have
// synced and their handlers have received the first objects, or with the first
// error of a list or a watch. Neither the wait to make a request nor a
// replay that makes progress uses up StartTimeout.
//
// Several subscribers may call Start with their own scopes. They then
// share the key's watches, which end with the last of those scopes.
func (s *Set[K]) Start(ctx context.Context, scope *lifecycle.Scope[K]) error {
	if (*s.finders.Load())[scope.Lifecycle()] == nil {
		s.Bind(scope.Lifecycle())
	}
	key := s.watchedKey(scope.Key())
	if err := keys.Check(key); err != nil {
		return lifecycle.Permanent(startError[K]{set: s, reason: err})
	}
	if err := s.checkPause(key, scope); err != nil {
		return startError[K]{set: s, reason: err}
	}
	r, err := s.hold(ctx, key, scope)
	if err != nil {
		return err
	}
	scope.Defer(func(ctx context.Context) error { return s.release(ctx, r, scope) })
	scope.Measure(r)
	if err := r.waitUntilUp(ctx); err != nil {
		return startError[K]{set: s, reason: err}
	}
	return nil
}

// hold makes scope a holder of key's run. If the last holder is stopping that run, hold blocks
// until it has ended and then begins a new one. It fails only if ctx ends meanwhile.
func (s *Set[K]) hold(ctx context.Context, key K, scope *lifecycle.Scope[K]) (*run[K], error) {
	for {
		r, isHeld := s.tryHold(ctx, key, scope)
		if isHeld {
			return r, nil
		}
		select {
		case <-r.ended:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// tryHold makes scope a holder of key's run, which it begins if there is none. It reports false if
// the run is stopping.
func (s *Set[K]) tryHold(ctx context.Context, key K, scope *lifecycle.Scope[K]) (_ *run[K], isHeld bool) {
	status, _ := scope.Lifecycle().Status(scope.Key())
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.run(key); r != nil {
		if r.isStopping() {
			return r, false
		}
		r.addHolder(scope)
		return r, true
	}
	r := newRun(s, key, scope)
	r.serial = watchdog.Serial(ctx)
	r.failures = uint8(min(status.Failures, math.MaxUint8)) //nolint:gosec // it fits
	s.begin(r)
	return r, true
}

// begin starts the kinds of a new run. s.mu is held.
func (s *Set[K]) begin(r *run[K]) {
	for _, k := range s.kinds {
		k.join(r, false)
	}
	// The run is stored only now, because the function of Feed.Only may panic in join.
	s.runs.Store(r.key, r)
	for _, joined := range r.allStreams() {
		joined.start()
	}
	// Every kind has joined, so the count that newRun began with can go.
	r.countFirstAttempt(nil)
	r.reviewTolerant()
}

// release ends scope's hold on r. If that was the last, it stops r, and blocks until nothing of it
// is left.
func (s *Set[K]) release(ctx context.Context, r *run[K], scope *lifecycle.Scope[K]) error {
	s.mu.Lock()
	wasLast := r.dropHolder(scope)
	if !wasLast {
		s.mu.Unlock()
		return nil
	}
	r.ended = make(chan struct{})
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.runs.Delete(r.key)
		close(r.ended)
	}()
	return lifecycle.Permanent(r.stop(ctx, scope))
}

// Add starts key and waits until it has synced, like Lifecycle.Add. It is for a
// Set that is not registered on a Lifecycle, and is idempotent.
func (s *Set[K]) Add(ctx context.Context, key K) error {
	if err := keys.Check(key); err != nil {
		return err
	}
	return s.driver.Add(ctx, key)
}

// Remove stops key and waits until nothing of it is left, like
// Lifecycle.Remove. It is the counterpart of Add, and is idempotent.
func (s *Set[K]) Remove(ctx context.Context, key K) error {
	if err := keys.Check(key); err != nil {
		return err
	}
	return s.driver.Remove(ctx, key)
}

// Status returns key's status in the Lifecycle that drives the Set. It reports false if that has no
// such key.
func (s *Set[K]) Status(key K) (lifecycle.Status[K], bool) { return s.driver.Status(key) }

// Close stops the keys that Add started, with lifecycle.CauseShutdown, and
// waits for them. A Set that is registered on a Lifecycle needs no Close.
func (s *Set[K]) Close() error { return s.driver.Close() }

// run returns key's run, or nil. The run may be stopping.
func (s *Set[K]) run(key K) *run[K] {
	found, _ := s.runs.Load(key)
	r, _ := found.(*run[K])
	return r
}

func (s *Set[K]) allRuns(yield func(*run[K]) bool) {
	s.runs.Range(func(_, r any) bool { return yield(r.(*run[K])) })
}
