package lifecycle

import (
	"time"

	"github.com/tenure/tenure/internal/due"
	"github.com/tenure/tenure/internal/problems"
)

// publish brings the published State of e's subscribers and of e itself up to date, and sends an
// Event for each that has changed.
func (l *Lifecycle[K]) publish(e *entry[K], now time.Time) {
	r := e.run
	next := State{
		Phase:       e.phase(),
		Err:         e.published.Err,
		Draining:    e.draining.Load(),
		Terminating: e.terminating,
		Held:        e.steps.isHeld(),
	}
	if next.Phase != Pending {
		next.Cause = r.cause
	}

	var errChanged, errReworded bool
	for i := range r.units {
		u := &r.units[i]
		l.transition(e, l.subscribers[i].name, &u.published, u.currentState(e), u.errChanged, now)
		next.include(&u.published)
		errChanged = errChanged || u.errChanged
		errReworded = errReworded || u.errReworded
		u.errChanged = false
		u.errReworded = false
	}
	if s := e.steps; s != nil {
		l.transition(e, stepsName, &s.published, s.currentState(e), s.errChanged, now)
		next.include(&s.published)
		errChanged = errChanged || s.errChanged
		s.errChanged = false
	}

	// The key's last run may have left an error behind, which the new one must not show.
	isNewRun := e.published.Phase == Stopped
	if errChanged || errReworded || isNewRun {
		next.Err = l.joinErrors(e)
	}
	hasOrHadErr := next.Err != nil || e.published.Err != nil
	problemChanged := errChanged && hasOrHadErr
	l.transition(e, "", &e.published, next, problemChanged || e.needsEvent, now)
	e.needsEvent = false

	l.updateProgress(e)
	l.updateUnready(e)
}

// include adds the State of one subscriber to s, which sums up its key.
func (s *State) include(subscriber *State) {
	s.Failures += subscriber.Failures
	s.NextRetry = due.Earliest(s.NextRetry, subscriber.NextRetry)
	s.Stuck = s.Stuck || subscriber.Stuck
}

// joinErrors returns the published errors of e's departure steps and subscribers as one.
func (l *Lifecycle[K]) joinErrors(e *entry[K]) error {
	var errs []error
	if e.steps != nil {
		errs = append(errs, e.steps.published.Err)
	}
	for i := range e.run.units {
		if err := e.run.units[i].published.Err; err != nil {
			errs = append(errs, subscriberError(l.subscribers[i].name, err))
		}
	}
	return problems.Join(errs...)
}

// transition replaces *published with next, and sends an Event if they differ. Errors cannot be
// compared, so the caller sets force if the problem has changed. subscriber is empty for the key.
func (l *Lifecycle[K]) transition(
	e *entry[K], subscriber string, published *State, next State, force bool, now time.Time,
) {
	old := *published
	if !force && next.isSameAs(old) {
		// The error may have been reworded.
		published.Err = next.Err
		return
	}
	next.Since = old.Since
	if next.Phase != old.Phase {
		next.Since = now
	}
	*published = next
	if len(l.observers) > 0 || l.log != nil {
		l.notify(Event[K]{Key: e.key, Subscriber: subscriber, Old: old, New: next})
	}
}

// isSameAs compares two States without Err, and without Since and Cause, which follow from the phase.
func (s State) isSameAs(other State) bool {
	return s.Phase == other.Phase &&
		s.Failures == other.Failures &&
		s.NextRetry.Equal(other.NextRetry) &&
		s.Stuck == other.Stuck &&
		s.Draining == other.Draining &&
		s.Terminating == other.Terminating &&
		s.Held == other.Held
}

// phase sums up e's subscribers and departure steps.
func (e *entry[K]) phase() Phase {
	r := e.run
	if r.isEnding() {
		switch {
		case e.runIsOver():
			return Stopped
		case r.hasScopes() || e.steps.areEnding():
			return Stopping
		}
		// The key has stopped, and its departure is held or waits for something else.
		return Pending
	}
	switch {
	case !r.admitted:
		return Pending
	case r.has((*unit[K]).isFailing):
		return Failed
	case !r.isUp():
		return Starting
	case r.has((*unit[K]).isDegraded) || e.steps.isInTrouble():
		return Degraded
	}
	return Active
}

// currentState returns the State to publish for u, apart from its Since.
func (u *unit[K]) currentState(e *entry[K]) State {
	next := State{Failures: u.failures, NextRetry: u.retryAt, Err: u.published.Err, Stuck: u.stuck}
	if u.errChanged || u.errReworded {
		next.Err = u.err()
	}
	switch {
	case u.isStopping():
		next.Phase = Stopping
		next.Cause = u.scope.whyStopped().cause
	case u.isStarting():
		next.Phase = Starting
	case u.hasScope() && next.Err != nil:
		next.Phase = Degraded
	case u.hasScope():
		next.Phase = Active
	case e.run.isEnding() || !e.desired:
		next.Phase = Stopped
		next.Cause = e.run.cause
		next.NextRetry = time.Time{}
	case u.state == backingOff || u.state == parked:
		next.Phase = Failed
	default:
		next.Phase = Pending
	}
	return next
}

// updateUnready keeps e in l.unready exactly while it is desired, and neither Active nor Degraded.
func (l *Lifecycle[K]) updateUnready(e *entry[K]) {
	if e.desired && !e.published.isUp() {
		if l.unready == nil {
			l.unready = map[K]bool{}
		}
		l.unready[e.key] = true
		return
	}
	delete(l.unready, e.key)
	// A map never shrinks, and at boot this one has had every key.
	if len(l.unready) == 0 {
		l.unready = nil
	}
}
