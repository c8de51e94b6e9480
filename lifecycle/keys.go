package lifecycle

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/tenure/tenure/internal/signals"
)

// Add makes key desired, and waits until all its subscribers are up. Otherwise it
// returns the error of the next attempt to fail, ErrRemoved, ErrShutdown or
// ctx's error. ctx bounds the wait, never the run: the key stays desired, and is
// retried, until Remove. Called before Run, Add waits for it.
//
// If Run was given a Source, Add returns ErrSourceOwned.
func (l *Lifecycle[K]) Add(ctx context.Context, key K) error {
	if err := checkKey(key); err != nil {
		return fmt.Errorf("lifecycle: %w", err)
	}
	reply := make(chan error, 1)
	e, err := l.requestAdd(key, reply)
	if err != nil {
		return &keyError[K]{key, err}
	}
	defer l.removeAddWaiter(e, reply)
	if l.isOwnKey(ctx, key) {
		return &keyError[K]{key, ErrSelfWait}
	}
	select {
	case err = <-reply:
	case <-ctx.Done():
		// An answer that has already arrived wins over the end of ctx.
		if len(reply) == 0 {
			return l.waitError(ctx, key)
		}
		err = <-reply
	}
	if err != nil {
		return &keyError[K]{key, err}
	}
	return nil
}

// requestAdd makes key desired, and has the outcome of its start sent to reply.
func (l *Lifecycle[K]) requestAdd(key K, reply chan error) (*entry[K], error) {
	l.lock()
	defer l.advanceAndUnlock()
	switch {
	case l.stage == shuttingDown:
		return nil, ErrShutdown
	case l.source != nil:
		return nil, ErrSourceOwned
	}
	e := l.ensureEntry(key)
	l.markDesired(e)
	e.addWaiters = append(e.addWaiters, reply)
	for i := range e.run.units {
		u := &e.run.units[i]
		// Such a unit has no further attempt coming that could answer, so its present error does.
		if u.stuck || u.state == parked {
			l.failAdds(e, i)
		}
	}
	l.reconcile(e)
	return e, nil
}

// removeAddWaiter forgets the channel of a call of Add that returns, if it has had no answer.
func (l *Lifecycle[K]) removeAddWaiter(e *entry[K], reply chan error) {
	l.lock()
	defer l.advanceAndUnlock()
	e.addWaiters = slices.DeleteFunc(e.addWaiters, func(c chan error) bool { return c == reply })
}

// Remove stops key with CauseRemoved and waits until nothing of it is left. An
// unknown key is no error. If ctx ends first, the error names who is still
// stopping, and the teardown goes on. If a cleanup was given up, the key is
// gone and Remove returns that cleanup's error.
//
// With a Source, Remove accepts only keys that the source no longer desires, such
// as those that TrackOnly retains. For others it returns ErrSourceOwned.
func (l *Lifecycle[K]) Remove(ctx context.Context, key K) error {
	if err := checkKey(key); err != nil {
		return fmt.Errorf("lifecycle: %w", err)
	}
	r, err := l.requestRemove(key)
	switch {
	case err != nil:
		return &keyError[K]{key, err}
	case r == nil:
		return nil
	case l.isOwnKey(ctx, key):
		return &keyError[K]{key, ErrSelfWait}
	}
	select {
	case <-r.done:
	case <-ctx.Done():
		// A run that has already ended wins over the end of ctx.
		if !signals.IsClosed(r.done) {
			return l.waitError(ctx, key)
		}
	}
	if r.abandoned != nil {
		return &keyError[K]{key, r.abandoned}
	}
	return nil
}

// requestRemove tells key's run to end, and returns it with its done channel made. It returns nil for
// an unknown key.
func (l *Lifecycle[K]) requestRemove(key K) (*run[K], error) {
	l.lock()
	defer l.advanceAndUnlock()
	e := l.entries[key]
	if e == nil {
		return nil, nil
	}
	if l.source != nil && e.desired && !e.retained {
		return nil, ErrSourceOwned
	}
	r := e.run
	r.whenDone()
	l.markUndesired(e, Deselected.stop())
	l.reconcile(e)
	return r, nil
}

// Resync retries now whatever has failed for key, permanent errors and departure
// steps included. It leaves what is running alone, and does not wait.
func (l *Lifecycle[K]) Resync(key K) {
	l.lock()
	defer l.advanceAndUnlock()
	if e := l.entries[key]; e != nil {
		e.retryNow()
		l.reconcile(e)
	}
}

// waitError returns the error of an Add or a Remove whose ctx has ended first. It is called without
// the lock.
func (l *Lifecycle[K]) waitError(ctx context.Context, key K) error {
	status, _ := l.Status(key)
	return fmt.Errorf("%s: %w", status.describeUnfinished(), ctx.Err())
}

// checkKey refuses the empty value of any string type. The zero value of another type is a valid key.
func checkKey[K comparable](key K) error {
	var zero K
	if key == zero && reflect.TypeFor[K]().Kind() == reflect.String {
		return errEmptyKey
	}
	return nil
}
