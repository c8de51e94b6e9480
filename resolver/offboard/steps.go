package offboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/panics"
	"github.com/tenure/tenure/internal/problems"
	"github.com/tenure/tenure/resolver/internal/inner"
)

// doubtFor is how long a record that this replica's source cannot explain is put down
// to a watch that lags another replica's.
const doubtFor = time.Minute

var errInDoubt = errors.New("its record disagrees with the source, which may be out of date; waiting")

// work takes steps until there are none, or ctx ends.
func (o *offboarder[K]) work(ctx context.Context, t *tenant[K]) {
	var failures backoff.Backoff
	for news, ok := o.nextStep(ctx, t); ok; news, ok = o.nextStep(ctx, t) {
		err := o.step(ctx, news, t)
		if news.Err() != nil && errors.Is(err, context.Canceled) {
			continue
		}
		if o.show(t, err); err != nil {
			backoff.Sleep(news, min(failures.Next(), o.enforceDeadline(t)))
		}
	}
	o.show(t, nil)
	o.change(t.key, func(t *tenant[K]) {
		if ctx.Err() != nil { // the next holder goes by the record
			if t.owed = nil; o.isVolatile(t) {
				t.record = nil
			}
		}
		t.worker.cancel()
		close(t.worker.done)
		t.worker = nil
	})
}

// nextStep returns a context that also ends when the source has news of the key.
func (o *offboarder[K]) nextStep(ctx context.Context, t *tenant[K]) (news context.Context, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	t.interrupt()
	news, t.worker.interrupt = context.WithCancel(ctx) // the next step or the worker's end cancels it
	return news, ctx.Err() == nil && t.hasWork()
}

func (o *offboarder[K]) show(t *tenant[K], err error) {
	err = problems.Bound(err)
	o.report(fmt.Sprint("offboarding ", t.key), err)
	o.mu.Lock()
	defer o.mu.Unlock()
	t.problem = err
	o.review(t)
}

// enforceDeadline ends a drain on time also when its record cannot be written. It returns
// how long it need not be called.
func (o *offboarder[K]) enforceDeadline(t *tenant[K]) time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.opts.DrainTimeout == 0 || !t.started || t.wanted {
		return math.MaxInt64
	}
	if o.isUnsure(t) { // its drain cannot begin
		t.deselectedAt = time.Now()
	}
	left := time.Until(t.deselectedAt.Add(o.opts.DrainTimeout))
	if left <= 0 {
		t.stop(Deselected)
		t.owed.timedOut = true
		o.review(t)
	}
	return left
}

// step reads the record afresh, as the watch may lag this replica's own writes.
func (o *offboarder[K]) step(ctx, news context.Context, t *tenant[K]) error {
	o.mu.Lock()
	stays := t.wanted && t.owed == nil && (t.record == nil || matches(t.record.version, t.version))
	o.mu.Unlock()
	if !stays { // no departure before the source has synced, when most keys turn out to be wanted
		select {
		case <-o.synced:
		case <-news.Done():
		}
	}
	if err := news.Err(); err != nil {
		return err
	}
	stored, err := o.load(ctx, t)
	if err != nil {
		return err
	}
	o.mu.Lock()
	idle := !t.hasWork()
	early := !o.hasSynced() && stored.record != nil && !matches(stored.record.version, t.version)
	o.mu.Unlock()
	if idle || early {
		return nil
	}
	next, err := o.decide(news, t, stored.record)
	switch {
	case err != nil || next == nil:
		return err
	case stored.record == nil || !next.equal(stored.record):
		return o.save(ctx, t, stored, next)
	case next.state == draining:
		return o.drain(news, t, next)
	case next.state == departed && stored.object != nil && stored.object.DeletionTimestamp != nil:
		return errors.New("its record has been deleted, but a finalizer keeps it")
	case next.state == departed:
		return o.finish(ctx, t, stored)
	}
	return nil
}

