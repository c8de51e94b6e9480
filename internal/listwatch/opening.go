package listwatch

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// heldAfter is longer than the second after which client-go retries a request.
	heldAfter = 2 * time.Second
	// The server may have hung just after it answered a list. A watch that follows one is
	// checked after this long, so that one check serves all the watches of a start so far.
	confirmAfter = 30 * time.Second
)

// An opening is a plain watch that the server has yet to answer.
//
// Some proxies hold a watch's headers back until its first event. Such a watch works, but
// looks like one to a server that hangs. So it counts as open if the server is known to be
// alive: it has just answered the list, the last watch was held too, or it answers a check.
type opening[L runtime.Object, I any] struct {
	loop        *loop[L, I]
	request     *request
	followsList bool
	timer       *time.Timer
	// countsAsOpen is about the present try.
	countsAsOpen atomic.Bool

	// The loop's lock guards these.
	isOver     bool
	isChecking bool
}

func (l *loop[L, I]) observeOpening(ctx context.Context, r *request, followsList bool) *opening[L, I] {
	o := &opening[L, I]{loop: l, request: r, followsList: followsList}
	o.timer = time.AfterFunc(heldAfter, func() { o.unlessOver(func() { o.unanswered(ctx) }) })
	r.observer = o
	return o
}

func (o *opening[L, I]) stop() {
	o.timer.Stop()
	o.unlessOver(func() { o.isOver = true })
}

// unlessOver calls f under the loop's lock.
func (o *opening[L, I]) unlessOver(f func()) {
	o.loop.mu.Lock()
	defer o.loop.mu.Unlock()
	if !o.isOver {
		f()
	}
}

// connected is called for each of client-go's tries.
func (o *opening[L, I]) connected() {
	o.unlessOver(func() {
		o.timer.Reset(heldAfter)
		// This spares the first sync a round trip. A real server resumes from the list's
		// version, so nothing is lost. A fake, which would lose events, has no connection.
		if o.followsList && o.loop.health == untold {
			o.loop.tellLocked(healthy, nil)
		}
	})
}

// retried reports whether the try that has ended counted as an open watch. It does not take
// the loop's lock, which is held while the Sink is called.
func (o *opening[L, I]) retried() (wasOpen bool) {
	wasOpen = o.countsAsOpen.Swap(false)
	if wasOpen {
		o.request.progress()
	}
	return wasOpen
}

func (o *opening[L, I]) unanswered(ctx context.Context) {
	l := o.loop
	if o.request.awaitsConnection() {
		l.member.Unavailable(o.request.lastSent())
	}
	if !o.request.awaitsAnswer() {
		return
	}
	if o.countsAsOpen.Load() {
		o.confirm(ctx)
		return
	}
	if o.followsList {
		o.timer.Reset(confirmAfter)
	}
	isAlive := o.followsList || l.isHeld.Load()
	if isAlive {
		o.countAsOpen()
	} else {
		l.member.Unavailable(o.request.lastSent())
	}
	if !o.isChecking && !o.followsList && l.isInDoubt() {
		o.check(ctx, func() {
			o.isChecking = l.owesCheck.Load()
			o.serverIsAlive()
		})
	}
}

// check calls isAlive under the loop's lock, if the server answers before the opening is over.
func (o *opening[L, I]) check(ctx context.Context, isAlive func()) {
	o.isChecking = true
	o.loop.check(ctx, func() { o.unlessOver(isAlive) })
}

// confirm reports the watch as slow unless the server answers a check first.
func (o *opening[L, I]) confirm(ctx context.Context) {
	if o.isChecking {
		return
	}
	o.loop.member.Unavailable(o.request.lastSent())
	o.request.excuse(false)
	o.request.slow.Reset(SlowAfter)
	o.check(ctx, func() {
		if o.request.awaitsAnswer() {
			o.countAsOpen()
		}
	})
}

func (o *opening[L, I]) serverIsAlive() {
	if o.countsAsOpen.Load() || !o.request.awaitsAnswer() {
		return
	}
	if time.Since(o.request.lastSent()) < SlowAfter {
		o.countAsOpen()
		return
	}
	// The server was down when this watch was sent, and may have lost it.
	o.loop.isHeld.Store(true)
	o.loop.cancel(errReopen)
}

func (o *opening[L, I]) countAsOpen() {
	o.countsAsOpen.Store(true)
	o.loop.isHeld.Store(true)
	o.request.excuse(true)
	if o.loop.inOutage {
		o.loop.member.Recovered()
	}
	o.loop.tellLocked(healthy, nil)
}

// conclude follows stop. It returns errReopen in place of an error that only ended a watch
// which counted as open.
func (o *opening[L, I]) conclude(ctx context.Context, err error) error {
	l := o.loop
	if err == nil {
		l.isHeld.Store(o.countsAsOpen.Load())
		return nil
	}
	if errors.Is(context.Cause(ctx), errReopen) {
		return errReopen
	}
	isCutOff := isUnavailable(err) && !isThrottled(err) && !isTooLarge(err)
	if !o.countsAsOpen.Load() || !isCutOff {
		return err
	}
	// Any other end, such as a gateway's timeout, may hide a server that hangs.
	wasGivenUpEarly := errors.Is(err, ErrSlow) && o.request.patience < longestWatch && o.request.whySlow() == nil
	l.isHeld.Store(wasGivenUpEarly || errors.Is(err, errHungUp))
	l.lostAt = time.Now()
	l.succeeded()
	return errReopen
}
