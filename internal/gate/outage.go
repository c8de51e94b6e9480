package gate

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tenure/tenure/internal/backoff"
	"github.com/tenure/tenure/internal/signals"
)

// RetryTime is a little less than the second that client-go waits before it retries.
const RetryTime = 900 * time.Millisecond

const (
	// recoverEvery is the least time between two recoveries. A server that answers only some
	// requests would otherwise end every backoff all the time.
	recoverEvery = 5 * time.Second
	// Checks are urgent requests, so they are spaced out to leave most of a rate limit to others.
	checkEvery          = time.Second
	longestCheckBackoff = 10 * time.Second
)

// ErrRestored is the cause with which members are interrupted when their server's data has
// gone back in time.
var ErrRestored = errors.New("the server's resource version has gone back, as after a restore of etcd")

// outages is what a gate's members tell each other of the server's outages, so that one
// request finds out for all whether it is back, and whether it still has its data.
type outages struct {
	mu          sync.Mutex
	failedAt    time.Time // when the latest request was made that found the server unavailable
	recoveredAt time.Time
	probedAt    time.Time // when TakeProbe last reported true
	recovered   signals.Change

	isChecking   bool           // one member's Check is asking the server
	checkedAt    time.Time      // when the latest check began that was answered
	revision     uint64         // the highest that the checks since the outage have found
	checked      signals.Change // notified when a check ends
	nextCheckAt  time.Time
	checkBackoff backoff.Backoff
}

// Unavailable records that a request which was made at sentAt got no proper answer.
func (m *Member) Unavailable(sentAt time.Time) {
	o := &m.gate.outages
	o.mu.Lock()
	defer o.mu.Unlock()
	if sentAt.After(o.failedAt) {
		o.failedAt = sentAt
	}
}

// WasUnavailable reports whether any member has found the server unavailable since the given time.
func (m *Member) WasUnavailable(since time.Time) bool {
	o := &m.gate.outages
	o.mu.Lock()
	defer o.mu.Unlock()
	return !o.failedAt.IsZero() && !o.failedAt.Before(since)
}

// Recovered ends the waits in AwaitRecovery, at most once in recoverEvery. A member calls it when
// it has found the server unavailable, and has then had an answer.
func (m *Member) Recovered() {
	o := &m.gate.outages
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.recoveredAt) >= recoverEvery {
		o.recoveredAt = time.Now()
		o.recovered.Notify()
	}
}

// AwaitRecovery blocks until the server has recovered after sentAt, or ctx ends.
func (m *Member) AwaitRecovery(ctx context.Context, sentAt time.Time) {
	o := &m.gate.outages
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = o.recovered.Await(ctx, &o.mu, func() bool { return o.recoveredAt.After(sentAt) })
}

// TakeProbe reports whether m may try again without backoff. One member may do so each second.
func (m *Member) TakeProbe() bool {
	o := &m.gate.outages
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.probedAt) < RetryTime {
		return false
	}
	o.probedAt = time.Now()
	return true
}

// Check returns nil once the server has answered since its last outage, with a revision that is not
// below seen. It calls ask for that revision, unless another member's call has shown both already,
// and it blocks while another's is under way. If the revision has gone back, Check interrupts every
// member and returns ErrRestored. Any other error is that of ask or ctx.
//
// Kinds may be stored in different etcds, each with a revision of its own. So only a member's own
// call can show a restore, and a member that must not miss any sets mustAskItself.
func (m *Member) Check(ctx context.Context, seen uint64, mustAskItself bool, ask func() (uint64, error)) error {
	o := &m.gate.outages
	o.mu.Lock()
	failedAt := o.failedAt
	isFresh := func() bool { return !o.checkedAt.Before(failedAt) }
	isSettled := func() bool { return !mustAskItself && isFresh() && seen <= o.revision }
	err := o.checked.Await(ctx, &o.mu, func() bool { return isSettled() || !o.isChecking })
	if err != nil || isSettled() {
		o.mu.Unlock()
		return err
	}
	o.isChecking = true
	pause := time.Until(o.nextCheckAt)
	o.mu.Unlock()
	defer o.endCheck()

	if pause > 0 {
		backoff.Sleep(ctx, pause)
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	began := time.Now()
	revision, err := ask()
	if err == nil && revision < seen {
		m.announceRestore(true)
		return ErrRestored
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	if err != nil {
		o.nextCheckAt = began.Add(checkEvery + min(o.checkBackoff.Next(), longestCheckBackoff))
		return err
	}
	if isFresh() {
		revision = max(revision, o.revision)
	}
	o.revision = revision
	o.checkedAt = began
	o.nextCheckAt = began.Add(checkEvery)
	o.checkBackoff = 0
	return nil
}

func (o *outages) endCheck() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.isChecking = false
	o.checked.Notify()
}

// AnnounceRestore tells the other members that the server's data has gone back in time.
func (m *Member) AnnounceRestore() { m.announceRestore(false) }

// announceRestore interrupts the other members, and m too if toItself is set. It does nothing if m
// has yet to take an earlier announcement, which is then about the same restore.
func (m *Member) announceRestore(toItself bool) {
	g := m.gate
	g.all.mu.Lock()
	defer g.all.mu.Unlock()
	g.outages.mu.Lock()
	defer g.outages.mu.Unlock()
	if m.restored {
		return
	}
	g.outages.revision = 0
	for member := range g.members {
		if member == m && !toItself {
			continue
		}
		member.restored = true
		if member.interrupt != nil {
			member.interrupt(ErrRestored)
		}
	}
}

// OnRestore sets the function that is called with ErrRestored when a restore is announced. It runs
// under the gate's locks.
func (m *Member) OnRestore(interrupt context.CancelCauseFunc) {
	o := &m.gate.outages
	o.mu.Lock()
	defer o.mu.Unlock()
	m.interrupt = interrupt
}

// TakeRestored reports whether a restore has been announced to m since the last call.
func (m *Member) TakeRestored() bool {
	o := &m.gate.outages
	o.mu.Lock()
	defer o.mu.Unlock()
	restored := m.restored
	m.restored = false
	return restored
}
