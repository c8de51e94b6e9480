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

const (
	shortest = 200 * time.Millisecond
	longest  = 30 * time.Second
)

// A Backoff counts failures in a row. The zero value is ready to use.
type Backoff uint8

// Longest is the count at which a Backoff stays.
const Longest Backoff = 8

// Next returns the next delay. Delays double, and are jittered so that things
// that failed together do not retry together.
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

// AtLeast marks err as that of an attempt which costs so much that the next must wait for pause,
// whatever a Backoff says.
func AtLeast(pause time.Duration, err error) error { return costlyError{err, pause} }

type costlyError struct {
	error
	pause time.Duration
}

func (e costlyError) Unwrap() error { return e.error }

// PauseAfter returns what AtLeast has marked err with, or zero.
func PauseAfter(err error) time.Duration {
	var costly costlyError
	errors.As(err, &costly)
	return costly.pause
}
