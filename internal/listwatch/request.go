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
	// giveUpAfter is longer than the minute that the server allows itself. It doubles
	// each time, so that a huge list on a slow link gets through.
	giveUpAfter   = 90 * time.Second
	mostDoublings = 3
)

// A sender makes one request with the context that it is given.
type sender func(ctx context.Context, r *request) error

// admit blocks until it is the request's turn, and then calls send. It calls waiting first,
// if it has to wait.
func admit(ctx context.Context, member *gate.Member, turn gate.Request, waiting func(), send sender) (err error) {
	ticket, err := member.Admit(ctx, turn, waiting)
	if err != nil {
		return err
	}
	r := &request{member: member, ticket: ticket, pulse: turn.Pulse, sentAt: time.Now()}
	traced, untrace := r.trace(ctx)
	defer func() {
		untrace()
		ticket.Done(err == nil || statusCode(err) != 0)
	}()
	return send(traced, r)
}

// Do makes a request of another sort through the gate of client's server. It blocks until it
// is the request's turn, or ctx ends. Within a Start, that wait counts as progress.
func Do[L runtime.Object](ctx context.Context, client Client[L], turn gate.Request, send func(context.Context) error) error {
	member := gate.Join(ctx, addressOf(client))
	defer member.Leave()
	turn.Serial = watchdog.Serial(ctx)
	turn.Pulse = &watchdog.Pulse{}
	defer watchdog.Follow(ctx, turn.Pulse.Last)()
	yield := func() { watchdog.Yield(ctx) }
	return admit(ctx, member, turn, yield, func(ctx context.Context, _ *request) error { return send(ctx) })
}

// request is admit for a loop. It tells the Sink of a long wait and of a slow answer, and
// ends the attempt if none comes. For that it uses a timer, because client-go's limiter
// refuses at once a context that would expire in it.
func (l *loop[L, I]) request(ctx context.Context, turn gate.Request, send sender) error {
	var waitIsOver func()
	waiting := func() {
		callIfSet(l.opts.Queued)
		waitIsOver = IfSlow(func() { l.tell(delayed, ErrWaiting) })
	}
	endWait := func() {
		callIfSet(waitIsOver)
		waitIsOver = nil
	}
	defer endWait()

	return admit(ctx, l.member, turn, waiting, func(ctx context.Context, r *request) (err error) {
		endWait()
		cancel, began, isOver := l.cancel, time.Now(), false
		r.patience = giveUpAfter << l.timeouts
		l.mu.Lock()
		r.giveUp = time.AfterFunc(r.patience, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			switch {
			case isOver:
			case r.mayBeLimited() && time.Since(began) < giveUpAfter<<mostDoublings:
				// A request that left the limiter's queue would have to join it again at the end.
				r.pulse.Beat()
				r.giveUp.Reset(giveUpAfter)
			default:
				cancel(fmt.Errorf("%w for %v", ErrSlow, r.patience))
			}
		})
		l.mu.Unlock()
		r.slow = time.AfterFunc(SlowAfter, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			if why := r.whySlow(); why != nil && !isOver {
				l.tellLocked(delayed, why)
			}
		})
		defer func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			isOver = true
			r.slow.Stop()
			r.giveUp.Stop()
			l.wasSlow = time.Since(began) >= gate.RetryTime
			l.sentAt = r.lastSent()
			l.host = r.lastHost()
			l.isReal = l.isReal || r.hasAnswer()
			if cause := context.Cause(ctx); err != nil && errors.Is(cause, ErrSlow) {
				err = cause
				l.timeouts = min(l.timeouts+1, mostDoublings)
			}
		}()
		return send(ctx, r)
	})
}
