package lifecycle

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/tenure/tenure/internal/signals"
)

// Add wants key and waits until all its subscribers are up. Otherwise it
// returns the error of the next attempt to fail, ErrRemoved, ErrShutdown or
// ctx's error. ctx bounds the wait, never the run: the key stays desired, and is
// retried, until Remove. Called before Run, Add waits for it.
func (l *Lifecycle[K]) Add(ctx context.Context, key K) error {
	if isEmptyName(key) {
		return fmt.Errorf("lifecycle: %w", errEmptyKey)
	}
	reply := make(chan error, 1)
	e, err := l.requestAdd(key, reply)
	if err != nil {
		return &keyError[K]{key, err}
	}
	defer l.stopListening(e, reply)
	if l.isOwnKey(ctx, key) {
		return &keyError[K]{key, ErrSelfWait}
	}
	select {
	case err = <-reply:
	case <-ctx.Done():
		if len(reply) == 0 {
			return l.gaveUp(ctx, key)
		}
		err = <-reply
	}
	if err != nil {
		return &keyError[K]{key, err}
	}
	return nil
}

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
	l.want(e)
	e.adders = append(e.adders, reply)
	for i := range e.run.units {
		// No further attempt is coming that could answer.
		if u := &e.run.units[i]; e.run.cause == 0 && (u.stuck || u.step == parked) {
			e.answer(subscriberError(l.subscribers[i].name, u.err()))
		}
	}
	l.reconcile(e)
	return e, nil
}

func (l *Lifecycle[K]) stopListening(e *entry[K], reply chan error) {
	l.lock()
	defer l.advanceAndUnlock()
	e.adders = slices.DeleteFunc(e.adders, func(c chan error) bool { return c == reply })
}

// Remove stops key with CauseRemoved and waits until nothing of it is left. An
// unknown key is no error. If ctx ends first, the error names who is still
// stopping, and the teardown goes on. If a cleanup was given up, the key is
// gone and Remove returns that cleanup's error.
//
// With a Source, Remove accepts only keys that it no longer wants, such as
// those that TrackOnly retains.
func (l *Lifecycle[K]) Remove(ctx context.Context, key K) error {
	if isEmptyName(key) {
		return fmt.Errorf("lifecycle: %w", errEmptyKey)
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
		if !signals.IsClosed(r.done) {
			return l.gaveUp(ctx, key)
		}
	}
	if r.abandoned != nil {
		return &keyError[K]{key, r.abandoned}
	}
	return nil
}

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
	r.ended()
	l.unwant(e, Deselected.stop())
	l.reconcile(e)
	return r, nil
}

// Resync retries now whatever has failed for key, permanent errors and departure
// steps included. It leaves what is running alone, and does not wait.
func (l *Lifecycle[K]) Resync(key K) {
	l.lock()
	defer l.advanceAndUnlock()
	if e := l.entries[key]; e != nil {
		e.hurry()
		l.reconcile(e)
	}
}

func (l *Lifecycle[K]) gaveUp(ctx context.Context, key K) error {
	status, _ := l.Status(key)
	return fmt.Errorf("%s: %w", status.unfinished(), ctx.Err())
}

func isEmptyName[K comparable](key K) bool {
	var zero K
	return key == zero && reflect.TypeFor[K]().Kind() == reflect.String
}
