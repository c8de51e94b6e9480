package informerset

import (
	"context"
	"time"

	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/internal/watchdog"
)

// A run's barrier keeps its kinds unreadable until they can all become readable in one
// step. It opens or fails once.

func (r *run[K]) isOpen() bool { return r.open.Load() }

// reachBarrier counts one awaited kind as synced, or fails the barrier for good.
func (r *run[K]) reachBarrier(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unsynced--
	if !r.set.tolerant && (err != nil || r.unsynced == 0) {
		r.decide(err)
	}
}

func (r *run[K]) decide(err error) {
	if !r.decided {
		r.decided = true
		r.startErr = err
		r.open.Store(err == nil)
		r.changed.Notify()
	}
}

// review decides the barrier of a tolerant Set, after each change to a kind's state.
// It goes on once that is open, so that a key fares the same whether its kinds
// were declared before its start or after.
func (r *run[K]) review() {
	if !r.set.tolerant {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var in [released + 1]int
	for _, s := range r.allStreams() {
		if state, counts := s.standing(); counts {
			in[state]++
		}
	}
	switch undecided := in[syncing] > 0 || in[delayed] > 0 && in[synced] == 0; {
	case undecided:
	case in[synced] > 0 || in[failing] == 0:
		r.decide(nil)
	case !r.decided:
		r.decide(r.problems.Err())
	case r.isOpen():
		r.failHolders(r.problems.Err())
	}
}

// noteQueued records that an awaited kind waits for its turn to make a request.
func (r *run[K]) noteQueued() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queued = true
	r.changed.Notify()
}

// awaitBarrier is for a Start, and blocks until the barrier is decided or ctx ends.
func (r *run[K]) awaitBarrier(ctx context.Context) error {
	defer watchdog.Follow(ctx, r.listedAt)()
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.changed.Await(ctx, &r.mu, func() bool { return r.decided || r.queued })
	if err == nil && !r.decided {
		// The server's gate paces the key from here on. If it kept its start slot, it would
		// hold up the keys of other servers.
		watchdog.Yield(ctx)
		err = r.changed.Await(ctx, &r.mu, func() bool { return r.decided })
	}
	if err != nil {
		return problems.Join(err, r.problems.Err())
	}
	return r.startErr
}

// listedAt returns when the first list of any awaited kind last made progress.
func (r *run[K]) listedAt() time.Time {
	last := r.pulse.Last()
	for _, s := range r.allStreams() {
		last = due.Latest(last, s.sharedListAt())
	}
	return last
}
