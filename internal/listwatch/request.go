package listwatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenure/tenure/internal/gate"
	"github.com/tenure/tenure/internal/watchdog"
)

const (
	// giveUpAfter is the timeout of a request. It is longer than the minute that the server allows
	// itself. It doubles each time that it passes, so that a huge list on a slow link gets through.
	giveUpAfter    = 90 * time.Second
	mostDoublings  = 3
	longestTimeout = giveUpAfter << mostDoublings
)

// A sender makes one request with the context that it is given.
type sender func(ctx context.Context, r *request) error

// admit blocks until the gate admits a request or ctx ends, and then calls send. If the request has
// to wait, onWait is called first.
func admit(ctx context.Context, member *gate.Member, priority gate.Request, onWait func(), send sender) (err error) {
	ticket, err := member.Admit(ctx, priority, onWait)
	if err != nil {
		return err
	}
	r := &request{member: member, ticket: ticket, pulse: priority.Pulse, sentAt: time.Now()}
	traced, untrace := r.trace(ctx)
	defer func() {
		untrace()
		ticket.Done(err == nil || isAnswer(err))
	}()
	return send(traced, r)
}

// Do makes a single request, outside any loop, through the gate of client's server. It blocks until
// send has returned, or until ctx ends while the request waits at the gate. Within a Start, that
// wait counts as progress, and gives up the start slot.
func Do[L runtime.Object](
	ctx context.Context, client Client[L], priority gate.Request, send func(context.Context) error,
) error {
	member := gate.Join(ctx, addressOf(client))
	defer member.Leave()
	priority.Serial = watchdog.Serial(ctx)
	priority.Pulse = &watchdog.Pulse{}
	unfollow := watchdog.Follow(ctx, priority.Pulse.Last)
	defer unfollow()
	yield := func() { watchdog.Yield(ctx) }
	return admit(ctx, member, priority, yield, func(ctx context.Context, _ *request) error { return send(ctx) })
}

// request is admit for a loop. It also reports a long wait at the gate to the Sink, and times the
// request.
func (l *loop[L, I]) request(ctx context.Context, priority gate.Request, send sender) error {
	var stopWaitTimer func()
	beginWait := func() {
		callIfSet(l.opts.Queued)
		stopWaitTimer = IfSlow(func() { l.report(delayed, ErrWaiting) })
	}
	endWait := func() {
		callIfSet(stopWaitTimer)
		stopWaitTimer = nil
	}
	defer endWait()

	return admit(ctx, l.member, priority, beginWait, func(ctx context.Context, r *request) error {
		endWait()
		return l.sendTimed(ctx, r, send)
	})
}

// sendTimed calls send, and records what the request has shown. It reports a slow answer to the
// Sink, and cancels the attempt if none comes.
func (l *loop[L, I]) sendTimed(ctx context.Context, r *request, send sender) (err error) {
	began := time.Now()
	stopTimers := l.startTimers(r, began)
	defer func() {
		stopTimers()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.wasSlow = time.Since(began) >= gate.RetryTime
		l.sentAt = r.lastSent()
		l.host = r.lastHost()
		l.hasServer = l.hasServer || r.hasAnswer()
		if cause := context.Cause(ctx); err != nil && errors.Is(cause, ErrSlow) {
			err = cause
			l.timeouts = min(l.timeouts+1, mostDoublings)
		}
	}()
	return send(ctx, r)
}

// startTimers starts r.slow and r.giveUp. Neither has any effect once stop has returned.
//
// The timeout is a timer and not a deadline, because client-go's rate limiter refuses at once a
// context that would expire while it waits there.
func (l *loop[L, I]) startTimers(r *request, began time.Time) (stop func()) {
	cancel := l.cancel
	isStopped := false // guarded by l.mu
	whileRunning := func(f func()) func() {
		return func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			if !isStopped {
				f()
			}
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	r.timeout = giveUpAfter << l.timeouts
	r.giveUp = time.AfterFunc(r.timeout, whileRunning(func() {
		// A request that left the rate limiter's queue would have to join it again at the end.
		if r.mayBeLimited() && time.Since(began) < longestTimeout {
			r.pulse.Beat()
			r.giveUp.Reset(giveUpAfter)
			return
		}
		cancel(fmt.Errorf("%w for %v", ErrSlow, r.timeout))
	}))
	r.slow = time.AfterFunc(SlowAfter, whileRunning(func() {
		if why := r.whySlow(); why != nil {
			l.reportLocked(delayed, why)
		}
	}))
	return whileRunning(func() {
		isStopped = true
		r.slow.Stop()
		r.giveUp.Stop()
	})
}
