package listwatch

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/panics"
)

const (
	// Thousands of watches break together, so their retries skip the two shortest delays.
	firstBackoff backoff.Backoff = 2
	// listBackoff is the least backoff between retries that each make a list. It spaces them as a
	// Reflector does, up to half of its longest backoff.
	listBackoff = firstBackoff + 2
	// A watch that fails after this long starts its backoff over.
	recoveredAfter = 10 * time.Second
	// longestRetryAfter bounds the wait that a server can ask for.
	longestRetryAfter = 5 * time.Minute
	// A failure that one more try usually mends is reported only after this many in a row.
	quietFailures = 3
	// After this many watches have failed at one version, an event there may be the cause. Only a
	// list gets past that.
	mostBadEnds = 2
)

// resetBackoff forgets the failures so far.
func (l *loop[L, I]) resetBackoff() {
	l.delay = firstBackoff
	l.failures = 0
	l.pollAt = 1
	l.isFlapping = false
	l.isProbing = false
}

// failed records the failure of an attempt, prepares the next one, and reports err if it is worth that.
func (l *loop[L, I]) failed(err error) {
	// The server has answered, so whatever went before is over, and only a list is needed.
	if l.hasResumed && IsExpired(err) {
		l.resetBackoff()
	}
	l.failures++
	l.isHeld.Store(false)
	wasOpen := errors.As(err, new(*watchEndError))
	l.shareOutage(err, wasOpen)
	l.planRetry(err, wasOpen)
	if !l.isWorthReporting(err, wasOpen) {
		return
	}
	if wasOpen && !IsExpired(err) {
		l.isFlapping = true
	}
	l.report(failing, reword(err))
}

// shareOutage tells the gate's other members what a failure shows about the server.
func (l *loop[L, I]) shareOutage(err error, wasOpen bool) {
	if l.inOutage && isRefusal(err) {
		l.member.Recovered()
	}
	l.inOutage = isUnavailable(err) && !wasOpen
	if l.inOutage {
		l.member.Unavailable(l.sentAt)
	}
}

// planRetry decides whether the next attempt resumes or lists, and how soon.
func (l *loop[L, I]) planRetry(err error, wasOpen bool) {
	if wasOpen && !isThrottled(err) {
		l.badEnds = min(l.badEnds+1, mostBadEnds)
	}
	isStuck := l.badEnds == mostBadEnds
	if isStuck || isRefusal(err) || isVersionTooLarge(err) || errors.Is(err, panics.Err) {
		l.mustList = true
	}
	// While the whole server fails, one error of another sort is no reason to poll.
	if !mayAffectOnlyWatches(err) {
		l.pollAt = max(l.pollAt, l.failures+1)
	}
	mayList := l.mustList || mayAffectOnlyWatches(err)
	if mayList && l.failures == 2 {
		l.delay = max(l.delay, listBackoff)
	}
}

// isWorthReporting reports false for the first failures of a sort that the next attempt usually mends.
func (l *loop[L, I]) isWorthReporting(err error, wasOpen bool) bool {
	isRoutine := IsExpired(err) || isRetriedByClient(err)
	if isRoutine && l.failures <= quietFailures {
		return false
	}
	// An open watch fails once when its server shuts down, and another server then takes over.
	mayBeShutdown := wasOpen && l.failures == 1 && !isThrottled(err) && !isVersionTooLarge(err)
	return !mayBeShutdown
}

// backOff blocks until the next attempt is due, or ctx ends. In an outage, that is as soon as
// any other loop finds the server back.
func (l *loop[L, I]) backOff(ctx context.Context, err error) {
	if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
		backoff.Sleep(ctx, min(time.Duration(seconds)*time.Second, longestRetryAfter))
	}
	if l.takeProbe(ctx) {
		return
	}
	pause, cancel := context.WithTimeout(ctx, l.delay.Next())
	defer cancel()
	if l.inOutage {
		l.member.AwaitRecovery(pause, l.sentAt)
	} else {
		<-pause.Done()
	}
}

// takeProbe reports whether this loop is to probe the server for all, without backoff. That is for
// an outage whose failures are slow to come, as after client-go's own waits. One quick failure among
// them must not leave every loop in its backoff, so the loop that probes then blocks for as long as
// a slow one takes, or until ctx ends, and probes once more.
func (l *loop[L, I]) takeProbe(ctx context.Context) bool {
	wasProbing := l.isProbing
	l.isProbing = false
	if !l.inOutage {
		return false
	}
	if l.wasSlow {
		l.isProbing = l.member.TakeProbe()
		return l.isProbing
	}
	if !wasProbing {
		return false
	}
	backoff.Sleep(ctx, gate.RetryTime)
	return l.member.TakeProbe()
}
