package informerset

import (
	"context"
	"time"

	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/watchdog"
)

// A run's initial sync waits for the kinds that its start needs, which are called awaited. Until it
// has succeeded no kind of the key can be read, so all of them become readable in one step. It
// succeeds or fails once.

// hasSynced reports whether the initial sync has succeeded. It takes no lock.
func (r *run[K]) hasSynced() bool { return r.synced.Load() }

// countFirstAttempt records that an awaited kind has synced, or has failed with err. Unless the Set
// is tolerant, the initial sync fails with the first error, and succeeds with the last kind.
func (r *run[K]) countFirstAttempt(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unsynced--
	if r.set.tolerant {
		return
	}
	if err != nil || r.unsynced == 0 {
		r.endInitialSync(err)
	}
}

// endInitialSync makes err the outcome of the initial sync, unless that is over. r.mu is held.
func (r *run[K]) endInitialSync(err error) {
	if r.isSyncOver {
		return
	}
	r.isSyncOver = true
	r.syncErr = err
	r.synced.Store(err == nil)
	r.changed.Notify()
}

// reviewTolerant applies the rules of Options.Tolerant, after each change to a stream's state. It
// can still fail the key after the initial sync, so that a key fares the same whether its kinds
// were declared before its start or after.
func (r *run[K]) reviewTolerant() {
	if !r.set.tolerant {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var count [released + 1]int
	for _, s := range r.allStreams() {
		if state, isRequired := s.syncState(); isRequired {
			count[state]++
		}
	}
	// A kind without an answer is waited for only while the key has nothing else to offer.
	awaitsDelayed := count[delayed] > 0 && count[synced] == 0
	if count[syncing] > 0 || awaitsDelayed {
		return
	}
	switch {
	case count[synced] > 0 || count[failing] == 0:
		r.endInitialSync(nil)
	case !r.isSyncOver:
		r.endInitialSync(r.problems.Err())
	case r.hasSynced():
		r.failHolders(r.problems.Err())
	}
}

// noteQueued records that an awaited kind has to wait at the server's gate.
func (r *run[K]) noteQueued() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isQueued = true
	r.changed.Notify()
}

// awaitInitialSync blocks until the initial sync is over or ctx ends. The progress of the lists
// counts as that of the Start behind ctx.
func (r *run[K]) awaitInitialSync(ctx context.Context) error {
	unfollow := watchdog.Follow(ctx, r.listedAt)
	defer unfollow()
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.changed.Await(ctx, &r.mu, func() bool { return r.isSyncOver || r.isQueued })
	if err == nil && !r.isSyncOver {
		// The server's gate paces the key from here on. If it kept its start slot, it would
		// hold up the keys of other servers.
		watchdog.Yield(ctx)
		err = r.changed.Await(ctx, &r.mu, func() bool { return r.isSyncOver })
	}
	if err != nil {
		return problems.Join(err, r.problems.Err())
	}
	return r.syncErr
}

// listedAt returns when the first list of any awaited kind last made progress.
func (r *run[K]) listedAt() time.Time {
	last := r.pulse.Last()
	for _, s := range r.allStreams() {
		last = due.Latest(last, s.sharedListAt())
	}
	return last
}

// endFirstAttempt tells the run that s has synced, or has failed with err, if the run still waits
// for that. s.mu is held.
func (s *stream[K, T]) endFirstAttempt(err error) {
	if s.isAwaited {
		s.isAwaited = false
		s.run.countFirstAttempt(err)
	}
}

// syncState returns the state of s, and whether that counts towards the key's.
func (s *stream[K, T]) syncState() (state streamState, isRequired bool) {
	return s.state.Load(), !s.isOptional
}

// sharedListAt returns when the list of a feed that all keys share last made progress. It returns
// the zero time if the key's start does not wait for such a list.
func (s *stream[K, T]) sharedListAt() time.Time {
	if s.isOptional || s.isLate || s.state.Load() >= synced {
		return time.Time{}
	}
	return s.view.feeder.pulse.Last()
}