// decide returns what the record should say, or nil for no change.
func (o *offboarder[K]) decide(news context.Context, t *tenant[K], stored *record) (*record, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case news.Err() != nil:
		return nil, news.Err()
	case stored != nil && stored.state == departed:
		if t.started { // on the word of a watch that lagged
			inner.Remove(o.out, t.key, inner.Withdrawn)
		}
		t.started, t.owed = false, stored
		return stored, nil
	case t.owed != nil:
		return t.owed, nil
	case t.wanted && stored == nil:
		return &record{version: t.version, state: serving}, nil
	case t.wanted && matches(stored.version, t.version):
		return &record{version: cmp.Or(t.version, stored.version), state: serving}, nil
	case stored == nil && !t.started:
		return nil, nil
	case stored == nil: // someone has deleted it
		stored = &record{version: t.runVersion, state: serving}
	}
	if o.doubts(t, stored) {
		return nil, errInDoubt
	}
	switch {
	case t.wanted:
		t.runVersion = stored.version
		t.stop(Replaced)
	case t.left == Deleted || o.opts.Drain == nil:
		t.runVersion = stored.version
		t.stop(cmp.Or(t.left, Deselected))
	case stored.state == draining:
		return stored, nil
	default:
		return &record{version: stored.version, state: draining, since: time.Now()}, nil
	}
	return t.owed, nil
}

// isUnsure reports whether a part of the source that cannot answer may want the key.
func (o *offboarder[K]) isUnsure(t *tenant[K]) bool {
	return !t.wanted && t.left != Deleted && o.unsure != nil && o.unsure(t.key)
}

// doubts reports whether the key may not have left after all.
func (o *offboarder[K]) doubts(t *tenant[K], stored *record) bool {
	if o.isUnsure(t) {
		return true
	}
	explained := t.hasSeen(stored.version) || stored.state == draining
	if explained {
		t.doubtedSince = time.Time{}
		told := t.wanted || t.left != "" || stored.state == draining
		return !told && o.stale && (o.unsure == nil || t.handedOver) // with Unsure, the source says which keys its trouble concerns
	}
	if t.doubtedSince.IsZero() || o.stale {
		t.doubtedSince = time.Now()
	}
	return time.Since(t.doubtedSince) < doubtFor
}

// drain starts the key if need be, and stops it once Drain is done or out of time.
func (o *offboarder[K]) drain(news context.Context, t *tenant[K], stored *record) error {
	o.unlessInterrupted(news, t, func() { t.started, t.runVersion, t.deselectedAt = true, stored.version, stored.since })
	ctx := news
	if o.opts.DrainTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(news, stored.since.Add(o.opts.DrainTimeout))
		defer cancel()
	}
	err := ctx.Err()
	if err == nil {
		err = panics.Catch(func() error { return o.opts.Drain(ctx, t.key) })
	}
	timedOut := err != nil && ctx.Err() != nil
	switch {
	case news.Err() != nil:
		return news.Err()
	case timedOut:
		o.show(t, fmt.Errorf("the drain did not finish in %v: %w", o.opts.DrainTimeout, err))
	case err != nil:
		return fmt.Errorf("drain: %w", err)
	}
	o.unlessInterrupted(news, t, func() {
		t.stop(Deselected)
		t.owed.timedOut = timedOut
	})
	return nil
}

func (o *offboarder[K]) unlessInterrupted(news context.Context, t *tenant[K], edit func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if news.Err() == nil {
		edit()
		o.review(t)
	}
}

// finish waits for the key to stop, calls Departed and erases the record.
func (o *offboarder[K]) finish(ctx context.Context, t *tenant[K], stored stored) error {
	o.mu.Lock()
	ended := o.review(t)
	o.mu.Unlock()
	for _, awaited := range []<-chan struct{}{ended, o.synced} {
		select {
		case <-awaited:
		case <-ctx.Done():
		}
	}
	if r := stored.record; ctx.Err() == nil && o.opts.Departed != nil {
		d := Departure[K]{Key: t.key, Version: r.version, Reason: r.reason, DrainTimedOut: r.timedOut}
		if err := panics.Catch(func() error { return o.opts.Departed(ctx, d) }); err != nil {
			return fmt.Errorf("departure: %w", err)
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := o.save(ctx, t, stored, nil); err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	t.owed = nil
	return nil
}
