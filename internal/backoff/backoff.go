// Package backoff spaces out retries.
package backoff

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

// Stable is how long something must work before its Backoff starts over.
const Stable = time.Minute

// The upper bound of a delay doubles from shortest to longest.
const (
	shortest = 200 * time.Millisecond
	longest  = 30 * time.Second
)

// A Backoff counts failures in a row. The zero value is ready to use.
type Backoff uint8

// Longest is the count at which the delays have reached their limit. A Backoff counts no further.
const Longest Backoff = 8

// Next counts a failure, and returns the delay before the retry. Delays double, and are jittered
// so that things that failed together do not retry together.
func (b *Backoff) Next() time.Duration {
	d := min(shortest<<*b, longest)
	if *b < Longest {
		*b++
	}
	return d/2 + rand.N(d/2) //nolint:gosec // jitter needs no secrecy
}

// Sleep blocks for d. It reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	}
	return ctx.Err() == nil
}

// AtLeast marks err as that of a costly attempt, so that the next must wait for at least pause,
// whatever a Backoff says.
func AtLeast(pause time.Duration, err error) error { return costlyError{err, pause} }

// A costlyError is the result of AtLeast.
type costlyError struct {
	error
	pause time.Duration
}

func (e costlyError) Unwrap() error { return e.error }

// PauseAfter returns the pause that AtLeast has marked err with, or zero.
func PauseAfter(err error) time.Duration {
	var costly costlyError
	if errors.As(err, &costly) {
		return costly.pause
	}
	return 0
}
