package lasting

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errStop = errors.New("stop")

// count returns how many contexts k holds, and how many of them by their channel alone.
func (k *Keeper) count() (held, weakly int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, f := range k.families {
		for l := range f.links {
			held++
			if l.cancel == nil {
				weakly++
			}
		}
	}
	return held, weakly
}

// collectUntil runs the garbage collector, whose cleanups no fake clock can drive.
func collectUntil(t *testing.T, k *Keeper, wantHeld, wantWeakly int) {
	t.Helper()
	giveUp := time.Now().Add(time.Minute)
	for {
		runtime.GC()
		runtime.Gosched()
		held, weakly := k.count()
		if held == wantHeld && weakly == wantWeakly {
			return
		}
		if time.Now().After(giveUp) {
			t.Fatalf("%d contexts are held, %d of them weakly; want %d and %d", held, weakly, wantHeld, wantWeakly)
		}
	}
}

func TestOnlyTheContextsInUseAreKeptAndAllOfThoseEnd(t *testing.T) {
	var k Keeper
	parent, stop := context.WithCancelCause(t.Context())
	outlast := func() context.Context {
		call, endCall := context.WithCancel(parent)
		defer endCall()
		ctx, _ := k.Outlast(call, parent)
		return ctx
	}
	for range 10_000 {
		_, cancel := context.WithCancel(outlast())
		cancel()
	}
	// These three stay in use: one as a whole, one by its channel alone, and one by an AfterFunc.
	whole := outlast()
	channel := outlast().Done()
	called := make(chan struct{})
	context.AfterFunc(outlast(), func() { close(called) })
	collectUntil(t, &k, 3, 1)
	select {
	case <-whole.Done():
		t.Fatal("a context ended with its call")
	case <-channel:
		t.Fatal("a channel closed with its call")
	default:
	}

	stop(errStop)
	<-channel
	<-called
	<-whole.Done()
	if cause := context.Cause(whole); !errors.Is(cause, errStop) {
		t.Errorf("the cause is %v", cause)
	}
	collectUntil(t, &k, 0, 0)
}

func TestCancelEndsOneContextAndItsChildrenAtOnce(t *testing.T) {
	type key struct{}
	var k Keeper
	one, cancel := k.Outlast(t.Context(), t.Context())
	other, _ := k.Outlast(t.Context(), t.Context())
	child, cancelChild := context.WithCancel(context.WithValue(one, key{}, true))
	defer cancelChild()
	cancel(errStop)
	cancel(errStop)
	if child.Err() == nil || other.Err() != nil {
		t.Errorf("the child has %v, and the other context %v", child.Err(), other.Err())
	}
}

func TestADeadlineStillHolds(t *testing.T) {
	var k Keeper
	call, endCall := context.WithTimeout(t.Context(), time.Hour)
	ctx, _ := k.Outlast(call, t.Context())
	endCall()
	if _, hasDeadline := ctx.Deadline(); !hasDeadline || ctx.Err() == nil {
		t.Errorf("it has a deadline: %t, and the error %v", hasDeadline, ctx.Err())
	}
}
