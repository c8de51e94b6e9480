package listwatch

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// heldAfter is how long a watch may go without an answer before a proxy is suspected. It is
	// longer than the second after which client-go retries a request.
	heldAfter = 2 * time.Second
	// The server may have hung just after it answered a list. A watch that follows one is
	// checked after this long, so that one check serves all the watches of a start so far.
	confirmAfter = 30 * time.Second
)

// A pendingWatch is the request for a plain watch, while the server has yet to answer it.
//
// Some proxies hold a watch's headers back until its first event. Such a watch works, but looks
// like one to a server that hangs. So it is presumed open if the server is known to be alive: it
// has just answered the list, the last watch was held too, or it answers a check.
type pendingWatch[L runtime.Object, I any] struct {
	loop        *loop[L, I]
	request     *request
	followsList bool
	timer       *time.Timer // calls unanswered

	isPresumedOpen atomic.Bool // of client-go's present try

	// The loop's lock guards these.
	isOver     bool // the client's Watch has returned
	isChecking bool // a check has been started, and no other is needed
}

// newPendingWatch begins to observe r. The caller must call stop once the client has returned.
func (l *loop[L, I]) newPendingWatch(ctx context.Context, r *request, followsList bool) *pendingWatch[L, I] {
	p := &pendingWatch[L, I]{loop: l, request: r, followsList: followsList}
	p.timer = time.AfterFunc(heldAfter, func() {
		p.whilePending(func() { p.unanswered(ctx) })
	})
	r.observer = p
	return p
}

func (p *pendingWatch[L, I]) stop() {
	p.timer.Stop()
	p.whilePending(func() { p.isOver = true })
}

// whilePending calls f under the loop's lock, unless stop has been called.
func (p *pendingWatch[L, I]) whilePending(f func()) {
	p.loop.mu.Lock()
	defer p.loop.mu.Unlock()
	if !p.isOver {
		f()
	}
}

// connected implements observer.
func (p *pendingWatch[L, I]) connected() {
	p.whilePending(func() {
		p.timer.Reset(heldAfter)
		// Reporting the first sync now spares it a round trip. The server begins the watch at the
		// list's version, so no event is lost.
		if p.followsList && p.loop.health == unreported {
			p.loop.reportLocked(healthy, nil)
		}
	})
}

// retried implements observer. It must not take the loop's lock, which is held while the Sink is
// called.
func (p *pendingWatch[L, I]) retried() (wasOpen bool) {
	wasOpen = p.isPresumedOpen.Swap(false)
	if wasOpen {
		p.request.restartTimers()
	}
	return wasOpen
}

// unanswered decides, when the timer fires, whether a proxy holds the watch or the server may hang.
// The loop's lock is held.
func (p *pendingWatch[L, I]) unanswered(ctx context.Context) {
	l := p.loop
	if p.request.awaitsConnection() {
		l.member.Unavailable(p.request.lastSent())
	}
	if !p.request.awaitsAnswer() {
		return
	}
	if p.isPresumedOpen.Load() {
		p.confirm(ctx)
		return
	}
	if p.followsList {
		p.timer.Reset(confirmAfter)
		p.presumeOpen()
		return
	}
	if l.isHeld.Load() {
		p.presumeOpen()
	} else {
		l.member.Unavailable(p.request.lastSent())
	}
	if p.isChecking {
		return
	}
	l.noteOutages()
	if l.needsCheck.Load() {
		p.check(ctx, func() {
			// A check that the server has refused goes on trying.
			p.isChecking = l.needsCheck.Load()
			p.serverAnswered()
		})
	}
}

// check starts a check of the server, and does not block. If the server answers while the watch is
// pending, onAnswer is called. The loop's lock is held for both.
func (p *pendingWatch[L, I]) check(ctx context.Context, onAnswer func()) {
	p.isChecking = true
	p.loop.check(ctx, func() { p.whilePending(onAnswer) })
}

// confirm tests the presumption that the watch is open. The watch is reported as slow unless the
// server answers a check first. The loop's lock is held.
func (p *pendingWatch[L, I]) confirm(ctx context.Context) {
	if p.isChecking {
		return
	}
	p.loop.member.Unavailable(p.request.lastSent())
	p.request.setPresumedOpen(false)
	p.request.slow.Reset(SlowAfter)
	p.check(ctx, func() {
		if p.request.awaitsAnswer() {
			p.presumeOpen()
		}
	})
}

// serverAnswered presumes the watch open if it was sent a short while before the server answered a
// check. The loop's lock is held.
func (p *pendingWatch[L, I]) serverAnswered() {
	if p.isPresumedOpen.Load() || !p.request.awaitsAnswer() {
		return
	}
	if time.Since(p.request.lastSent()) < SlowAfter {
		p.presumeOpen()
		return
	}
	// The server was down when this watch was sent, and may have lost it.
	p.loop.isHeld.Store(true)
	p.loop.cancel(errReopen)
}

// presumeOpen reports the loop as healthy although its watch has no answer. The loop's lock is held.
func (p *pendingWatch[L, I]) presumeOpen() {
	p.isPresumedOpen.Store(true)
	p.loop.isHeld.Store(true)
	p.request.setPresumedOpen(true)
	if p.loop.inOutage {
		p.loop.member.Recovered()
	}
	p.loop.reportLocked(healthy, nil)
}

// conclude takes the request's outcome, after stop, and records whether the next watch is likely to
// be held too. It returns err, or errReopen if err only ended a watch that was presumed open.
func (p *pendingWatch[L, I]) conclude(ctx context.Context, err error) error {
	l := p.loop
	if err == nil {
		l.isHeld.Store(p.isPresumedOpen.Load())
		return nil
	}
	if errors.Is(context.Cause(ctx), errReopen) {
		return errReopen
	}
	isCutOff := isUnavailable(err) && !isThrottled(err) && !isVersionTooLarge(err)
	if !p.isPresumedOpen.Load() || !isCutOff {
		return err
	}
	// A held watch is expected to end by the loop's own timeout, or by a closed connection. Any
	// other end, such as a gateway's timeout, may hide a server that hangs.
	wasGivenUpEarly := errors.Is(err, ErrSlow) && p.request.timeout < longestWatch && p.request.whySlow() == nil
	l.isHeld.Store(wasGivenUpEarly || errors.Is(err, errHungUp))
	l.lostAt = time.Now()
	l.resetBackoff()
	return errReopen
}
