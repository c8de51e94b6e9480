package informerset

import (
	"cmp"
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

	// Synced is called when a kind becomes readable in a key whose start is over, as an
	// Optional kind does, or one that had failed. It runs under a lock, so it may do no
	// more than take a note, as with kit.Queue.Add.
	Synced func(key K)

	// Lifecycle configures the Set when it is used alone.
	Lifecycle lifecycle.Options
}

// A Set runs the watches of its Views for each key. The kinds of one Set sync
// and fail together unless it is Tolerant, so give components that should fail apart a Set each.
type Set[K comparable] struct {
	alias    func(K) K // nil for none
	tolerant bool
	maxBytes int64
	synced   func(K) // nil for none
	driver   *kit.Driver[K]

	pauses pauses[K]

	binding sync.Mutex
	finders atomic.Pointer[map[*lifecycle.Lifecycle[K]]finder[K]] // copied on write

	mu     sync.Mutex
	runs   sync.Map // from K to *run[K]; written under mu, and read without waiting for other keys
	kinds  []kind[K]
	topics map[string]bool     // of kinds
	pinned atomic.Pointer[[]K] // copied on write
}

// kind is a View without its type.
type kind[K comparable] interface {
	// join adds the kind to r, but does not start it. It returns nil if the kind is
	// not for that key. The Set's lock is held.
	join(r *run[K], late bool) runStream
}

// New returns a Set with no kinds and no keys.
func New[K comparable](opts Options[K]) *Set[K] {
	s := &Set[K]{alias: opts.Alias, tolerant: opts.Tolerant, synced: opts.Synced, topics: map[string]bool{}}
	s.maxBytes = cmp.Or(opts.MaxBytesPerKey, defaultMaxBytes(memlimit.FromCgroup))
	if s.maxBytes < 0 {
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
	key := s.watched(scope.Key())
	if err := keys.Check(key); err != nil {
		return lifecycle.Permanent(startError[K]{s, err})
	}
	if err := s.stillTooLarge(key, scope); err != nil {
		return startError[K]{s, err}
	}
	r, held := s.hold(ctx, key, scope)
	for ; !held; r, held = s.hold(ctx, key, scope) {
		select {
		case <-r.ended: // another scope was stopping it
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	scope.Defer(func(ctx context.Context) error { return s.release(ctx, r, scope) })
	scope.Measure(r)
	if err := r.waitUntilUp(ctx); err != nil {
		return startError[K]{s, err}
	}
	return nil
}

func (s *Set[K]) hold(ctx context.Context, key K, scope *lifecycle.Scope[K]) (*run[K], bool) {
	status, _ := scope.Lifecycle().Status(scope.Key())
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.run(key); r != nil {
		if r.ended != nil {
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
	s.runs.Store(r.key, r) // only now, as a Feed's predicate may panic
	for _, joined := range r.allStreams() {
		joined.start()
	}
	r.reachBarrier(nil)
	r.review()
}

func (s *Set[K]) release(ctx context.Context, r *run[K], scope *lifecycle.Scope[K]) error {
	s.mu.Lock()
	if !r.dropHolder(scope) {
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

// Status reports on key, as the Lifecycle that drives the Set sees it.
func (s *Set[K]) Status(key K) (lifecycle.Status[K], bool) { return s.driver.Status(key) }

// Close stops the keys that Add started, with lifecycle.CauseShutdown, and
// waits for them. A Set that is registered on a Lifecycle needs no Close.
func (s *Set[K]) Close() error { return s.driver.Close() }

func (s *Set[K]) run(key K) *run[K] {
	found, _ := s.runs.Load(key)
	r, _ := found.(*run[K])
	return r
}

func (s *Set[K]) allRuns(yield func(*run[K]) bool) {
	s.runs.Range(func(_, r any) bool { return yield(r.(*run[K])) })
}
