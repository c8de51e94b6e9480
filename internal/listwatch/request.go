package listwatch

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure/tenure/internal/scheduler"
)

const (
	// SlowAfter is when a request without an answer is reported. client-go
	// retries cut connections and 429s ten times before it returns an error.
	SlowAfter = 5 * time.Second
	// giveUpAfter is longer than the minute that the server allows itself. It
	// doubles each time, so that a huge list on a slow link gets through.
	giveUpAfter = 90 * time.Second
)

// Delays are reported as trouble, but are not failures.
var (
	ErrSlow    = errors.New("no answer from the API server")
	ErrWaiting = errors.New("waiting for its turn to make a request")
)

// IsDelay reports whether err says only that something is taking long.
func IsDelay(err error) bool { return errors.Is(err, ErrSlow) || errors.Is(err, ErrWaiting) }

// health is what the Sink was last told.
type health uint8

const (
	untold health = iota
	healthy
	delayed
	failing
)

func (l *loop[L, I]) is(h health) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.health == h
}

func (l *loop[L, I]) tell(h health, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tellLocked(h, err)
}

func (l *loop[L, I]) tellLocked(h health, err error) {
	was := l.health
	switch l.health = h; {
	case h != healthy:
		l.sink.Trouble(err)
	case was != healthy:
		l.sink.Watching()
	}
}

// A request is one list, with all its pages, or the opening of one watch.
type request struct {
	ticket       *scheduler.Ticket // nil once it is over, under the loop's lock
	slow, giveUp *time.Timer
	patience     time.Duration
}

func (r *request) progress() {
	r.slow.Reset(SlowAfter)
	r.giveUp.Reset(r.patience)
}

func (r *request) nextPage() {
	r.ticket.NextPage()
	r.progress()
}

// request waits for its turn, then calls send under a deadline. That is a timer,
// because client-go's limiter refuses at once a context that would expire in it.
func (l *loop[L, I]) request(ctx context.Context, turn scheduler.Request, send func(context.Context, *request) error) (err error) {
	ticket, err := l.opts.Scheduler.Admit(ctx, turn, l.queued)
	if err != nil {
		return err
	}
	// A watch's context keeps the trace for its life, so the trace lets go of this.
	var hooks atomic.Pointer[func(host string)]
	r := &request{ticket: ticket, patience: giveUpAfter << min(l.timeouts, 3)}
	whileOpen := func(f func()) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if r.ticket != nil {
			f()
		}
	}
	hook := func(host string) {
		ticket.Traced(host)
		// This spares the first sync a round trip. A real server resumes from the
		// list's version, so nothing is lost. A fake, which would, has no connection.
		if host == "" && turn.FollowsList {
			whileOpen(func() {
				if l.health == untold {
					l.tellLocked(healthy, nil)
				}
			})
		}
	}
	hooks.Store(&hook)
	cancel := l.cancel
	r.giveUp = time.AfterFunc(r.patience, func() { cancel(fmt.Errorf("%w for %v", ErrSlow, r.patience)) })
	r.slow = time.AfterFunc(SlowAfter, func() {
		whileOpen(func() {
			if r.ticket.MayBeLimited() {
				l.tellLocked(delayed, fmt.Errorf("%w: the client's rate limit holds it", ErrWaiting))
			} else if r.ticket.IsUnsent() {
				l.tellLocked(delayed, fmt.Errorf("%w for %v; the request may not have been sent, as when a credential plugin hangs", ErrSlow, SlowAfter))
			} else {
				l.tellLocked(delayed, fmt.Errorf("%w for %v", ErrSlow, SlowAfter))
			}
		})
	})
	defer func() {
		whileOpen(func() { r.ticket = nil })
		hooks.Store(nil)
		r.slow.Stop()
		if !r.giveUp.Stop() && err != nil && errors.Is(context.Cause(ctx), ErrSlow) {
			err = context.Cause(ctx)
			l.timeouts++
		}
		ticket.Done(ctx.Err() == nil)
	}()
	return send(httptrace.WithClientTrace(ctx, traceTo(&hooks)), r)
}

func traceTo(hooks *atomic.Pointer[func(string)]) *httptrace.ClientTrace {
	fire := func(host string) {
		if hook := hooks.Load(); hook != nil {
			(*hook)(host)
		}
	}
	return &httptrace.ClientTrace{GetConn: fire, GotConn: func(httptrace.GotConnInfo) { fire("") }}
}

// queued says after a while what the loop waits for, unless that would hide a failure.
func (l *loop[L, I]) queued() (over func()) {
	return ReportWait(l.opts.Queued, func() {
		if !l.is(failing) {
			l.tell(delayed, ErrWaiting)
		}
	})
}

// ReportWait is for scheduler.Admit. It calls queued, which may be nil, and report
// if the wait outlasts SlowAfter. over waits for that call.
func ReportWait(queued func() (over func()), report func()) (over func()) {
	var reporting sync.WaitGroup
	reporting.Add(1)
	timer := time.AfterFunc(SlowAfter, func() {
		defer reporting.Done()
		report()
	})
	resume := func() {}
	if queued != nil {
		resume = queued()
	}
	return func() {
		if resume(); !timer.Stop() {
			reporting.Wait()
		}
		report = nil // the runtime may keep a stopped timer for a while
	}
}
