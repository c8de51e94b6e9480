package listwatch

import (
	"context"
	"math"
	"time"

	"k8s.io/utils/clock"
)

// noResync is a resync period whose timer never fires. With a period of zero,
// client-go v0.34 waits on a global channel, which stops a synctest clock.
const noResync time.Duration = math.MaxInt64

// interruptibleClock ends the Reflector's backoff when ctx does. After a
// refused connection or a 429, a watch-list sleeps for up to a minute without
// looking at its context: on After from client-go v0.36, on a Timer before.
type interruptibleClock struct {
	clock.RealClock
	ctx      context.Context
	sleeping func()
}

func (c *interruptibleClock) After(d time.Duration) <-chan time.Time {
	c.sleeping()
	fired := make(chan time.Time, 1)
	// Halved, so that retries are at most 30 s apart like all others.
	ctx, cancel := context.WithTimeout(c.ctx, d/2)
	context.AfterFunc(ctx, func() {
		cancel()
		fired <- time.Now()
	})
	return fired
}

func (c *interruptibleClock) NewTimer(d time.Duration) clock.Timer {
	if d == noResync {
		return &interruptibleTimer{clock: c}
	}
	return &interruptibleTimer{c, c.After(d)}
}

type interruptibleTimer struct {
	clock *interruptibleClock
	fired <-chan time.Time
}

func (t *interruptibleTimer) C() <-chan time.Time { return t.fired }

func (t *interruptibleTimer) Reset(d time.Duration) bool {
	active := t.Stop()
	t.fired = t.clock.After(d)
	return active
}

func (t *interruptibleTimer) Stop() bool {
	active := t.fired != nil
	t.fired = nil
	return active
}
